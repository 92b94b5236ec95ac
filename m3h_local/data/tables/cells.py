"""A table as rows of named cells, built from records or from a grid with a header near its top."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from m3h_local.errors import M3HError

HEADER_SEARCH_ROWS, SAMPLE_ROWS = 20, 50
IsField = Callable[[str], bool]
Grid = Iterable[tuple[int, Sequence[Any]]]


@dataclass(frozen=True)
class Table:
    name: str
    columns: list[str]
    # Each row with its place in the file, for messages.
    rows: list[tuple[str, dict[str, Any]]]
    # Where the rows hold only the columns in use: the first few with others too.
    sample: Sequence[dict[str, Any]] = ()
    # The columns that its schema says hold pictures.
    pictures: Sequence[str] = ()

    def cells(self, column: str) -> list[Any]:
        """Some from the top, by which to tell what the column holds."""
        rows = self.sample or [row for _, row in self.rows[:SAMPLE_ROWS]]
        return [row[column] for row in rows if not is_blank(row.get(column))]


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


def fields_in(row: Sequence[Any], is_field: IsField) -> int:
    return len({cell for cell in row if isinstance(cell, str) and is_field(cell)})


def from_grid(path: Path, grid: Grid, is_field: IsField, unit: str) -> Table:
    filled = [(number, row) for number, row in grid if not all(map(is_blank, row))]
    if not filled:
        return Table(str(path), [], [])
    start = max(range(min(len(filled), HEADER_SEARCH_ROWS)), key=lambda i: fields_in(filled[i][1], is_field))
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
