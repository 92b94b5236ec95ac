"""Writes predictions as JSON Lines, CSV or Parquet."""

import csv
import json
from collections.abc import Sequence
from dataclasses import asdict, fields
from pathlib import Path

import pyarrow
import pyarrow.parquet

from m3h_local.data.tables.columns import ACCEPTED_NAMES
from m3h_local.data.tables.read import read_table
from m3h_local.errors import M3HError
from m3h_local.records import EVIDENCE_PARTS, SCORE_PREFIX, Prediction
from m3h_local.storage.atomic import check_writable, staged, sweep
from m3h_local.storage.files import printable
from m3h_local.tasks import fold

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
# A column that only our own output has.
PREDICTION_MARK = "unfamiliar"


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
        last = ("reasoning_weight", "relevance", "evidence", "basis", "calibrated", "thresholds", "sensitive")
        names = [field.name for field in fields(Prediction) if field.name not in ("scores", *last)]
        writer = csv.writer(file)
        writer.writerow([*names, *(SCORE_PREFIX + label for label in labels), *last])
        for prediction in predictions:
            row = asdict(prediction)
            row["labels"] = "; ".join(prediction.labels)
            row["neighbors"] = json.dumps(row["neighbors"], ensure_ascii=False)
            for name in ("evidence", "thresholds"):
                row[name] = row[name] and json.dumps(row[name], ensure_ascii=False)
            scores = map(prediction.scores.get, labels)
            writer.writerow([*(inert(row[name]) for name in names), *scores, *map(row.get, last)])


def inert(cell: object) -> object:
    """Stop a spreadsheet from running a caption as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip(" ").startswith(FORMULA_STARTS) else cell


def as_written(cell: object) -> object:
    """Undo `inert`, for a predictions file that comes back as data."""
    return (
        cell[1:]
        if isinstance(cell, str) and cell[:1] == "'" and cell[1:].lstrip(" ").startswith(FORMULA_STARTS)
        else cell
    )


def _write_parquet(path: Path, predictions: Sequence[Prediction], labels: Sequence[str]) -> None:
    text, number = pyarrow.string(), pyarrow.float64()
    neighbor = pyarrow.struct({"id": text, "labels": pyarrow.list_(text), "similarity": number})
    shares = pyarrow.struct(dict.fromkeys(EVIDENCE_PARTS, number))
    types = {field.name: text for field in fields(Prediction)} | {
        "labels": pyarrow.list_(text),
        "scores": pyarrow.struct(dict.fromkeys(labels, number)),
        "unfamiliar": pyarrow.bool_(),
        "calibrated": pyarrow.bool_(),
        "sensitive": pyarrow.bool_(),
        "thresholds": pyarrow.struct(dict.fromkeys(labels, number)),
        "reasoning_weight": number,
        "relevance": number,
        "evidence": pyarrow.struct({"shares": shares, "words": pyarrow.list_(text), "coverage": number}),
        "neighbors": pyarrow.list_(neighbor),
    }
    rows = [asdict(row) | {"image": row.image and printable(row.image)} for row in predictions]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows, schema=pyarrow.schema(types)), path)


_WRITERS = {".jsonl": _write_json_lines, ".csv": _write_csv, ".parquet": _write_parquet}
