"""The command that a report offers for training on its corrections."""

import shlex
from dataclasses import dataclass
from pathlib import Path

from m3h_local.tasks import BUILT_IN, Task, has_starter

CORRECTIONS, OUT = "corrections.jsonl", "runs/corrected"


@dataclass(frozen=True)
class Origin:
    """The run and the task as the user named them, if they were named by a path."""

    run: str | None = None
    task: str | None = None

    @classmethod
    def of(cls, run: object, task: object) -> "Origin":
        return cls(*(str(own) if isinstance(own, str | Path) else None for own in (run, task)))


def retraining(origin: Origin, task: Task, is_by_definitions: bool, has_reasoning: bool) -> dict[str, str]:
    name = task.name if task.name in BUILT_IN and has_starter(task) else origin.run or origin.task
    data, note = ["--train", CORRECTIONS], ". It needs memes of two labels at least."
    if origin.run and not is_by_definitions and (examples := Path(origin.run, "examples.jsonl")).is_file():
        data = ["--train", str(examples), "--add", CORRECTIONS]
        note = ". That table holds the run's captions. If it also learnt from pictures, give its own."
    elif not is_by_definitions:
        note = ". To keep what the run had learnt, give its table as --train, and the corrections as --add."
    if name is None:
        name, note = "task.toml", f"{note} Put your task file in place of task.toml."
    data += [] if has_reasoning else ["--reasoner", "none"]
    words = ["m3h", "train", "--task", name, *data, "--head", "linear", "--out", OUT, "--force"]
    return {"command": shlex.join(words), "note": note}
