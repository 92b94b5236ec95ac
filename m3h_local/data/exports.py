"""Writes predictions as JSON Lines, CSV or Parquet, or gives them as a DataFrame."""

import csv
import json
import re
from collections.abc import Sequence
from dataclasses import MISSING, asdict, fields, replace
from pathlib import Path
from types import NoneType
from typing import TYPE_CHECKING, Any, get_args, get_origin, get_type_hints

import pyarrow
import pyarrow.parquet

from m3h_local.data.tables.columns import ACCEPTED_NAMES
from m3h_local.data.tables.read import read_table
from m3h_local.errors import M3HError
from m3h_local.files import printable
from m3h_local.records import POST_PREFIX, SCORE_PREFIX, PostValue, Prediction
from m3h_local.runtime.storage.atomic import check_writable, staged, sweep
from m3h_local.tasks import fold

if TYPE_CHECKING:
    import pandas

# With any apostrophes before it, so that the one that is added can be told from a text's own.
_FORMULA = re.compile(r"'* *[=+\-@\t\r]")
_NEGATIVE_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?")
# A column that only our own output has.
PREDICTION_MARK = "unfamiliar"


def _without_none(kind: Any) -> Any:
    return get_args(kind)[0] if NoneType in get_args(kind) else kind


# Each field's type. Every format's cells follow from it.
FIELD_TYPES = {name: _without_none(kind) for name, kind in get_type_hints(Prediction).items()}
_OWN_FIELDS = [name for name in FIELD_TYPES if name != "post"]
_RESERVED = {*FIELD_TYPES, *(name for names in ACCEPTED_NAMES.values() for name in names)}


def post_column(name: str) -> str:
    """Where each of a post's fields is a column, one that could be taken for ours gets a prefix."""
    is_ours = fold(name) in _RESERVED or name.lower().startswith((SCORE_PREFIX, POST_PREFIX))
    return POST_PREFIX * is_ours + name


def post_field(column: str) -> str | None:
    """The field that a column of predictions holds. It is None for one of our own columns."""
    is_ours = fold(column) in FIELD_TYPES or column.lower().startswith(SCORE_PREFIX)
    return column.removeprefix(POST_PREFIX) if column.startswith(POST_PREFIX) or not is_ours else None


class Predictions(list[Prediction]):
    """A list, with one prediction for each input row."""

    def to_pandas(self) -> "pandas.DataFrame":
        """With a `score_LABEL` column for each label, and a column for each field of the posts, as in CSV."""
        import pandas

        table = pandas.DataFrame(map(_own_fields, self), columns=_OWN_FIELDS)
        scores = pandas.DataFrame(list(table.pop("scores"))).add_prefix(SCORE_PREFIX)
        return table.join(scores).join(pandas.DataFrame(_post_columns(self)))


def _own_fields(prediction: Prediction) -> dict[str, Any]:
    """All but the post, of which `asdict` would copy every value."""
    row = asdict(replace(prediction, post=None))
    del row["post"]
    return row


def _post_columns(predictions: Sequence[Prediction]) -> dict[str, list[PostValue]]:
    posts = [row.post or {} for row in predictions]
    names = dict.fromkeys(name for post in posts for name in post)
    return {post_column(name): [post.get(name) for post in posts] for name in names}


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
        for row in predictions:
            file.write(json.dumps(_own_fields(row) | {"post": row.post}, ensure_ascii=False) + "\n")


def _write_csv(path: Path, predictions: Sequence[Prediction], labels: Sequence[str]) -> None:
    # The byte-order mark is what makes Excel read UTF-8.
    with path.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        # The scores stand after the fields that every release has written.
        names = [own.name for own in fields(Prediction) if own.default is MISSING and own.name != "scores"]
        later = [name for name in _OWN_FIELDS if name not in (*names, "scores")]
        writer, posts = csv.writer(file), _post_columns(predictions)
        writer.writerow([*names, *(SCORE_PREFIX + label for label in labels), *later, *map(inert, posts)])
        for prediction, *post in zip(predictions, *posts.values(), strict=True):
            cells = {name: _as_cell(name, value) for name, value in _own_fields(prediction).items()}
            own = [*map(cells.get, names), *map(prediction.scores.get, labels), *map(cells.get, later)]
            writer.writerow([*own, *map(inert, post)])


def _as_cell(name: str, value: object) -> object:
    if isinstance(value, list) and FIELD_TYPES[name] == list[str]:
        return inert("; ".join(value))
    return json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else inert(value)


def inert(cell: object) -> object:
    """Stop a spreadsheet from running a caption as a formula. A negative number is none."""
    is_formula = isinstance(cell, str) and _FORMULA.match(cell) and not _NEGATIVE_NUMBER.fullmatch(cell)
    return f"'{cell}" if is_formula else cell


def as_written(cell: object) -> object:
    """Undo `inert`, for a predictions file that comes back as data."""
    return cell[1:] if isinstance(cell, str) and cell[:1] == "'" and _FORMULA.match(cell) else cell


def _write_parquet(path: Path, predictions: Sequence[Prediction], labels: Sequence[str]) -> None:
    rows = [_own_fields(row) | {"image": row.image and printable(row.image)} for row in predictions]
    types = {
        name: _arrow_type(FIELD_TYPES[name], next((row[name] for row in rows if row[name]), None), labels)
        for name in _OWN_FIELDS
    }
    table = pyarrow.Table.from_pylist(rows, schema=pyarrow.schema(types))
    for name, values in _post_columns(predictions).items():
        table = table.append_column(name, _post_array(values))
    pyarrow.parquet.write_table(table, path)


def _post_array(values: Sequence[PostValue]) -> Any:
    """It is text unless its values are all numbers, or all flags."""
    kinds = set(map(type, values)) - {NoneType}
    if kinds in ({bool}, {int}, {float}, {int, float}):
        return pyarrow.array(values)
    return pyarrow.array([None if own is None else str(own) for own in values], pyarrow.string())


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
