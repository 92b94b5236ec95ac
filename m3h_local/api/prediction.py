"""Labels memes with a run, or with the starter examples."""

from pathlib import Path

from m3h_local.api.starter import run_and_task, starter_run
from m3h_local.classifier.labelling import Labeller
from m3h_local.classifier.run import Run
from m3h_local.data.exports import check_output_file, write_predictions
from m3h_local.data.sources import Data, Source, load
from m3h_local.devices import choose_hardware
from m3h_local.notices import log
from m3h_local.ranks import ALONE, join_launch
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
    finished_only: bool = False,
    launched: bool = False,
) -> list[Prediction]:
    """Return one prediction for every input row, in order, and write them to `out` if it is given.

    Give a `run`, or a built-in `task` to use its starter examples. A row that fails has status "error".
    With `finished_only`, rows that an earlier or running call has not finished are left out. With
    `launched`, every rank of a `deepspeed` launch calls this, and all but the first get an empty list.
    """
    run, task = run_and_task(run, task)
    settings = settings or load_settings()
    if out is not None:
        check_output_file(Path(out).expanduser(), data.data if isinstance(data, Source) else data)
    ranks = join_launch(choose_hardware(settings).device, training=False) if launched else ALONE
    loaded = load(data, task, settings, with_labels=False)
    run = run or starter_run(task, settings)
    labeller, memes = Labeller(run, run.settings_on(settings)), loaded.memes
    if finished_only:
        memes = labeller.finished(memes, loaded.vectors) if ranks.is_first else []
        ranks = ALONE if ranks.is_first else ranks
        log.warning(
            f"{len(memes):,} of {len(loaded.memes):,} rows are finished with these settings and this cache."
        )
    predictions = labeller.label(memes, loaded.vectors, ranks) if memes else []
    if out is not None and ranks.is_first:
        write_predictions(Path(out).expanduser(), predictions, list(task.labels))
    return predictions
