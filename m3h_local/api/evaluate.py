"""Scores a run on labelled memes."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from itertools import compress
from pathlib import Path
from typing import Literal

import numpy as np
import pandas

from m3h_local.analysis import metrics
from m3h_local.api.baselines import baseline_labels
from m3h_local.api.basis import run_and_task
from m3h_local.api.prediction.predictor import Predictor
from m3h_local.classifier.run.store import Run
from m3h_local.classifier.run.training_data import SeenRows
from m3h_local.data.labelled import scorable_memes
from m3h_local.data.labels import LeftOut
from m3h_local.data.loaded import Data, Source
from m3h_local.data.sources import load
from m3h_local.errors import M3HError
from m3h_local.label_space import LabelSpace, describe_average
from m3h_local.notices import log
from m3h_local.records import Meme, Prediction, Sections
from m3h_local.reports.gallery import Collection
from m3h_local.reports.options import Report, checked
from m3h_local.reports.score_table import checked_table, write_score_table
from m3h_local.settings import Settings, load_settings
from m3h_local.stages.cache.tally import tallied
from m3h_local.tasks import Task


@dataclass(frozen=True)
class LabelScore:
    f1: float
    precision: float
    recall: float
    support: int


@dataclass(frozen=True)
class Scores:
    """Fractions, over `n` rows."""

    n: int
    macro_f1: float
    weighted_f1: float
    micro_f1: float
    # For each of the three, its 95% bootstrap interval over groups.
    intervals: dict[str, metrics.Interval]
    per_label: dict[str, LabelScore]
    # True label, then predicted label, to a number of memes.
    confusion: dict[str, dict[str, int]]
    calibration_error: float
    # The labels that macro-F1 covers: those that some of these rows have.
    averaged_labels: list[str]

    def to_pandas(self) -> pandas.DataFrame:
        """A row for each label."""
        return pandas.DataFrame({"label": label, **asdict(own)} for label, own in self.per_label.items())


@dataclass(frozen=True)
class Evaluation(Scores):
    """The scores of every row that had a label of the task and did not fail."""

    # Those without the groups that the run was trained or tuned on; None if no row remains.
    unseen: Scores | None
    used_for_training: int
    used_for_tuning: int
    unfamiliar: int
    left_out: dict[str, int]
    # Id to cause.
    failed: dict[str, str]
    # As in the predictions.
    basis: Literal["labels", "definitions"]
    calibrated: bool


def evaluate(
    data: Data | Source,
    *,
    run: str | Path | Run | None = None,
    task: str | Path | Task | None = None,
    settings: Settings | None = None,
    report: str | Path | Report | None = None,
    table: str | Path | None = None,
) -> Evaluation:
    """Score a `run`, or a `task`'s definitions, on labelled `data`.

    `report` is a page to write. `table` is a file for the scores beside those of simple baselines.
    """
    run, task = run_and_task(run, task)
    settings = settings or load_settings()
    page = None if report is None else checked(report)
    table = None if table is None else checked_table(table, data.data if isinstance(data, Source) else data)
    loaded = load(data, task, settings)
    left_out = LeftOut()
    memes = scorable_memes(loaded, task, left_out)
    left_out.announce()
    with tallied():
        predictions, run = Predictor(run, task, settings).predict(memes)
    assert run
    is_ok = [row.status == "ok" for row in predictions]
    if not any(is_ok):
        cause = f"the first failed with: {predictions[0].error}" if predictions else "none has a task's label"
        raise M3HError(f"No row of {loaded.name} can be scored; {cause}. Check it with `m3h inspect`.")
    task = LabelSpace.of(task, (meme.labels for meme in memes)).scored
    memes = [replace(meme, labels=tuple(own for own in meme.labels if own in task.labels)) for meme in memes]
    collection = Collection(task, predictions, memes, run.examples)
    rows = list(compress(predictions, is_ok))
    memes = list(map(_as_read, compress(memes, is_ok), rows))

    trained, tuned = SeenRows.of(run.examples) | run.viewed, run.tuned_on
    for_training, for_tuning = (sum(map(known.holds, memes)) for known in (trained, tuned))
    if for_training or for_tuning:
        log.warning(
            f"Of these {len(rows):,} rows, {for_training:,} were used for training and {for_tuning:,} for "
            "tuning, so the scores run high. Report those of the unseen rows, or of a separate test set."
        )
    seen = {meme.group for meme in memes if trained.holds_repost_of(meme) or tuned.holds_repost_of(meme)}
    is_new = [meme.group not in seen for meme in memes]
    new_memes, new_rows = list(compress(memes, is_new)), list(compress(rows, is_new))
    result = Evaluation(
        **vars(score(memes, rows, task)),
        unseen=score(new_memes, new_rows, task) if new_rows else None,
        used_for_training=for_training,
        used_for_tuning=for_tuning,
        unfamiliar=sum(bool(row.unfamiliar) for row in rows),
        left_out=left_out.counts,
        failed={row.id: row.error for row in predictions if row.error},
        basis=rows[0].basis,
        calibrated=rows[0].calibrated,
    )
    if never := [
        name
        for name, own in result.per_label.items()
        if own.support and not any(name in row.labels for row in rows)
    ]:
        log.warning(
            f"The run never predicted {', '.join(never)}, though some of these memes have that label."
        )
    if table:
        truth, ours = (task.indicators(own.labels for own in each) for each in (memes, rows))
        head = (
            "definitions alone (not calibrated)"
            if collection.is_by_definitions
            else run.manifest.settings["classifier.head"]
        )
        systems = baseline_labels(run, memes, task) | {f"m3h, {head}": ours}
        note = f"Macro-F1 is {describe_average(result.averaged_labels, task.labels)}. {collection.notice}"
        write_score_table(table, task, truth, systems, [row.group for row in rows], note)
    if page:
        from m3h_local.reports.evaluation_page import write_evaluation_page

        write_evaluation_page(page, collection, result, run.manifest.bart)
    return result


def score(memes: Sequence[Meme], rows: Sequence[Prediction], task: Task) -> Scores:
    truth, predicted = task.indicators(m.labels for m in memes), task.indicators(row.labels for row in rows)
    probabilities = np.array([[row.scores.get(label, 0) for label in task.labels] for row in rows])
    draws = metrics.resampled_f1(truth, predicted, [row.group for row in rows])
    measures = (metrics.f1_by_label, metrics.precision_by_label, metrics.recall_by_label)
    columns = [*(measure(truth, predicted).tolist() for measure in measures), truth.sum(axis=0).tolist()]
    return Scores(
        n=len(rows),
        **asdict(metrics.f1_scores(truth, predicted)),
        intervals=dict(zip(metrics.AVERAGES, map(metrics.interval, draws.T), strict=True)),
        per_label=dict(zip(task.labels, map(LabelScore, *columns), strict=True)),
        confusion={
            label: dict(zip(task.labels, counts, strict=True))
            for label, counts in zip(task.labels, metrics.confusion(truth, predicted).tolist(), strict=True)
        },
        calibration_error=metrics.calibration_error(truth, probabilities, multi_label=task.multi_label),
        averaged_labels=LabelSpace(task).averaged(meme.labels for meme in memes),
    )


def _as_read(meme: Meme, row: Prediction) -> Meme:
    sections = Sections(row.cause_effect, row.figurative_understanding, row.mental_state)
    return replace(
        meme, ocr_text=row.ocr_text, post_text=row.post_text or "", sections=sections, group=row.group
    )
