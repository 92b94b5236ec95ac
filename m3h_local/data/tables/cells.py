"""A table as rows of named cells, built from records or from a grid with a header near its top."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, filterfalse, islice
from pathlib import Path
from typing import Any

from m3h_local.errors import M3HError

HEADER_SEARCH_ROWS, SAMPLE_ROWS = 20, 50
IsField = Callable[[str], bool]
# Keeps of a row only what will be needed.
Slim = Callable[[Any], Any]
NumberedLines = Iterable[tuple[int, Sequence[Any]]]
Row = tuple[str, dict[str, Any]]
# What a spreadsheet shows for a formula that failed. Any caption that begins with = or - may become one.
_ERROR = r"#(N/A|NV|NAME\?|NOM\?|¿NOMBRE\?|(REF|VALUE|WERT|DIV/0|NUM|NULL|SPILL|CALC|ERROR)!)|Err:\d{3}"
_FORMULA_ERROR = re.compile(_ERROR, re.IGNORECASE)
# What R, pandas, SAS, databases and people write for no value.
_NO_VALUE = re.compile(rf"{_ERROR}|N/?A|N\.A\.|<NA>|NaN|NaT|NULL|None|undefined|\\N|\.", re.IGNORECASE)
_MARKS = dict.fromkeys(("1", "true", "yes", "y", "x"), True) | dict.fromkeys(("0", "false", "no", "n"), False)


@dataclass(frozen=True)
class Table:
    name: str
    columns: list[str]
    # Each row with its place in the file, for messages.
    rows: list[Row]
    # Where the rows hold only the columns in use: the first few with others too.
    sample: Sequence[dict[str, Any]] = ()
    # The columns that its schema says hold pictures.
    pictures: Sequence[str] = ()

    def cells(self, column: str) -> list[Any]:
        """Some from the top, by which to tell what the column holds."""
        cells = (row.get(column) for row in self.sample or (row for _, row in self.rows))
        return list(islice(filterfalse(is_missing, cells), SAMPLE_ROWS))


def within(size: int, limit: int, what: object, unit: str) -> None:
    if size > limit:
        raise M3HError(
            f"{what} is over the limit of {limit:,} {unit}. Split it, or drop what m3h does not read."
        )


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


def is_missing(cell: object) -> bool:
    """Blank, or a word such as NA. Where it could be a caption or a label, the caller decides."""
    return is_blank(cell) or (isinstance(cell, str) and bool(_NO_VALUE.fullmatch(cell.strip())))


def is_formula_error(text: str) -> bool:
    return bool(_FORMULA_ERROR.fullmatch(text))


def as_text(cell: object) -> str:
    if is_blank(cell):
        return ""
    # A larger float has lost digits, and keeps the exponent that shows it.
    is_whole = isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53
    text = f"{cell:.0f}" if is_whole else str(cell).strip()
    # Scrapers cut emoji in half, and no library accepts the remaining half.
    text = text.encode(errors="replace").decode()
    return unicodedata.normalize("NFC", text).replace("\N{NO-BREAK SPACE}", " ").replace("\r\n", "\n")


def as_code(text: str) -> str:
    """Once a column of codes has a blank, pandas writes 1 as 1.0."""
    return whole[1] if (whole := re.fullmatch(r"(-?\d+)[.,]0+", text)) else text


def mark_of(cell: object) -> bool | None:
    """What a cell such as 1, 0 or TRUE says; None for any other."""
    return _MARKS.get(as_code(str(cell).strip().lower()))


def fields_in(row: Sequence[Any], is_field: IsField) -> int:
    return len({cell for cell in row if isinstance(cell, str) and is_field(cell)})


def from_grid(path: Path, grid: NumberedLines, is_field: IsField, unit: str, slim: Slim = dict) -> Table:
    later = ((number, row) for number, row in grid if not all(map(is_blank, row)))
    if not (filled := list(islice(later, HEADER_SEARCH_ROWS))):
        return Table(str(path), [], [])
    start = max(range(len(filled)), key=lambda i: fields_in(filled[i][1], is_field))
    header = ["" if is_blank(cell) else str(cell).strip() for cell in filled[start][1]]
    while not header[-1]:
        header.pop()
    for name in header:
        if header.count(name) > 1 and is_field(name):
            raise M3HError(f"{path} has two columns named '{name}'. Rename or remove one.")
    rows = []
    for number, row in chain(filled[start + 1 :], later):
        if row == filled[start][1]:  # Joined files repeat their header.
            continue
        if not all(map(is_blank, row[len(header) :])):
            raise M3HError(
                f"{path}, {unit} {number}: there are more cells than the header's {len(header)}. "
                "Put quotes around text that holds the separator, or name the extra column."
            )
        rows.append((f"{unit} {number}", slim(dict(zip(header, row, strict=False)))))
    return Table(str(path), [name for name in header if name], rows)
