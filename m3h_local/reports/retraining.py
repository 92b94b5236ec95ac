"""The command that a report offers for training on its corrections."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

from m3h_local.classifier.run.continuation import advice_on_unkept, unkept_data
from m3h_local.classifier.run.store import Run
from m3h_local.data.loaded import Data, Source
from m3h_local.records import Prediction
from m3h_local.reports.paths import from_here
from m3h_local.settings import Settings
from m3h_local.tasks import Task, has_starter

CORRECTIONS, FIRST_RUN = "corrections.jsonl", "runs/corrected"


@dataclass(frozen=True)
class Origin:
    """What the predictions were made with. A path starts where m3h runs, and is None if none was given."""

    run: Run | None = None
    run_path: str | None = None
    task_path: str | None = None
    data_path: str | None = None
    models: Path | None = None
    post_text: Sequence[str] = ()

    @classmethod
    def of(cls, run: Run | None, run_given: object, task_given: object) -> "Origin":
        return cls(run, _path(run_given) or _path(run and run.folder), _path(task_given))

    def with_input(self, data: Data | Source, settings: Settings) -> "Origin":
        """Data that takes options to read cannot be named by its path alone."""
        is_plain = isinstance(data, Source) and data == Source(data.data)
        path = _path(data.data if isinstance(data, Source) and is_plain else data)
        return replace(
            self,
            data_path=path if settings.definitions.prior else None,
            models=settings.models,
            post_text=settings.post_text,
        )


def retraining(
    origin: Origin, task: Task, is_by_definitions: bool, rows: Sequence[Prediction]
) -> dict[str, str]:
    if origin.run or not is_by_definitions:
        flags, notes = _going_on(origin)
    else:
        name = task.name if has_starter(task) else origin.task_path
        flags = ["--task", name or "TASK", "--train", CORRECTIONS, "--head", "linear"]
        flags += ["--unlabelled", origin.data_path] if origin.data_path else []
        flags += ["--set", f"post_text={','.join(origin.post_text)}"] if origin.post_text else []
        if not any(row.reasoning_source for row in rows):
            flags += ["--reasoner", "none", *["--set", "answers.ask=auto"] * any(row.answers for row in rows)]
        notes = [
            "It needs memes of two labels at least.",
            *["Put your task file in place of TASK."] * (not name),
        ]
    flags += ["--models", from_here(origin.models)] if origin.models else []
    out = from_here(_unused(origin.run_path or FIRST_RUN))
    return {"command": shlex.join(["m3h", "train", *flags, "--out", out]), "note": " ".join([".", *notes])}


def _going_on(origin: Origin) -> tuple[list[str], list[str]]:
    notes = [] if origin.run_path else ["Put the run that made these predictions in place of RUN."]
    if origin.run and (missing := unkept_data(origin.run)):
        notes.append(advice_on_unkept(origin.run, missing))
    if origin.run and origin.run.bart_files:
        notes.append("Add --head linear to skip BART, which is slow to train.")
    return ["--from", origin.run_path or "RUN", "--add", CORRECTIONS], notes


def _unused(run: str) -> str:
    """`runs/mine` is followed by `runs/mine-2`, and that by `runs/mine-3`. No run is ever replaced."""
    folder = Path(run) if Path(run).name not in ("", "..") else Path(run).resolve()
    stem, number = re.fullmatch(r"(?s)(.*?)(?:-(\d{1,2}))?", str(folder)).groups("1")  # type: ignore[union-attr]
    names = (f"{stem}-{own}" if own > 1 else stem for own in count(int(number)))
    return next(name for name in names if not Path(name).expanduser().exists())


def _path(given: object) -> str | None:
    return from_here(given) if isinstance(given, str | Path) else None
