"""Decides which of a table's columns holds which field."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from shlex import quote

from m3h_local.data.labels import split_label_cell
from m3h_local.data.tables.cells import Table
from m3h_local.data.tables.guesses import as_flags, guessed_columns, holds_marks, is_label, resembled_label
from m3h_local.data.tables.labelling_tools import is_verdict_column
from m3h_local.errors import M3HError, suggestion
from m3h_local.notices import log
from m3h_local.records import POST_PREFIX, SCORE_PREFIX, Prediction, Sections
from m3h_local.tasks import Task, fold

# Where a table has several names for one field, the earliest here wins.
ACCEPTED_NAMES = {
    "id": ("id", "sample_id"),
    "image": ("image", "image_path", "file_name"),
    "text": ("ocr_text", "text", "caption"),
    "reasoning": ("reasoning", "triples", "figurative_reasoning"),
    "labels": (
        "label",
        "labels",
        "meme_anxiety_category",
        "meme_anxiety_categories",
        "meme_depressive_categories",
    ),
    **{name: (name,) for name in (*Sections._fields, "ocr_source", "reasoning_source", "coder")},
}
CONTENT_FIELDS = ("image", "text", "reasoning", *Sections._fields)
# Columns by which to know Label Studio's and Prodigy's exports, and our own predictions.
_EXPORT_MARKS = {"annotation_id", "lead_time", "_input_hash", "_task_hash", "unfamiliar"}
_BOOKKEEPING = re.compile(
    "|".join(
        (
            r"(.*_)?id|annotator|lead_time|_.*",
            *(f"{re.escape(prefix)}.*" for prefix in (SCORE_PREFIX, POST_PREFIX)),
            *(own.name for own in fields(Prediction)),
        )
    )
)


@dataclass(frozen=True)
class Columns:
    # Joined JSON files may name one field in several ways.
    by_field: dict[str, list[str]]
    # One 0/1 column a label, where there is no label column.
    by_label: dict[str, str]
    # By field, the unrecognised column that seems to hold it; and the flags that would name them all.
    guesses: dict[str, str]
    flags: str
    # Those in which a labelling tool says whether the work counts.
    verdicts: list[str]

    def missing(self, table: Table, field: str, advice: str = "") -> M3HError:
        advice = advice or f"Rename it or pass --column {field}=NAME"
        if field in self.guesses or (field == "text" and "image" in self.guesses):
            advice = f"It seems to need {self.flags}"
        return M3HError(
            f"{table.name} has no {field} column: expected one of {', '.join(ACCEPTED_NAMES[field])}, "
            f"but found {', '.join(table.columns)[:300]}. {advice}."
        )

    def holding(self, field: str, row: Mapping[str, object]) -> str | None:
        for column in self.by_field.get(field, ()):
            if column in row:
                return column
        return None


def field_names(chosen: Mapping[str, str]) -> set[str]:
    for field in chosen:
        if field not in ACCEPTED_NAMES:
            raise M3HError(f"--column knows no field '{field}'. Use one of {', '.join(ACCEPTED_NAMES)}.")
    return {fold(name) for names in (*ACCEPTED_NAMES.values(), chosen.values()) for name in names}


def match_columns(
    table: Table, chosen: Mapping[str, str], task: Task, *, has_images: bool, base: Path | None
) -> Columns:
    """`base` is where to look for the pictures' folder. It is None if the user has named that folder."""
    by_field = {}
    for field, accepted in ACCEPTED_NAMES.items():
        if field in chosen:
            by_field[field] = [named_column(table, chosen[field], "--column")]
        elif matches := _matching_columns(table, accepted, taken={fold(name) for name in chosen.values()}):
            by_field[field] = matches
    if "image" not in by_field and len(table.pictures) == 1:
        by_field["image"] = list(table.pictures)
    others = [column for column in table.columns if not any(column in used for used in by_field.values())]
    by_label = {} if "labels" in by_field else {label: own for own in others if (label := task.named(own))}
    known = {**by_field, **({"labels": by_label} if by_label else {})}
    guesses = guessed_columns(
        table, task, known, taken=set(table.columns) - set(others) | set(by_label.values())
    )
    if base is None and "image" in guesses:
        by_field["image"] = [guesses["image"]]
    verdicts = [name for name in others if is_verdict_column(name) and name not in by_label.values()]
    verdicts = [name for name in verdicts if not name.startswith(POST_PREFIX)]
    columns = Columns(by_field, by_label, guesses, as_flags(table, guesses, base), verdicts)
    if not by_field.keys() & set(CONTENT_FIELDS) and not (has_images and "id" in by_field):
        advice = (
            "Name the pictures with an image column, or with ids and --images. "
            "If a column holds the words on the pictures, pass --column text=NAME"
        )
        raise columns.missing(table, "text", advice)
    return columns


def check_one_answer(table: Table, columns: Columns, task: Task) -> None:
    """A tool exports the labels that were imported into it beside those that a person then gave."""
    if "labels" not in columns.by_field or _EXPORT_MARKS.isdisjoint(table.columns):
        return
    first, *later = columns.by_field["labels"]
    rows = table.sample or [row for _, row in table.rows]

    def names(cell: object) -> set[str | None]:
        return set(map(task.named, split_label_cell(cell, task)))

    for other in (*later, *(name for name in table.columns if not _BOOKKEEPING.fullmatch(fold(name)))):
        cells = table.cells(other)
        holds_labels = 2 * sum(is_label(cell, task) for cell in cells) > len(cells)
        if holds_labels and any(names(row.get(first)) != names(row.get(other)) for row in rows):
            # `labels` is what our own predictions bring in.
            ordered = sorted((other, first), key="labels".__eq__)
            flags = " or ".join(f"--column {quote(f'labels={name}')}" for name in ordered)
            raise M3HError(
                f"{table.name} has labels in both '{first}' and '{other}', and they differ. "
                f"Pass {flags}, whichever holds a person's answers, or remove the other column."
            )


def check_label_columns(table: Table, columns: Columns, task: Task) -> None:
    """A column of marks whose name is nearly a label's would else be dropped, and its label never given."""
    if "labels" in columns.by_field:
        return
    lacking = [label for label in task.labels if label not in columns.by_label]
    used = set(columns.by_label.values()).union(*columns.by_field.values())
    for column in table.columns:
        if column not in used and (label := resembled_label(column, lacking)) and holds_marks(table, column):
            raise M3HError(
                f"{table.name} has a column of marks, '{column}', which is not a label of '{task.name}'. "
                f"Did you mean '{label}'? Rename it, or list it under aliases or ignore in a task file."
            )
    if columns.by_label and (lacking := [label for label in lacking if label != task.catch_all]):
        log.warning(f"{table.name} has no column for {', '.join(lacking)}, so no row has that label.")


def named_column(table: Table, name: str, flag: str, advice: str = "") -> str:
    if columns := ([name] if name in table.columns else _matching_columns(table, (fold(name),), taken=set())):
        return columns[0]
    raise M3HError(
        f"{table.name} has no column '{name}'.{suggestion(name, table.columns)} "
        f"Give {flag} one of {', '.join(table.columns)}.{advice}"
    )


def _matching_columns(table: Table, names: tuple[str, ...], taken: set[str]) -> list[str]:
    columns = []
    for name in names:
        matches = [column for column in table.columns if fold(column) == name and name not in taken]
        if len(matches) > 1:
            raise M3HError(f"{table.name} has both '{matches[0]}' and '{matches[1]}'. Rename one.")
        columns += matches
    return columns
