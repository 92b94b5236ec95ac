"""What a command classifies with: a run, or a task's definitions."""

from pathlib import Path

from m3h_local.api.prediction.predictor import Predictor
from m3h_local.classifier.from_definitions import DefinitionsPredictor
from m3h_local.classifier.run.manifest import KIND
from m3h_local.classifier.run.store import Run, load_run
from m3h_local.data.task_files import load_task
from m3h_local.errors import M3HError
from m3h_local.runtime.storage.manifests import check_output_folder, stored_format
from m3h_local.settings import Settings
from m3h_local.tasks import Task


def run_and_task(run: str | Path | Run | None, task: str | Path | Task | None) -> tuple[Run | None, Task]:
    """The run is None when the task's definitions are to be used."""
    if run is None:
        if task is None:
            raise M3HError(
                "There is nothing to classify with. Pass --run RUN, or --task T for its definitions."
            )
        return None, load_task(task)
    run = run if isinstance(run, Run) else load_run(run)
    if task is not None and load_task(task).with_none().labels.keys() != run.task.with_none().labels.keys():
        raise M3HError(f"The run was trained for '{run.task.name}', with other labels. Drop --task.")
    return run, run.task


def predictor_for(
    run: Run | None, task: Task, settings: Settings, *, keep_reasoner: bool = False
) -> Predictor:
    if run is None:
        return DefinitionsPredictor(task, settings, keep_reasoner=keep_reasoner)
    return Predictor(run, settings, keep_reasoner=keep_reasoner)


def check_saved_run(folder: Path, run: Run | None, task: Task) -> None:
    """Adapted definitions may replace earlier ones of their task, and never a trained run."""
    if run is not None:
        raise M3HError("--save-run keeps definitions that were adapted. Drop it, or give --task alone.")
    check_output_folder(folder, KIND, replace=True, flag="--save-run")
    there = load_run(folder) if stored_format(folder) == KIND else None
    if there and not (there.definitions and there.task.name == task.name):
        kind = "another task's definitions" if there.definitions else "a trained run"
        raise M3HError(f"{folder} holds {kind}, which would be lost. Choose another --save-run.")
