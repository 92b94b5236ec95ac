"""What labelling tools, crowd platforms and surveys put in a table besides memes and their labels."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import PurePath
from typing import Any

from m3h_local.data.images.links import holds_its_picture
from m3h_local.data.tables.cells import Row, Table, from_records, is_missing, mark_of
from m3h_local.tasks import fold

_REFUSED = "reject(ed)?|ignored?|skip(ped)?|cancell?ed|discard(ed)?|tainted"
# A column may state what became of the work, as Prodigy's `answer` does, or flag it, as `was_cancelled` does.
_STATUS_COLUMN = re.compile(r"(.*[_.:]|assignment)?status|answer|state|decision|verdict|last_action")
_REFUSED_STATUS = re.compile(rf"{_REFUSED}|returned|expired|timed_out|draft|survey_preview")
_FLAG_COLUMN = re.compile(rf"(is|was)?_?({_REFUSED})")
_CHOICE_KINDS = ("choices", "taxonomy")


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


def as_flat_table(name: str, records: Iterable[tuple[str, Any]]) -> Table:
    """Label Studio's full export and Prodigy's become the flat rows that other exports have."""
    table = from_records(name, records)
    if table.rows and all(_is_label_studio_task(row) for _, row in table.rows):
        return from_records(name, _from_label_studio(table.rows))
    if "meta" in table.columns:
        return from_records(name, ((place, _from_prodigy(row)) for place, row in table.rows))
    return table


def _from_prodigy(row: dict[str, Any]) -> dict[str, Any]:
    """Prodigy names a picture's file under `meta`, and gives that name as its `text`, which is no caption."""
    meta = row.get("meta")
    if not (isinstance(meta, dict) and isinstance(name := meta.get("file"), str) and "image" in row):
        return row
    if row.get("text") in (name, PurePath(name).stem):
        row = row | {"text": None}
    return {"id": name} | row if holds_its_picture(row["image"]) else row


def _is_label_studio_task(row: dict[str, Any]) -> bool:
    return isinstance(row.get("data"), dict) and isinstance(row.get("annotations"), list)


def _from_label_studio(rows: Sequence[Row]) -> list[Row]:
    """A row for each annotation. If it asks only one question, that is also the `label`."""
    flat = [(place, own) for place, row in rows for own in _annotated(row)]
    questions = dict.fromkeys(name for _, (_, answers) in flat for name in answers)
    only = next(iter(questions)) if len(questions) == 1 else None
    merged = []
    for place, (data, answers) in flat:
        # Of several answers, the user may have to say which is the label, as in the flat exports.
        more = {"label": answers.get(only)} if only else {"annotation_id": None}
        # An imported column under a question's name is no answer to it.
        merged.append((place, {**data, **questions, **answers, **more}))
    return merged


def choices(cell: object) -> object:
    """What was chosen, if the cell is such an answer. A taxonomy's answer is the end of each path."""
    if isinstance(cell, dict) and isinstance(paths := cell.get("taxonomy"), list):
        return [path[-1] if isinstance(path, list) and path else path for path in paths]
    return cell["choices"] if isinstance(cell, dict) and "choices" in cell else cell


def _annotated(task: dict[str, Any]) -> Iterator[tuple[dict[str, Any], dict[str, list[object]]]]:
    kept = [own for own in task["annotations"] if isinstance(own, dict) and not own.get("was_cancelled")]
    for annotation in kept or [{}]:
        answers: dict[str, list[object]] = {}
        for result in annotation.get("result") or ():
            if isinstance(result, dict) and result.get("type") in _CHOICE_KINDS:
                answers.setdefault(str(result.get("from_name")), []).append(result.get("value"))
        verdict = {
            "last_action": annotation.get("last_action"),
            "was_cancelled": bool(task["annotations"]) and not kept,
        }
        yield {"id": task.get("id"), **task["data"], **verdict}, answers
