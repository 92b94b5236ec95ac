"""Guesses what a table's unrecognised columns hold, so that one message can give every flag that it needs."""

import re
import shlex
from collections.abc import Callable, Collection, Mapping
from difflib import SequenceMatcher
from pathlib import Path, PurePosixPath
from statistics import fmean

from m3h_local.data.images.find import IMAGE_SUFFIXES, is_file
from m3h_local.data.images.links import holds_its_picture, is_link, spellings
from m3h_local.data.labels import split_label_cell
from m3h_local.data.tables.cells import Table, is_missing, mark_of
from m3h_local.tasks import Task, fold

_HINTS = {
    "text": r"text|sentence|caption|ocr|transcri|content|body|title",
    "labels": r"label|class|categor|choice|tag|target|symptom|annotation|sentiment",
    "id": r"(^|_)id$",
}
# What a scraper calls the words that were posted with a meme. They are not the words on it.
_POST = re.compile(r"title|body|content|description|message|comment|tweet|post|flair|(self|full|alt)_?text")
NEAR_MISS = 0.8


def guessed_columns(
    table: Table, task: Task, known: Mapping[str, object], taken: Collection[str]
) -> dict[str, str]:
    """By field, for those that are not `known`."""
    cells = {name: table.cells(name) for name in table.columns if name not in taken}

    def share(name: str, fits: Callable[[object], bool]) -> float:
        return fmean(map(fits, cells[name])) if cells[name] else 0.0

    def hint(name: str, field: str) -> bool:
        return bool(re.search(_HINTS[field], fold(name)))

    def as_caption(name: str) -> float:
        """Text that is supplied turns OCR off, so where there may be pictures its name must say so."""
        found = {*known, *guesses}
        is_post = _POST.search(fold(name)) and "ocr" not in fold(name)
        if (is_post and found & {"id", "image"}) or ("image" in found and not hint(name, "text")):
            return 0
        return share(name, _is_prose) + 0.6 * hint(name, "text")

    merits: dict[str, Callable[[str], float]] = {
        "image": lambda name: max(name in table.pictures, share(name, is_picture)),
        "labels": lambda name: share(name, lambda cell: is_label(cell, task)) + 0.6 * hint(name, "labels"),
        "id": lambda name: hint(name, "id") and "image" not in {*known, *guesses},
        "text": as_caption,
    }
    guesses: dict[str, str] = {}
    for field, merit in merits.items():
        free = [name for name in cells if name not in guesses.values()]
        if field not in known and free and merit(best := max(free, key=merit)) > 0.5:
            guesses[field] = best
    return guesses


def is_label(cell: object, task: Task) -> bool:
    names = split_label_cell(cell, task) if len(str(cell)) < 1000 else ()
    return bool(names) and all(map(task.named, names))


def as_flags(table: Table, guesses: Mapping[str, str], base: Path | None) -> str:
    """With `--images` too, if the pictures lie in some folder under `base`. Links need no other flag."""
    first = next(iter(table.cells(guesses.get("image", ""))), None)
    named = {field: name for field, name in guesses.items() if field != "image" or not is_link(str(first))}
    words = [word for field, name in named.items() for word in ("--column", f"{field}={name}")]
    if base and isinstance(first, str) and not holds_its_picture(first) and not is_file(base / first):
        folders = [base, *sorted(base.glob("*/")), *sorted(base.glob("*/*/"))]
        name = PurePosixPath(spellings(first)[-1]).name
        words += ["--images", str(next((own for own in folders if is_file(own / name)), "DIR"))]
    return shlex.join(words)


def resembled_label(column: str, labels: Collection[str]) -> str | None:
    """The label whose name the column's nearly is, or holds as `is_label` does."""

    def likeness(label: str) -> float:
        if f"_{fold(label)}_" in f"_{fold(column)}_":
            return 1.0
        return SequenceMatcher(None, fold(column), fold(label)).ratio()

    best = max(labels, key=likeness, default=None)
    return best if best and likeness(best) >= NEAR_MISS else None


def holds_marks(table: Table, column: str) -> bool:
    return all(is_missing(row.get(column)) or mark_of(row[column]) is not None for _, row in table.rows)


def is_picture(cell: object) -> bool:
    if isinstance(cell, dict):
        return cell.keys() == {"bytes", "path"}
    if holds_its_picture(cell):
        return True
    names = spellings(cell) if isinstance(cell, str) else ()
    return any(PurePosixPath(name).suffix.lower() in IMAGE_SUFFIXES for name in names)


def _is_prose(cell: object) -> bool:
    return isinstance(cell, str) and len(cell.split(maxsplit=3)) > 3 and cell[0] not in "[{"
