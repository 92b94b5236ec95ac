"""Labels memes with a run, or from a task's definitions."""

from pathlib import Path

from m3h_local.api.labeller import Labeller
from m3h_local.classifier.run.store import Run
from m3h_local.data.exports import Predictions
from m3h_local.data.loaded import Data, Source
from m3h_local.reports.options import Report
from m3h_local.settings import Settings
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
    save_run: str | Path | None = None,
) -> Predictions:
    """Return one prediction for every input row, in order, and write them to `out` if it is given.

    Give a `run`, or a `task` to use its definitions. Those are adapted to `data`, and `save_run` is a folder
    in which to keep them as a run. A row that fails has status "error".
    With `finished_only`, rows that an earlier or running call has not finished are left out. With
    `launched`, every rank of a `deepspeed` launch calls this, and all but the first get an empty list.
    `report` is an HTML page to write.
    """
    with Labeller(run, task=task, settings=settings, keep_reasoner=False) as labeller:
        return labeller.predict(
            data, out=out, finished_only=finished_only, launched=launched, report=report, save_run=save_run
        )
