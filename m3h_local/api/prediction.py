"""Labels memes with a run, or with the starter examples."""

from pathlib import Path

from m3h_local.api.starter import run_and_task, starter_run
from m3h_local.classifier.labelling import Labeller
from m3h_local.classifier.run import Run
from m3h_local.data.exports import check_output_file, write_predictions
from m3h_local.data.sources import Data, Source, load
from m3h_local.records import Prediction
from m3h_local.settings import Settings, load_settings
from m3h_local.tasks import Task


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
    run, task = run_and_task(run, task)
    settings = settings or load_settings()
    if out is not None:
        check_output_file(Path(out).expanduser(), data.data if isinstance(data, Source) else data)
    loaded = load(data, task, settings, with_labels=False)
    run = run or starter_run(task, settings)
    predictions = Labeller(run, run.settings_on(settings)).label(loaded.memes, loaded.vectors)
    if out is not None:
        write_predictions(Path(out).expanduser(), predictions, list(task.labels))
    return predictions
