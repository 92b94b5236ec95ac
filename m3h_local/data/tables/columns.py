"""Decides which of a table's columns holds which field."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from m3h_local.data.tables.cells import Table
from m3h_local.data.tables.guesses import as_flags, guessed_columns, holds_marks, resembled_label
from m3h_local.errors import M3HError, suggestion
from m3h_local.notices import log
from m3h_local.records import Sections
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
    **{name: (name,) for name in (*Sections._fields, "ocr_source", "reasoning_source")},
}
CONTENT_FIELDS = ("image", "text", "reasoning", *Sections._fields)


@dataclass(frozen=True)
class Columns:
    # Joined JSON files may name one field in several ways.
    by_field: dict[str, list[str]]
    # One 0/1 column a label, where there is no label column.
    by_label: dict[str, str]
    # By field, the unrecognised column that seems to hold it; and the flags that would name them all.
    guesses: dict[str, str]
    flags: str

    def missing(self, table: Table, field: str, alternative: str = "") -> M3HError:
        advice = f"Rename it or pass --column {field}=NAME{alternative}"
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
    table: Table, chosen: Mapping[str, str], task: Task, *, has_images: bool, base: Path | None = None
) -> Columns:
    """`base` is where to look for the pictures' folder, if the user is to be told of one."""
    by_field = {}
    for field, accepted in ACCEPTED_NAMES.items():
        if field in chosen:
            by_field[field] = [named_column(table, chosen[field], "--column")]
        elif matches := _matching_columns(table, accepted, taken={fold(name) for name in chosen.values()}):
            by_field[field] = matches
    if "image" not in by_field and len(table.pictures) == 1:
        by_field["image"] = list(table.pictures)
    others = [column for column in table.columns if not any(column in used for used in by_field.values())]
    by_label = (
        {}
        if "labels" in by_field
        else {label: own for own in others if (label := task.with_none().canonical(own))}
    )
    known = {**by_field, **({"labels": by_label} if by_label else {})}
    guesses = guessed_columns(
        table, task, known, taken=set(table.columns) - set(others) | set(by_label.values())
    )
    columns = Columns(by_field, by_label, guesses, as_flags(table, guesses, base))
    if not by_field.keys() & set(CONTENT_FIELDS) and not (has_images and "id" in by_field):
        raise columns.missing(
            table, "text", "; or name the pictures with an image column, or ids and --images"
        )
    return columns


def check_label_columns(table: Table, columns: Columns, task: Task) -> None:
    """A column of marks whose name is nearly a label's would else be dropped, and its label never given."""
    if "labels" in columns.by_field:
        return
    lacking = [label for label in task.labels if label not in columns.by_label]
    for column in table.columns:
        is_used = column in columns.by_label.values() or any(
            column in own for own in columns.by_field.values()
        )
        if not is_used and (label := resembled_label(column, lacking)) and holds_marks(table, column):
            raise M3HError(
                f"{table.name} has a column of marks, '{column}', which is not a label of '{task.name}'. "
                f"Did you mean '{label}'? Rename it, or list it under aliases or ignore in a task file."
            )
    if columns.by_label and (lacking := [label for label in lacking if label != task.none_label]):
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
