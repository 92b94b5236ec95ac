"""Reads CSV, TSV, JSON, JSON Lines, Parquet and xlsx into rows, changing no value."""

import bz2
import csv
import gzip
import io
import json
import lzma
import re
import sys
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

from pyarrow import ArrowException

from m3h_local import limits
from m3h_local.data.tables.cells import (
    HEADER_SEARCH_ROWS,
    IsField,
    NumberedLines,
    Slim,
    Table,
    fields_in,
    from_grid,
    numbered,
    within,
)
from m3h_local.data.tables.labelling_tools import as_flat_table
from m3h_local.errors import M3HError, first_line

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

DELIMITERS = ",;\t|"
DECOMPRESSORS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    # Reddit's dumps are packed with the longest window, which a reader must allow.
    ".zst": partial(zstd.open, options={zstd.DecompressionParameter.window_log_max: 31}),
}
ARCHIVES = (".zip", ".tar", ".tgz", ".7z", ".rar", *DECOMPRESSORS)


def table_format(path: Path) -> str:
    """Its extension; of a compressed table of text, the one before that."""
    outer, inner = path.suffix.lower(), Path(path.stem).suffix.lower()
    if outer == ".zst" and not inner:  # As Reddit's dumps are named.
        return ".jsonl"
    return inner if outer in DECOMPRESSORS and inner in _TEXT_READERS else outer


def read_table(path: Path, is_field: IsField, is_used: IsField = bool, slim: Slim | None = None) -> Table:
    """`is_field` recognises column names, which tells the header from a title above it.

    A format that can will leave out the cells of the columns that are not `is_used`. One that is read
    line by line passes each row through `slim`.
    """
    reader = READERS.get(table_format(path))
    if reader is None:
        raise M3HError(f"{path} {_why_unread(path)}")
    if not path.is_file():
        raise M3HError(f"{path} is not a regular file. Save the table to one.")
    within(path.stat().st_size, limits.TABLE_BYTES, path, "bytes")
    try:
        if path.suffix.lower() in DECOMPRESSORS:
            _count_unpacked_bytes(path)
        if slim and reader in (_read_delimited, _read_json_lines):
            return reader(path, is_field, slim)
        return _read_parquet(path, is_used, bool(slim)) if reader is _read_parquet else reader(path, is_field)
    except MemoryError:
        raise too_large(path) from None
    except UnicodeDecodeError:
        raise M3HError(f"{path} is not UTF-8 text. Save it again as UTF-8 ('CSV UTF-8' in Excel).") from None
    except (
        OSError,
        EOFError,
        ValueError,
        LookupError,
        SyntaxError,
        csv.Error,
        lzma.LZMAError,
        zlib.error,
        zstd.ZstdError,
        BadZipFile,
        ArrowException,
    ) as error:
        raise M3HError(
            f"{path} cannot be read as {path.suffix[1:]}: {first_line(error)}. Correct or export it again."
        ) from error


def _why_unread(path: Path) -> str:
    if path.suffix.lower() in ARCHIVES:
        return "is an archive. Unpack it, and give the folder or the table that it holds."
    if path.suffix.lower() == ".xml":
        return (
            "is XML, which m3h does not read. From CVAT, export 'ImageNet 1.0' with the images, unpack it, "
            "and give the folder. From another tool, export CSV or JSON."
        )
    return f"is neither an image nor a table. Save it as one of {', '.join(READERS)}."


def _unpacked(path: Path) -> Any:
    decompressor = DECOMPRESSORS.get(path.suffix.lower())
    return decompressor(path) if decompressor else path.open("rb")


def _count_unpacked_bytes(path: Path) -> None:
    size = 0
    with _unpacked(path) as file:
        while block := file.read(2**20):
            within(size := size + len(block), limits.TABLE_BYTES, path, "bytes unpacked")


def _as_text(path: Path) -> io.TextIOWrapper:
    """In UTF-8, or in what its byte-order mark says."""
    with _unpacked(path) as file:
        encoding = json.detect_encoding(file.read(4))
    return io.TextIOWrapper(_unpacked(path), encoding)


def too_large(table: object) -> M3HError:
    return M3HError(
        f"{table} is over the limit of this machine's memory. Split it, or drop what m3h does not read."
    )


def _read_delimited(path: Path, is_field: IsField, slim: Slim = dict) -> Table:
    _count_lines(path, header=1)
    csv.field_size_limit(max(csv.field_size_limit(), limits.LINE_CHARACTERS))
    top = [line for _, line in islice(_lines(path), HEADER_SEARCH_ROWS)]

    def fields_named(delimiter: str) -> int:
        return max((fields_in(row, is_field) for row in csv.reader(top, delimiter=delimiter)), default=0)

    def grid(delimiter: str) -> NumberedLines:
        lines = (line for _, line in _lines(path))
        reader = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=True)
        line = 1
        try:
            for row in reader:
                yield line, row
                line = reader.line_num + 1
        except csv.Error as error:
            raise ValueError(f"{error} in the row at line {line}; check its quotation marks") from error

    def unquoted() -> NumberedLines:
        return ((n, line.removesuffix("\n").split("\t")) for n, line in _lines(path) if line != "\n")

    delimiter = max(DELIMITERS if table_format(path) == ".csv" else "\t" + DELIMITERS, key=fields_named)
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
    return from_grid(path, grid(delimiter), is_field, "line", slim)


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    with _as_text(path) as file:
        for number, line in enumerate(iter(partial(file.readline, limits.LINE_CHARACTERS + 1), ""), start=1):
            if len(line) > limits.LINE_CHARACTERS:
                within(len(line), limits.LINE_CHARACTERS, f"{path}, line {number},", "characters")
            within(number - 1, limits.TABLE_ROWS, path, "lines")
            yield number, line


def _count_lines(path: Path, header: int) -> None:
    """Far quicker than finding out by parsing them."""
    lines, is_ended = -header, True
    with _as_text(path) as file:
        # A line that never ends is for `_lines` to name.
        while (block := file.read(limits.LINE_CHARACTERS + 1)) and "\n" in block:
            lines, is_ended = lines + block.count("\n"), block.endswith("\n")
            within(lines, limits.TABLE_ROWS, path, "lines")
    within(lines + (not is_ended), limits.TABLE_ROWS, path, "lines")


def _read_parquet(path: Path, is_used: IsField, only_those: bool) -> Table:
    from m3h_local.data.tables.parquet import read_parquet

    return read_parquet(path, is_used, only_those)


def _read_xlsx(path: Path, is_field: IsField) -> Table:
    import openpyxl

    with ZipFile(path) as archive:
        within(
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
                f"{path} has tables on several sheets ({', '.join(with_memes)}). Save one on its own."
            )
        return from_grid(path, list(_sheet_rows(sheets[(with_memes or list(sheets))[0]])), is_field, "row")


def _sheet_rows(sheet: Any) -> Iterator[tuple[int, list[Any]]]:
    sheet.reset_dimensions()  # One formatted cell in a far corner would make billions of empty ones.
    cells = characters = 0
    for number, row in enumerate(sheet.rows, start=1):
        within(number, limits.TABLE_ROWS, f"The sheet {sheet.title}", "rows")
        if filled := [column for column, cell in enumerate(row) if cell.value is not None]:
            # A workbook stores a repeated text once, and no empty cell.
            cells += filled[-1] + 1
            characters += sum(len(own) for column in filled if isinstance(own := row[column].value, str))
            within(cells, limits.TABLE_CELLS, f"The sheet {sheet.title}", "cells")
            within(characters, limits.WORKBOOK_BYTES, f"The sheet {sheet.title}", "characters")
            yield number, list(map(_as_shown, row[: filled[-1] + 1]))


def _as_shown(cell: Any) -> object:
    """Excel keeps the id 0012 as the number 12 with the format 0000, and a carriage return as `_x000D_`."""
    if isinstance(cell.value, str) and "_x" in cell.value:
        from openpyxl.utils.escape import unescape

        return unescape(cell.value)
    if isinstance(cell.value, int) and set(cell.number_format) == {"0"}:
        return f"{cell.value:0{len(cell.number_format)}d}"
    return cell.value


def _read_json(path: Path, is_field: IsField) -> Table:
    with _as_text(path) as file:
        text = file.read()
    if re.match(r"\s*\{.*\}\s*\n\{", text):  # Pandas and datasets write JSON Lines under this name too.
        return _read_json_lines(path, is_field)
    # Counted first, with none of them kept.
    if text.count("{") > limits.TABLE_ROWS and text.lstrip()[:1] == "[":
        with suppress(RecursionError):
            within(len(json.loads(text, object_pairs_hook=len)), limits.TABLE_ROWS, path, "rows")
    records = _parse_json(text, path)
    if not isinstance(records, list):
        raise M3HError(f"{path} must hold a list with an object for each meme (pandas: orient='records').")
    within(len(records), limits.TABLE_ROWS, path, "rows")
    return as_flat_table(str(path), numbered(records))


def _read_json_lines(path: Path, _: IsField, slim: Slim = lambda own: own) -> Table:
    records = []
    _count_lines(path, header=0)
    for number, line in _lines(path):
        try:
            if line.strip():
                records.append((f"line {number}", slim(_parse_json(line, f"{path}, line {number},"))))
        except json.JSONDecodeError as error:
            raise ValueError(f"{error.msg} on line {number}") from error
    return as_flat_table(str(path), records)


def _parse_json(text: str, what: object) -> Any:
    try:
        value = json.loads(text)
    except RecursionError:
        within(limits.JSON_DEPTH + 1, limits.JSON_DEPTH, what, "levels of nesting")
    level, depth = [value] * (text.count("[") + text.count("{") > limits.JSON_DEPTH), 0
    while containers := [item for item in level if isinstance(item, list | dict)]:
        within(depth := depth + 1, limits.JSON_DEPTH, what, "levels of nesting")
        level = [item for own in containers for item in (own.values() if isinstance(own, dict) else own)]
    return value


_TEXT_READERS: dict[str, Callable[..., Table]] = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt"), _read_delimited),
    ".json": _read_json,
    ".jsonl": _read_json_lines,
    ".ndjson": _read_json_lines,
}
READERS: dict[str, Callable[..., Table]] = _TEXT_READERS | {".parquet": _read_parquet, ".xlsx": _read_xlsx}
