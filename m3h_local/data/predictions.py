"""Reads back what `predict` wrote, also once a spreadsheet has saved it."""

import dataclasses
import json
from collections.abc import Callable, Collection, Sequence
from dataclasses import fields
from functools import cache, lru_cache
from itertools import count
from pathlib import Path
from sys import intern
from types import NoneType
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import Field, TypeAdapter, ValidationError

from m3h_local.data.exports import FIELD_TYPES, as_written, post_field
from m3h_local.data.labels import split_label_cell
from m3h_local.data.tables.cells import SAMPLE_ROWS, Table, as_text, is_blank
from m3h_local.data.tables.read import read_table, table_format
from m3h_local.data.task_files import load_task
from m3h_local.errors import M3HError, describe_invalid
from m3h_local.label_space import LabelSpace
from m3h_local.records import POST_PREFIX, SCORE_PREFIX, PostValue, Prediction
from m3h_local.tasks import BUILT_IN, Task, fold

_REQUIRED = ("id", "status", "labels", "unfamiliar", "group")
_COUNTED = (
    *_REQUIRED, "scores", "thresholds", "training_labels", "basis", "image", "image_hash", "ocr_text",
    "ocr_source", "reasoning_source", "language", "unread_text", "post", "post_text",
)  # fmt: skip
SCORES_SEEN = 1000
_PREDICTION = TypeAdapter(Prediction)
_TEXTS = {name for name, kind in FIELD_TYPES.items() if kind is str}
_NAMES = list[str]
_SCORES = TypeAdapter(dict[str, Annotated[float, Field(ge=0, le=1)]])


def read_predictions_table(path: Path, wanted: Collection[str] | None = None) -> Table:
    """With the names of the `wanted` columns, it keeps only those and what shares are counted from."""
    if not path.exists():
        raise M3HError(f"{path} does not exist. Give the file that `m3h predict` wrote.")
    folded, numbers = {*_COUNTED, *(fold(own.removeprefix(POST_PREFIX)) for own in wanted or ())}, count()

    def is_used(name: str) -> bool:
        is_score = name.lower().startswith(SCORE_PREFIX)
        return wanted is None or is_score or fold(name.removeprefix(POST_PREFIX)) in folded

    @lru_cache(1000)
    def used(names: tuple[str, ...]) -> list[str]:
        return list(filter(is_used, names))

    def slim(row: Any) -> Any:
        """The first rows stay whole, to tell the user which columns there are."""
        if not isinstance(row, dict) or next(numbers) < SAMPLE_ROWS:
            return row
        kept = {name: row[name] for name in used(tuple(row)) if row[name] is not None}
        if isinstance(post := kept.get("post"), dict):
            kept["post"] = {name: post[name] for name in used(tuple(post))}
        if isinstance(scores := kept.get("scores"), dict):
            kept["scores"] = dict(zip(map(intern, scores), scores.values(), strict=True))
        return kept

    table = read_table(
        path, lambda name: fold(name) in FIELD_TYPES, is_used, None if wanted is None else slim
    )
    if not table.rows:
        raise M3HError(f"{path} holds no predictions. Give the file that `m3h predict` wrote.")
    if missing := [name for name in _REQUIRED if name not in map(fold, table.columns)]:
        raise M3HError(f"{path} has no {', '.join(missing)} column. Give the file that `m3h predict` wrote.")
    for (_, row), whole in zip(table.rows, table.sample, strict=False):
        row.update(whole)
    return table


def task_of(scores: list[dict[str, float]], origin: str) -> Task:
    """The built-in task that has these labels, or else one with no descriptions."""
    scored = [own for own in scores if own]
    labels = dict.fromkeys((label for own in scored for label in own), "")
    if len(labels) < 2:
        raise M3HError(f"No row of {origin} has scores, so its labels are unknown. Pass --run or --task.")
    for task in (LabelSpace.of(load_task(name), [labels]).scored for name in BUILT_IN):
        if set(map(task.canonical, labels)) == set(task.labels):
            return task
    multi_label = any(abs(sum(own.values()) - 1) > 0.05 for own in scored)
    return Task(name="your labels", labels=labels, multi_label=multi_label)


def parse_predictions(table: Table, task: Task | None) -> tuple[list[Prediction], Task]:
    """It empties the table as it goes, so that a large one is never held twice."""
    is_text = table_format(Path(table.name)) in (".csv", ".tsv", ".xlsx")
    columns, rows, place = _Columns(table.columns, as_written if is_text else lambda cell: cell), [], ""
    try:
        scores: list[dict[str, float]] = []
        for place, row in table.rows:  # noqa: B007
            scores += filter(None, [columns.scores(row)])
            if len(scores) == SCORES_SEEN:
                break
        task = LabelSpace.of(task, scores).scored if task else task_of(scores, table.name)
        reader = _RowReader(columns, task)
        table.rows.reverse()
        while table.rows:
            place, row = table.rows.pop()
            rows.append(reader.read(row))
    except ValueError as error:
        cause = describe_invalid(error) if isinstance(error, ValidationError) else error
        raise M3HError(f"{table.name}, {place}: {cause}. Correct it, or run `m3h predict` again.") from None
    return rows, task


class _Columns:
    """By column, the field, the label or the post's field that it holds."""

    def __init__(self, names: Sequence[str], restore: Callable[[Any], Any]) -> None:
        self.restore, written = restore, {name: str(restore(name)) for name in names}
        self.fields = {
            name: fold(name) for name in names if post_field(name) is None and fold(name) in FIELD_TYPES
        }
        self.labels = {
            name: name[len(SCORE_PREFIX) :] for name in names if name.lower().startswith(SCORE_PREFIX)
        }
        self.posts = {name: field for name, own in written.items() if (field := post_field(own))}

    def scores(self, row: dict[str, Any]) -> dict[str, float]:
        scores = row.get("scores") or {label: row.get(name) for name, label in self.labels.items()}
        if isinstance(scores, dict):
            scores = {label: _number(own) for label, own in scores.items() if own is not None and own != ""}
        return _SCORES.validate_python(scores)


class _RowReader:
    def __init__(self, columns: _Columns, task: Task) -> None:
        self.columns, self.task, self._canonical = columns, task, cache(task.canonical)
        self._blanks: dict[str, Any] = {own.name: _blank(own) for own in fields(Prediction)}
        self._labels = cache(lambda cell: [_label(name, task) for name in split_label_cell(cell, task)])

    def read(self, row: dict[str, Any]) -> Prediction:
        columns, cells, post = self.columns, self._blanks.copy(), {}
        for column, cell in row.items():
            if column in columns.posts:
                post[columns.posts[column]] = None if cell == "" else _plain(columns.restore(cell))
            elif (name := columns.fields.get(column)) == "labels":
                cells[name] = self._labels(
                    tuple(map(str, cell)) if isinstance(cell, list) else as_text(columns.restore(cell))
                )
            elif name in _TEXTS and isinstance(cell, str) and cell[:1].isalnum():
                cells[name] = cell
            elif name and not is_blank(cell):
                cells[name] = _value(FIELD_TYPES[name], columns.restore(cell), self.task)
        cells["calibrated"] = cells["basis"] == "labels"
        cells["scores"] = {
            own: score for name, score in columns.scores(row).items() if (own := self._canonical(name))
        }
        if any(own is not None for own in post.values()):
            cells["post"] = (cells["post"] or {}) | post
        prediction = _PREDICTION.validate_python(cells)
        if prediction.status == "ok" and (missing := self.task.labels.keys() - prediction.scores.keys()):
            raise ValueError(
                f"it has no score for {', '.join(sorted(missing))} of the task '{self.task.name}'"
            )
        return prediction


def _plain(cell: object) -> object:
    """A spreadsheet turns text into dates."""
    return cell if isinstance(cell, PostValue) else str(cell)


def _label(spelling: str, task: Task) -> str:
    if (label := task.canonical(spelling)) not in task.labels:
        raise ValueError(f"'{spelling[:80]}' is not one of {', '.join(task.labels)}")
    return str(label)


def _number(cell: object) -> object:
    """No score reaches a thousand, so a comma can only be a decimal one."""
    return cell.replace(",", ".") if isinstance(cell, str) else cell


def _blank(field: dataclasses.Field[Any]) -> object:
    if field.default is not dataclasses.MISSING:
        return field.default
    return (
        None
        if NoneType in get_args(field.type)
        else []
        if get_origin(FIELD_TYPES[field.name]) is list
        else ""
    )


def _value(kind: Any, cell: object, task: Task) -> object:
    """A cell as the field's type. A spreadsheet turns any type into text, and text into numbers."""
    if kind is str:
        return str(cell)
    if kind == _NAMES:
        return [task.canonical(name) or name for name in split_label_cell(cell, task)]
    if kind is float:
        return _number(cell)
    if not isinstance(cell, str):
        return cell
    return cell.strip().lower() if kind is bool or get_origin(kind) is Literal else json.loads(cell)
