"""Reads CSV, TSV, JSON, JSON Lines, Parquet and xlsx into rows, changing no value."""

import csv
import io
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import openpyxl
import pyarrow.parquet

from m3h_local.errors import M3HError, first_line

HEADER_SEARCH_ROWS = 20
DELIMITERS = ",;\t"
IsField = Callable[[str], bool]
Grid = Iterable[tuple[int, Sequence[Any]]]


@dataclass(frozen=True)
class Table:
    name: str
    columns: list[str]
    # Each row with its place in the file, for messages.
    rows: list[tuple[str, dict[str, Any]]]


def read_table(path: Path, is_field: IsField) -> Table:
    """`is_field` recognises column names, which tells the header from a title above it."""
    reader = READERS.get(path.suffix.lower())
    if reader is None:
        raise M3HError(f"{path} is neither an image nor a table. Save it as one of {', '.join(READERS)}.")
    try:
        return reader(path, is_field)
    except UnicodeDecodeError:
        raise M3HError(f"{path} is not UTF-8 text. Save it again as UTF-8 ('CSV UTF-8' in Excel).") from None
    except (OSError, ValueError, KeyError, RecursionError, BadZipFile) as error:
        raise M3HError(
            f"{path} cannot be read as {path.suffix[1:]}: {first_line(error)}. Correct or export it again."
        ) from error


def from_records(name: str, records: Iterable[tuple[str, Any]]) -> Table:
    rows = list(records)
    for place, record in rows:
        if not isinstance(record, dict):
            raise M3HError(f'{name}, {place}: expected an object for each meme, as in {{"text": ...}}.')
    return Table(name, list(dict.fromkeys(key for _, record in rows for key in record)), rows)


def numbered(records: Iterable[Any]) -> Iterator[tuple[str, Any]]:
    return ((f"row {number}", record) for number, record in enumerate(records, start=1))


def is_blank(cell: object) -> bool:
    return (
        cell is None
        or (isinstance(cell, str) and not cell.strip())
        or (isinstance(cell, float) and cell != cell)
    )


def _read_delimited(path: Path, is_field: IsField) -> Table:
    text = path.read_text(encoding="utf-8-sig")

    def fields_named(delimiter: str) -> int:
        top = csv.reader(text.split("\n", HEADER_SEARCH_ROWS)[:HEADER_SEARCH_ROWS], delimiter=delimiter)
        return max((_fields_in(row, is_field) for row in top), default=0)

    def grid(delimiter: str) -> Grid:
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, strict=True, skipinitialspace=True)
        line = 1
        try:
            for row in reader:
                yield line, row
                line = reader.line_num + 1
        except csv.Error as error:
            raise ValueError(f"{error} in the row at line {line}; check its quotation marks") from error

    candidates = "\t,;" if path.suffix.lower() == ".tsv" else DELIMITERS
    try:
        delimiter = max(candidates, key=fields_named)
    except csv.Error as error:
        raise ValueError(error) from error
    lines = [(number, line.split("\t")) for number, line in enumerate(text.split("\n"), start=1) if line]
    if delimiter == "\t" and len({len(cells) for _, cells in lines}) == 1 and len(lines[0][1]) > 1:
        # Plain TSV does not quote, so a caption's own quotation mark must not swallow the next rows.
        with suppress(ValueError):
            if len(quoted := [row for row in grid(delimiter) if row[1]]) == len(lines):
                lines = [(number, list(cells)) for number, cells in quoted]
        return _from_grid(path, lines, is_field, "line")
    return _from_grid(path, grid(delimiter), is_field, "line")


def _read_xlsx(path: Path, is_field: IsField) -> Table:
    workbook = openpyxl.load_workbook(path, data_only=True)
    sheets = {sheet.title: list(sheet.values) for sheet in workbook.worksheets}
    with_memes = [
        title
        for title, rows in sheets.items()
        if any(_fields_in(r, is_field) for r in rows[:HEADER_SEARCH_ROWS])
    ]
    if len(with_memes) > 1:
        raise M3HError(f"{path} has memes on several sheets ({', '.join(with_memes)}). Save one on its own.")
    return _from_grid(path, enumerate(sheets[(with_memes or list(sheets))[0]], start=1), is_field, "row")


def _fields_in(row: Sequence[Any], is_field: IsField) -> int:
    return len({cell for cell in row if isinstance(cell, str) and is_field(cell)})


def _from_grid(path: Path, grid: Grid, is_field: IsField, unit: str) -> Table:
    filled = [(number, row) for number, row in grid if not all(map(is_blank, row))]
    if not filled:
        return Table(str(path), [], [])
    start = max(range(min(len(filled), HEADER_SEARCH_ROWS)), key=lambda i: _fields_in(filled[i][1], is_field))
    header = ["" if is_blank(cell) else str(cell).strip() for cell in filled[start][1]]
    while not header[-1]:
        header.pop()
    for name in header:
        if header.count(name) > 1 and is_field(name):
            raise M3HError(f"{path} has two columns named '{name}'. Rename or remove one.")
    rows = []
    for number, row in islice(filled, start + 1, None):
        if row == filled[start][1]:  # Joined files repeat their header.
            continue
        if not all(map(is_blank, row[len(header) :])):
            raise M3HError(
                f"{path}, {unit} {number}: there are more cells than the header's {len(header)}. "
                "Put quotes around text that holds the separator, or name the extra column."
            )
        rows.append((f"{unit} {number}", dict(zip(header, row, strict=False))))
    return Table(str(path), [name for name in header if name], rows)


def _read_json(path: Path, _: IsField) -> Table:
    records = json.loads(path.read_text(encoding="utf-8-sig"))
    if not isinstance(records, list):
        raise M3HError(f"{path} must hold a list with an object for each meme (pandas: orient='records').")
    return from_records(str(path), numbered(records))


def _read_json_lines(path: Path, _: IsField) -> Table:
    records = []
    with path.open(encoding="utf-8-sig") as file:
        for number, line in enumerate(file, start=1):
            try:
                if line.strip():
                    records.append((f"line {number}", json.loads(line)))
            except json.JSONDecodeError as error:
                raise ValueError(f"{error.msg} on line {number}") from error
    return from_records(str(path), records)


def _read_parquet(path: Path, _: IsField) -> Table:
    return from_records(str(path), numbered(pyarrow.parquet.read_table(path).to_pylist()))


READERS: dict[str, Callable[[Path, IsField], Table]] = {
    ".csv": _read_delimited,
    ".tsv": _read_delimited,
    ".json": _read_json,
    ".jsonl": _read_json_lines,
    ".parquet": _read_parquet,
    ".xlsx": _read_xlsx,
}
