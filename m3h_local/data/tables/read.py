"""Reads CSV, TSV, JSON, JSON Lines, Parquet and xlsx into rows, changing no value."""

import csv
import json
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import partial
from itertools import accumulate, islice
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import openpyxl
import pyarrow.parquet

from m3h_local import limits
from m3h_local.data.tables.cells import (
    HEADER_SEARCH_ROWS,
    Grid,
    IsField,
    Table,
    fields_in,
    from_grid,
    from_records,
    numbered,
)
from m3h_local.errors import M3HError, first_line

DELIMITERS = ",;\t"


def read_table(path: Path, is_field: IsField) -> Table:
    """`is_field` recognises column names, which tells the header from a title above it."""
    reader = READERS.get(path.suffix.lower())
    if reader is None:
        raise M3HError(f"{path} is neither an image nor a table. Save it as one of {', '.join(READERS)}.")
    if not path.is_file():
        raise M3HError(f"{path} is not a regular file. Save the table to one.")
    _within(path.stat().st_size, limits.TABLE_BYTES, path, "bytes")
    try:
        return reader(path, is_field)
    except UnicodeDecodeError:
        raise M3HError(f"{path} is not UTF-8 text. Save it again as UTF-8 ('CSV UTF-8' in Excel).") from None
    except (OSError, ValueError, LookupError, SyntaxError, csv.Error, zlib.error, BadZipFile) as error:
        raise M3HError(
            f"{path} cannot be read as {path.suffix[1:]}: {first_line(error)}. Correct or export it again."
        ) from error


def _read_delimited(path: Path, is_field: IsField) -> Table:
    csv.field_size_limit(max(csv.field_size_limit(), limits.LINE_CHARACTERS))
    top = [line for _, line in islice(_lines(path), HEADER_SEARCH_ROWS)]

    def fields_named(delimiter: str) -> int:
        return max((fields_in(row, is_field) for row in csv.reader(top, delimiter=delimiter)), default=0)

    def grid(delimiter: str) -> Grid:
        lines = (line for _, line in _lines(path))
        reader = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=True)
        line = 1
        try:
            for row in reader:
                yield line, row
                line = reader.line_num + 1
        except csv.Error as error:
            raise ValueError(f"{error} in the row at line {line}; check its quotation marks") from error

    def unquoted() -> Grid:
        return ((n, line.removesuffix("\n").split("\t")) for n, line in _lines(path) if line != "\n")

    delimiter = max("\t,;" if path.suffix.lower() == ".tsv" else DELIMITERS, key=fields_named)
    if (
        delimiter == "\t"
        and len(widths := Counter(len(row) for _, row in unquoted())) == 1
        and 1 not in widths
    ):
        # Plain TSV does not quote, so a caption's own quotation mark must not swallow the next rows.
        with suppress(ValueError):
            if sum(bool(row) for _, row in grid(delimiter)) == widths.total():
                return from_grid(path, grid(delimiter), is_field, "line")
        return from_grid(path, unquoted(), is_field, "line")
    return from_grid(path, grid(delimiter), is_field, "line")


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    with path.open(encoding="utf-8-sig") as file:
        for number, line in enumerate(iter(partial(file.readline, limits.LINE_CHARACTERS + 1), ""), start=1):
            _within(len(line), limits.LINE_CHARACTERS, f"{path}, line {number},", "characters")
            _within(number, limits.TABLE_ROWS, path, "lines")
            yield number, line


def _within(size: int, limit: int, what: object, unit: str) -> None:
    if size > limit:
        raise M3HError(
            f"{what} is over the limit of {limit:,} {unit}. Split it, or drop what m3h does not read."
        )


def _read_xlsx(path: Path, is_field: IsField) -> Table:
    with ZipFile(path) as archive:
        _within(
            sum(part.file_size for part in archive.infolist()), limits.WORKBOOK_BYTES, path, "bytes unpacked"
        )
    with closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as workbook:
        sheets = {sheet.title: sheet for sheet in workbook.worksheets}
        with_memes = [
            title
            for title, sheet in sheets.items()
            if any(fields_in(row, is_field) for _, row in islice(_sheet_rows(sheet), HEADER_SEARCH_ROWS))
        ]
        if len(with_memes) > 1:
            raise M3HError(
                f"{path} has memes on several sheets ({', '.join(with_memes)}). Save one on its own."
            )
        return from_grid(path, _sheet_rows(sheets[(with_memes or list(sheets))[0]]), is_field, "row")


def _sheet_rows(sheet: Any) -> Iterator[tuple[int, list[Any]]]:
    sheet.reset_dimensions()  # One formatted cell in a far corner would make billions of empty ones.
    for number, row in enumerate(sheet.rows, start=1):
        _within(number, limits.TABLE_ROWS, f"The sheet {sheet.title}", "rows")
        if filled := [column for column, cell in enumerate(row) if cell.value is not None]:
            yield number, list(map(_as_shown, row[: filled[-1] + 1]))


def _as_shown(cell: Any) -> object:
    """Excel keeps the id 0012 as the number 12 with the format 0000."""
    if isinstance(cell.value, int) and set(cell.number_format) == {"0"}:
        return f"{cell.value:0{len(cell.number_format)}d}"
    return cell.value


def _read_json(path: Path, _: IsField) -> Table:
    records = _parse_json(path.read_text(encoding="utf-8-sig"), path)
    if not isinstance(records, list):
        raise M3HError(f"{path} must hold a list with an object for each meme (pandas: orient='records').")
    _within(len(records), limits.TABLE_ROWS, path, "rows")
    return from_records(str(path), numbered(records))


def _read_json_lines(path: Path, _: IsField) -> Table:
    records = []
    for number, line in _lines(path):
        try:
            if line.strip():
                records.append((f"line {number}", _parse_json(line, f"{path}, line {number},")))
        except json.JSONDecodeError as error:
            raise ValueError(f"{error.msg} on line {number}") from error
    return from_records(str(path), records)


def _parse_json(text: str, what: object) -> Any:
    try:
        value = json.loads(text)
    except RecursionError:
        _within(limits.JSON_DEPTH + 1, limits.JSON_DEPTH, what, "levels of nesting")
    level, depth = [value], 0
    while containers := [item for item in level if isinstance(item, list | dict)]:
        _within(depth := depth + 1, limits.JSON_DEPTH, what, "levels of nesting")
        level = [item for own in containers for item in (own.values() if isinstance(own, dict) else own)]
    return value


def _read_parquet(path: Path, _: IsField) -> Table:
    with pyarrow.parquet.ParquetFile(path) as file:
        _within(file.metadata.num_rows, limits.TABLE_ROWS, path, "rows")
        # Measured by reading: its metadata counts a repeated value once.
        for size in accumulate(batch.nbytes for batch in file.iter_batches(batch_size=16)):
            _within(size, limits.TABLE_BYTES, path, "bytes unpacked")
        return from_records(str(path), numbered(file.read().to_pylist()))


READERS: dict[str, Callable[[Path, IsField], Table]] = {
    ".csv": _read_delimited,
    ".tsv": _read_delimited,
    ".json": _read_json,
    ".jsonl": _read_json_lines,
    ".parquet": _read_parquet,
    ".xlsx": _read_xlsx,
}
