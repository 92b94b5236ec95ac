"""What stands in for a run before the user has trained one."""

from pathlib import Path

from m3h_local.api.train import fit_run
from m3h_local.errors import M3HError
from m3h_local.notices import log
from m3h_local.run.store import Run, load_run
from m3h_local.settings import Settings
from m3h_local.tasks import Task, load_task, starter_table


def run_and_task(run: str | Path | Run | None, task: str | Path | Task | None) -> tuple[Run | None, Task]:
    """The run is None when the task's starter is wanted."""
    if run is None:
        if task is None:
            raise M3HError("There is nothing to classify with. Pass --run RUN, or --task T for its starter.")
        return None, load_task(task)
    run = run if isinstance(run, Run) else load_run(run)
    if task is not None and load_task(task).with_none().labels.keys() != run.task.with_none().labels.keys():
        raise M3HError(f"The run was trained for '{run.task.name}', with other labels. Drop --task.")
    return run, run.task


def starter_run(task: Task, settings: Settings) -> Run:
    table = starter_table(task)
    log.warning(
        "No run was given, so the starter examples are used. They are model-written and model-labelled, "
        "and far less accurate than a run trained on real memes."
    )
    # A first look should not wait for the encoder, unless the user asked for one.
    encoder = settings.encoder.model if "encoder.model" in settings.chosen else ""
    starter_settings = settings.updated({"classifier.head": "linear", "encoder.model": encoder, "redo": []})
    run = fit_run(table, None, task, starter_settings)
    assert run is not None
    return run
