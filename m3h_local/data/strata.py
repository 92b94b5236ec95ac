"""Sorts rows into the parts that a report compares: by a column, or by subfolder."""

from collections import Counter
from collections.abc import Sequence
from itertools import compress, takewhile

from m3h_local.data.exports import PREDICTION_MARK
from m3h_local.data.tables.cells import Table, is_blank
from m3h_local.data.tables.columns import named_column
from m3h_local.files import printable
from m3h_local.records import Meme
from m3h_local.tasks import fold

SUBFOLDER, LANGUAGE = "subfolder", "language"
MOST_STRATA = 50


def column_by_place(table: Table, name: str, advice: str = "") -> dict[str, str] | None:
    """None when the name stands for the rows' subfolders, or their languages."""
    is_own = fold(name) in map(fold, table.columns) and PREDICTION_MARK not in table.columns
    if fold(name) in (SUBFOLDER, LANGUAGE) and not is_own:
        return None
    column = named_column(table, name, "--by", advice)
    return {place: _as_name(row.get(column)) for place, row in table.rows}


def subfolders(memes: Sequence[Meme]) -> list[str]:
    """Each row's first folder below the one that holds them all."""
    in_ids = any("/" in meme.id for meme in memes)
    paths = [meme.id if in_ids else printable(meme.image or "") for meme in memes]
    folders = [path.replace("\\", "/").split("/")[:-1] for path in paths]
    levels = zip(*compress(folders, paths), strict=False)
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    return [own[shared] if len(own) > shared else "(no subfolder)" for own in folders]


def with_rare_joined(strata: Sequence[str]) -> list[str]:
    sizes = Counter(strata)
    if len(sizes) <= MOST_STRATA + 1:
        return list(strata)
    kept, rest = dict(sizes.most_common(MOST_STRATA)), f"({len(sizes) - MOST_STRATA:,} others)"
    return [name if name in kept else rest for name in strata]


def _as_name(cell: object) -> str:
    if isinstance(cell, list):
        cell = "; ".join(map(str, cell))
    if is_blank(cell):
        return "(blank)"
    return printable(str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).strip())
