"""What labelling tools, crowd platforms and surveys put in a table besides memes and their labels."""

import re
from collections.abc import Iterable, Mapping
from pathlib import PurePath
from typing import Any

from m3h_local.data.images.links import holds_its_picture
from m3h_local.data.tables.cells import Row, is_missing, mark_of
from m3h_local.tasks import fold

_REFUSED = "reject(ed)?|ignored?|skip(ped)?|cancell?ed|discard(ed)?|tainted"
# A column may state what became of the work, as Prodigy's `answer` does, or flag it, as `was_cancelled` does.
_STATUS_COLUMN = re.compile(r"(.*[_.:]|assignment)?status|answer|state|decision|verdict|last_action")
_REFUSED_STATUS = re.compile(rf"{_REFUSED}|returned|expired|timed_out|draft|survey_preview")
_FLAG_COLUMN = re.compile(rf"(is|was)?_?({_REFUSED})")


def is_verdict_column(name: str) -> bool:
    return bool(_STATUS_COLUMN.fullmatch(fold(name)) or _FLAG_COLUMN.fullmatch(fold(name)))


def rejection(row: Mapping[str, Any], verdict_columns: Iterable[str]) -> str:
    """Why the row's label does not count, if it does not."""
    for column in verdict_columns:
        if is_missing(cell := row.get(column)):
            continue
        if _FLAG_COLUMN.fullmatch(fold(column)):
            # Mechanical Turk's `Reject` holds the reason.
            if mark_of(cell) or (fold(column) == "reject" and mark_of(cell) is None):
                return f"marked in the column {column}"
        elif _REFUSED_STATUS.fullmatch(fold(status := str(cell).strip("[]'\" "))):
            return f"its {column} is {status}"
    return ""


def without_further_headers(rows: list[Row]) -> list[Row]:
    """Qualtrics and SurveyMonkey describe their columns in the one or two rows under the header."""

    def is_header(row: Mapping[str, Any]) -> bool:
        return (
            row.get("ResponseId") == "Response ID"
            or is_missing(row.get("Respondent ID", True))
            or any(isinstance(cell, str) and cell.startswith('{"ImportId"') for cell in row.values())
        )

    return rows[max((at for at, (_, row) in enumerate(rows[:2], start=1) if is_header(row)), default=0) :]


def from_prodigy(row: dict[str, Any]) -> dict[str, Any]:
    """Prodigy names a picture's file under `meta`, and gives that name as its `text`, which is no caption."""
    meta = row.get("meta")
    if not (isinstance(meta, dict) and isinstance(name := meta.get("file"), str) and "image" in row):
        return row
    if row.get("text") in (name, PurePath(name).stem):
        row = row | {"text": None}
    return {"id": name} | row if holds_its_picture(row["image"]) else row
