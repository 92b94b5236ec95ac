"""Decides which of a table's columns holds which field."""

from collections.abc import Mapping
from dataclasses import dataclass

from m3h_local.data.tables.cells import Table
from m3h_local.errors import M3HError, suggestion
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

    def holding(self, field: str, row: Mapping[str, object]) -> str | None:
        return next((column for column in self.by_field.get(field, []) if column in row), None)


def field_names(chosen: Mapping[str, str]) -> set[str]:
    for field in chosen:
        if field not in ACCEPTED_NAMES:
            raise M3HError(f"--column knows no field '{field}'. Use one of {', '.join(ACCEPTED_NAMES)}.")
    return {fold(name) for names in (*ACCEPTED_NAMES.values(), chosen.values()) for name in names}


def match_columns(table: Table, chosen: Mapping[str, str], task: Task, *, has_images: bool) -> Columns:
    by_field = {}
    for field, accepted in ACCEPTED_NAMES.items():
        if field in chosen:
            by_field[field] = [named_column(table, chosen[field], "--column")]
        elif columns := _matching_columns(table, accepted, taken={fold(name) for name in chosen.values()}):
            by_field[field] = columns
    if not by_field.keys() & set(CONTENT_FIELDS) and not (has_images and "id" in by_field):
        raise missing_column(
            table, "text", "; or name the pictures with an image column, or ids and --images"
        )
    by_label = {}
    if "labels" not in by_field:
        spelt = task.with_none().canonical
        others = [column for column in table.columns if not any(column in used for used in by_field.values())]
        by_label = {label: column for column in others if (label := spelt(column))}
    return Columns(by_field, by_label)


def missing_column(table: Table, field: str, alternative: str = "") -> M3HError:
    return M3HError(
        f"{table.name} has no {field} column: expected one of {', '.join(ACCEPTED_NAMES[field])}, but found "
        f"{', '.join(table.columns)[:300]}. Rename it or pass --column {field}=NAME{alternative}."
    )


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
