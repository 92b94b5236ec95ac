"""Finds the task that a user names."""

import json
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from m3h_local.errors import M3HError, describe_invalid
from m3h_local.storage.files import read_toml
from m3h_local.tasks import BUILT_IN, Task, built_in_task


def load_task(task: str | Path | Task) -> Task:
    """Load `anxiety`, `depression`, a TOML file, or the task of the run in a folder."""
    if isinstance(task, Task):
        return task
    if task in BUILT_IN:
        return built_in_task(task)
    path = Path(task)
    with suppress(OSError, ValueError, KeyError, TypeError):
        return Task.model_validate(json.loads((path / "manifest.json").read_bytes())["task"])
    if not path.is_file():
        raise M3HError(f"There is no task '{task}'. Use {', '.join(BUILT_IN)} or the path of a TOML file.")
    try:
        return Task.model_validate(read_toml(path))
    except ValidationError as error:
        raise M3HError(
            f"{path} is not a valid task ({describe_invalid(error)}). "
            "It needs a name and a [labels] table of at least two names with descriptions."
        ) from None
