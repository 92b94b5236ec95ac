"""Finds the task that a user names, and reads it from TOML or from a table of labels and definitions."""

import json
import unicodedata
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from m3h_local.data.tables.cells import as_code, as_text, is_missing
from m3h_local.data.tables.read import READERS, read_table, table_format
from m3h_local.errors import M3HError, describe_invalid
from m3h_local.files import read_toml
from m3h_local.tasks import BUILT_IN, Task, built_in_task, fold

# Where a codebook has several of them, the earliest here wins.
LABEL_COLUMNS = ("label", "label_name", "name", "code_name", "category", "theme", "topic", "class", "code")
DEFINITION_COLUMNS = ("definition", "description", "meaning")


def load_task(task: str | Path | Task) -> Task:
    """Load `anxiety`, `depression`, a TOML file, a table of definitions, or the task of a run's folder."""
    if isinstance(task, Task):
        return task
    if task in BUILT_IN:
        return built_in_task(task)
    path = Path(task).expanduser()
    with suppress(OSError, ValueError, KeyError, TypeError):
        return Task.model_validate(json.loads((path / "manifest.json").read_bytes())["task"])
    if not path.is_file():
        raise M3HError(
            f"There is no task '{task}'. Use {', '.join(BUILT_IN)}, or the path of a TOML file "
            "or of a table of labels and definitions."
        )
    # Notepad adds .txt to the name of a TOML file.
    is_table = table_format(path) in READERS.keys() - {".txt"}
    try:
        found = Task.model_validate(_read_codebook(path) if is_table else read_toml(path))
    except ValidationError as error:
        advice = (
            "It needs a row for each of at least two labels."
            if is_table
            else "It needs a name and a [labels] table of at least two names with descriptions. "
            "Other settings go above [labels], and a name with a dot in it goes in quotation marks."
        )
        # The task's own checks name the very entry.
        advice = (
            "Correct that entry." if {own["type"] for own in error.errors()} == {"value_error"} else advice
        )
        raise M3HError(f"{path} is not a valid task ({describe_invalid(error)}). {advice}") from None
    _refuse_twins(found, path)
    return found


def _read_codebook(path: Path) -> dict[str, Any]:
    def singular(name: str) -> str:
        return fold(name).removesuffix("s")

    table = read_table(path, lambda name: singular(name) in map(singular, LABEL_COLUMNS + DEFINITION_COLUMNS))
    columns = {singular(name): name for name in table.columns}
    label, definition = (
        next((columns[name] for name in map(singular, accepted) if name in columns), None)
        for accepted in (LABEL_COLUMNS, DEFINITION_COLUMNS)
    )
    if not (label and definition):
        raise M3HError(
            f"{path} is no codebook: it needs the columns label and definition, but has "
            f"{', '.join(table.columns)[:300] or 'none'}. Name them so in its first row."
        )
    labels, aliases, places = {}, {}, dict[str, str]()
    for place, row in table.rows:
        if not (name := as_code(as_text(row.get(label)))):
            raise M3HError(f"{path}, {place}: its {label} is blank. Name the label, or remove the row.")
        if (first := places.setdefault(fold(name), place)) != place:
            raise M3HError(f"{path} defines '{name}' twice, in {first} and {place}. Keep one.")
        labels[name] = "" if is_missing(row.get(definition)) else as_text(row[definition])
        code = as_code(as_text(row.get(columns["code"]))) if "code" in columns else ""
        if not is_missing(code) and fold(code) != fold(name):
            aliases[code] = None if code in aliases else name
    # A code that several labels share is a heading, and stands for none of them.
    aliases = {code: name for code, name in aliases.items() if name}
    return {"name": path.name.partition(".")[0], "labels": labels, "aliases": aliases}


def _refuse_twins(task: Task, path: Path) -> None:
    """Labels with one definition would always tie."""
    first: dict[str, str] = {}
    for label, definition in task.labels.items():
        letters = unicodedata.normalize("NFKC", definition).casefold()
        wording = "".join(own for own in letters if unicodedata.category(own)[0] not in "PZC")
        if wording and first.setdefault(wording, label) != label:
            raise M3HError(
                f"{path} gives '{first[wording]}' and '{label}' the same definition, so nothing tells them "
                "apart. Say how they differ, or keep only one."
            )
