"""Labels memes with a run, or with the starter examples."""

from pathlib import Path

from m3h_local.api.training import fit_run
from m3h_local.classifier.labelling import Labeller
from m3h_local.classifier.run import Run, load_run
from m3h_local.data.exports import check_output_file, write_predictions
from m3h_local.data.groups import assign_groups
from m3h_local.data.sources import Data, Source, load
from m3h_local.errors import M3HError
from m3h_local.notices import log
from m3h_local.ranks import Ranks
from m3h_local.records import Prediction
from m3h_local.settings import Settings, load_settings
from m3h_local.stages.pipeline import Pipeline
from m3h_local.storage import RESOURCES
from m3h_local.tasks import BUILT_IN, Task, load_task


def predict(
    data: Data | Source,
    *,
    run: str | Path | Run | None = None,
    task: str | Path | Task | None = None,
    out: str | Path | None = None,
    settings: Settings | None = None,
) -> list[Prediction]:
    """Return one prediction for every input row, in order, and write them to `out` if it is given.

    Give a `run`, or a built-in `task` to use its starter examples. A row that fails has status "error".
    """
    run = run if run is None or isinstance(run, Run) else load_run(run)
    task = _task_of(run, task)
    settings = settings or load_settings()
    if out is not None:
        check_output_file(Path(out).expanduser(), data.data if isinstance(data, Source) else data)
    loaded = load(data, task, settings, with_labels=False)
    run = run or starter_run(task, settings)
    settings = run.settings_on(settings)
    labeller = Labeller(run, settings)
    predictions = labeller.label(assign_groups(Pipeline(settings).complete(loaded.memes)), loaded.vectors)
    if out is not None:
        write_predictions(Path(out).expanduser(), predictions, list(task.labels))
    return predictions


def starter_table(task: Task) -> Path:
    if task.name not in BUILT_IN or task.labels.keys() != load_task(task.name).labels.keys():
        raise M3HError(
            f"Only {' and '.join(BUILT_IN)} have starter examples. For '{task.name}', label a few memes, "
            "run `m3h train --head linear` on them, and pass the result as --run."
        )
    return RESOURCES / "starter" / f"{task.name}.jsonl"


def starter_run(task: Task, settings: Settings) -> Run:
    table = starter_table(task)
    log.warning(
        "No run was given, so the starter examples are used. They are model-written and model-labelled, "
        "and far less accurate than a run trained on real memes."
    )
    starter_settings = settings.updated({"classifier.head": "linear", "redo": []})
    run = fit_run(table, None, task, starter_settings, Ranks())
    assert run is not None
    return run


def _task_of(run: Run | None, task: str | Path | Task | None) -> Task:
    if run is None:
        if task is None:
            raise M3HError("There is nothing to predict with. Pass --run RUN, or --task T for its starter.")
        return load_task(task)
    if task is not None and load_task(task).labels.keys() != run.task.labels.keys():
        raise M3HError(f"The run was trained for '{run.task.name}', with other labels. Drop --task.")
    return run.task
