"""Reads back what `predict` wrote, also once a spreadsheet has saved it."""

import dataclasses
import json
from dataclasses import fields
from pathlib import Path
from types import NoneType
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import Field, TypeAdapter, ValidationError

from m3h_local.data.exports import FIELD_TYPES, as_written
from m3h_local.data.labels import split_label_cell
from m3h_local.data.tables.cells import Table, is_blank
from m3h_local.data.tables.read import read_table, table_format
from m3h_local.data.task_files import load_task
from m3h_local.errors import M3HError, describe_invalid
from m3h_local.label_space import LabelSpace
from m3h_local.records import SCORE_PREFIX, Prediction
from m3h_local.tasks import BUILT_IN, Task, fold

_REQUIRED = ("id", "status", "labels", "unfamiliar", "group")
_PREDICTION = TypeAdapter(Prediction)
_SCORES = TypeAdapter(dict[str, Annotated[float, Field(ge=0, le=1)]])


def read_predictions_table(path: Path) -> Table:
    if not path.exists():
        raise M3HError(f"{path} does not exist. Give the file that `m3h predict` wrote.")
    table = read_table(path, lambda name: fold(name) in FIELD_TYPES)
    if not table.rows:
        raise M3HError(f"{path} holds no predictions. Give the file that `m3h predict` wrote.")
    names = {name: fold(name) if fold(name) in FIELD_TYPES else name for name in table.columns}
    if missing := [name for name in _REQUIRED if name not in names.values()]:
        raise M3HError(f"{path} has no {', '.join(missing)} column. Give the file that `m3h predict` wrote.")
    restore = as_written if table_format(path) in (".csv", ".tsv", ".xlsx") else lambda cell: cell
    rows = [(at, {names[k]: restore(cell) for k, cell in row.items() if k}) for at, row in table.rows]
    return Table(table.name, list(names.values()), rows)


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
    rows, place = [], ""
    try:
        scores = []
        for place, row in table.rows:  # noqa: B007
            scores.append(_SCORES.validate_python(_scores(row)))
        task = LabelSpace.of(task, scores).scored if task else task_of(scores, table.name)
        for (place, row), own in zip(table.rows, scores, strict=True):  # noqa: B007
            rows.append(_prediction(row, own, task))
    except ValueError as error:
        cause = describe_invalid(error) if isinstance(error, ValidationError) else error
        raise M3HError(f"{table.name}, {place}: {cause}. Correct it, or run `m3h predict` again.") from None
    return rows, task


def _scores(row: dict[str, Any]) -> object:
    columns = {name[len(SCORE_PREFIX) :]: row[name] for name in row if name.lower().startswith(SCORE_PREFIX)}
    scores = row.get("scores") or columns
    if not isinstance(scores, dict):
        return scores
    return {label: _number(score) for label, score in scores.items() if not is_blank(score)}


def _prediction(row: dict[str, Any], scores: dict[str, float], task: Task) -> Prediction:
    cells = {own.name: _value(own, row.get(own.name), task) for own in fields(Prediction)}
    cells["calibrated"] = cells["basis"] == "labels"
    cells["labels"] = [_label(name, task) for name in split_label_cell(row["labels"], task)]
    cells["scores"] = {label: score for name, score in scores.items() if (label := task.canonical(name))}
    prediction = _PREDICTION.validate_python(cells)
    if prediction.status == "ok" and (missing := task.labels.keys() - prediction.scores.keys()):
        raise ValueError(f"it has no score for {', '.join(sorted(missing))} of the task '{task.name}'")
    return prediction


def _label(spelling: str, task: Task) -> str:
    if (label := task.canonical(spelling)) not in task.labels:
        raise ValueError(f"'{spelling[:80]}' is not one of {', '.join(task.labels)}")
    return str(label)


def _number(cell: object) -> object:
    """No score reaches a thousand, so a comma can only be a decimal one."""
    return cell.replace(",", ".") if isinstance(cell, str) else cell


def _value(field: dataclasses.Field[Any], cell: object, task: Task) -> object:
    """A cell as the field's type. A spreadsheet turns any type into text, and text into numbers."""
    kind = FIELD_TYPES[field.name]
    if is_blank(cell):
        if field.default is not dataclasses.MISSING:
            return field.default
        return None if NoneType in get_args(field.type) else [] if get_origin(kind) is list else ""
    if kind is str:
        return str(cell)
    if kind == list[str]:
        return [task.canonical(name) or name for name in split_label_cell(cell, task)]
    if kind is float:
        return _number(cell)
    if not isinstance(cell, str):
        return cell
    return cell.strip().lower() if kind is bool or get_origin(kind) is Literal else json.loads(cell)
