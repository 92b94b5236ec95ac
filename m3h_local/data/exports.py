"""Writes predictions as JSON Lines, CSV or Parquet."""

import csv
import json
from collections.abc import Sequence
from dataclasses import MISSING, asdict, fields
from pathlib import Path
from types import NoneType
from typing import Any, get_args, get_origin, get_type_hints

import pyarrow
import pyarrow.parquet

from m3h_local.data.tables.columns import ACCEPTED_NAMES
from m3h_local.data.tables.read import read_table
from m3h_local.errors import M3HError
from m3h_local.files import printable
from m3h_local.records import SCORE_PREFIX, Prediction
from m3h_local.runtime.storage.atomic import check_writable, staged, sweep
from m3h_local.tasks import fold

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
# A column that only our own output has.
PREDICTION_MARK = "unfamiliar"


def _without_none(kind: Any) -> Any:
    return get_args(kind)[0] if NoneType in get_args(kind) else kind


# Each field's type. Every format's cells follow from it.
FIELD_TYPES = {name: _without_none(kind) for name, kind in get_type_hints(Prediction).items()}
POST_PREFIX = "post."
_RESERVED = {*FIELD_TYPES, *(name for names in ACCEPTED_NAMES.values() for name in names)}


def post_column(name: str) -> str:
    """Where each of a post's fields is a column, one that could be taken for ours gets a prefix."""
    is_ours = fold(name) in _RESERVED or name.lower().startswith((SCORE_PREFIX, POST_PREFIX))
    return POST_PREFIX * is_ours + name


def post_field(column: str) -> str | None:
    """The field that a column of predictions holds. It is None for one of our own columns."""
    is_ours = fold(column) in FIELD_TYPES or column.lower().startswith(SCORE_PREFIX)
    return column.removeprefix(POST_PREFIX) if column.startswith(POST_PREFIX) or not is_ours else None


def check_output_file(path: Path, data: object) -> None:
    if path.suffix.lower() not in _WRITERS or path.is_dir():
        raise M3HError(f"Cannot write predictions to {path}. Give --out a {', '.join(_WRITERS)} file.")
    if isinstance(data, str | Path) and Path(data).resolve() == path.resolve():
        raise M3HError(f"{path} is the input, and its labels would be lost. Choose another --out.")
    if path.exists() and _holds_labels(path):
        raise M3HError(f"{path} holds labelled memes, which would be lost. Choose another --out.")
    check_writable(path.resolve().parent, "--out")
    sweep(path.resolve().parent)


def _holds_labels(path: Path) -> bool:
    try:
        columns = read_table(
            path, lambda name: fold(name) in ACCEPTED_NAMES["labels"], lambda _: False
        ).columns
    except M3HError:
        return False
    return PREDICTION_MARK not in columns and any(fold(name) in ACCEPTED_NAMES["labels"] for name in columns)


def write_predictions(path: Path, predictions: Sequence[Prediction], labels: Sequence[str]) -> None:
    with staged(path) as draft:
        _WRITERS[path.suffix.lower()](draft, predictions, labels)


def _write_json_lines(path: Path, predictions: Sequence[Prediction], _: Sequence[str]) -> None:
    with path.open("w", encoding="utf-8", errors="backslashreplace") as file:
        file.writelines(json.dumps(asdict(row), ensure_ascii=False) + "\n" for row in predictions)


def _write_csv(path: Path, predictions: Sequence[Prediction], labels: Sequence[str]) -> None:
    # The byte-order mark is what makes Excel read UTF-8.
    with path.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        # The scores stand after the fields that every release has written.
        names = [own.name for own in fields(Prediction) if own.default is MISSING and own.name != "scores"]
        later = [own.name for own in fields(Prediction) if own.default is not MISSING]
        writer = csv.writer(file)
        writer.writerow([*names, *(SCORE_PREFIX + label for label in labels), *later])
        for prediction in predictions:
            cells = {name: _as_cell(name, value) for name, value in asdict(prediction).items()}
            writer.writerow(
                [*map(cells.get, names), *map(prediction.scores.get, labels), *map(cells.get, later)]
            )


def _as_cell(name: str, value: object) -> object:
    if isinstance(value, list) and FIELD_TYPES[name] == list[str]:
        return inert("; ".join(value))
    return json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else inert(value)


def inert(cell: object) -> object:
    """Stop a spreadsheet from running a caption as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip(" ").startswith(FORMULA_STARTS) else cell


def as_written(cell: object) -> object:
    """Undo `inert`, for a predictions file that comes back as data."""
    return cell[1:] if isinstance(cell, str) and inert(cell[1:]) == cell else cell


def _write_parquet(path: Path, predictions: Sequence[Prediction], labels: Sequence[str]) -> None:
    rows = [asdict(row) | {"image": row.image and printable(row.image)} for row in predictions]
    types = {
        name: _arrow_type(kind, next((row[name] for row in rows if row[name]), None), labels)
        for name, kind in FIELD_TYPES.items()
    }
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows, schema=pyarrow.schema(types)), path)


def _arrow_type(kind: Any, example: Any, labels: Sequence[str]) -> Any:
    """A dict has the keys of its example. Without one, it has all that it could: a value for each label."""
    kind = _without_none(kind)
    if get_origin(kind) is list:
        return pyarrow.list_(_arrow_type(get_args(kind)[0], None, labels))
    if get_origin(kind) is dict:
        return pyarrow.struct(dict.fromkeys(example or labels, _arrow_type(get_args(kind)[1], None, labels)))
    if members := get_type_hints(kind) if isinstance(kind, type) else None:
        values = example or dict.fromkeys(members)
        return pyarrow.struct({name: _arrow_type(members[name], own, labels) for name, own in values.items()})
    return {bool: pyarrow.bool_(), float: pyarrow.float64()}.get(kind, pyarrow.string())


_WRITERS = {".jsonl": _write_json_lines, ".csv": _write_csv, ".parquet": _write_parquet}
