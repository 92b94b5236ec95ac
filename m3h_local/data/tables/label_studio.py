"""Label Studio's full export, as the flat rows that its other exports have."""

from collections.abc import Iterator, Sequence
from typing import Any

from m3h_local.data.tables.cells import Row

_CHOICE_KINDS = ("choices", "taxonomy")


def is_export(rows: Sequence[Row]) -> bool:
    return bool(rows) and all(
        isinstance(row.get("data"), dict) and isinstance(row.get("annotations"), list) for _, row in rows
    )


def flattened(rows: Sequence[Row]) -> list[Row]:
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
