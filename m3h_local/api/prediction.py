"""Labels memes with a run, or with the starter examples."""

from pathlib import Path

from m3h_local.api.reporting import sample_of, strata_of, write_report
from m3h_local.api.starter import run_and_task, starter_run
from m3h_local.classifier.labelling import Labeller
from m3h_local.classifier.run import Run
from m3h_local.data.exports import check_output_file, write_predictions
from m3h_local.data.sources import Data, Source, load
from m3h_local.devices import choose_hardware
from m3h_local.notices import log
from m3h_local.ranks import ALONE, join_launch
from m3h_local.records import Predictions
from m3h_local.reports.gallery import Collection
from m3h_local.reports.options import Report, checked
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
    report: str | Path | Report | None = None,
) -> Predictions:
    """Return one prediction for every input row, in order, and write them to `out` if it is given.

    Give a `run`, or a built-in `task` to use its starter examples. A row that fails has status "error".
    With `finished_only`, rows that an earlier or running call has not finished are left out. With
    `launched`, every rank of a `deepspeed` launch calls this, and all but the first get an empty list.
    `report` is an HTML page to write.
    """
    run, task = run_and_task(run, task)
    settings = settings or load_settings()
    if out is not None:
        check_output_file(Path(out).expanduser(), data.data if isinstance(data, Source) else data)
    page = None if report is None else checked(report, has_shares=True)
    ranks = join_launch(choose_hardware(settings).device, training=False) if launched else ALONE
    loaded = load(data, task, settings, with_labels=False, by=page.by if page else None)
    if page:  # A wrong column or sample fails before the long work.
        strata_of(loaded.memes, page.by, loaded.column)
        sample_of(page, loaded.memes, task, settings)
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
    if page and predictions:
        truth, strata = sample_of(page, memes, task, settings), strata_of(memes, page.by, loaded.column)
        write_report(page, Collection(task, predictions, memes, run.retriever.examples), truth, strata)
    return Predictions(predictions)
