"""Scores a run on labelled memes."""

from dataclasses import asdict, dataclass
from pathlib import Path

from m3h_local.api.starter import run_and_task, starter_run
from m3h_local.classifier.labelling import Labeller
from m3h_local.classifier.run import Run
from m3h_local.data.labels import LeftOut, resolve_labels
from m3h_local.data.sources import Data, Source, load
from m3h_local.errors import M3HError
from m3h_local.metrics import f1_by_label, f1_scores
from m3h_local.records import Prediction
from m3h_local.settings import Settings, load_settings
from m3h_local.tasks import Task


@dataclass(frozen=True)
class LabelScore:
    f1: float
    support: int


@dataclass(frozen=True)
class Evaluation:
    """Scores are fractions, over the `n` rows that had a label of the task and did not fail."""

    n: int
    macro_f1: float
    weighted_f1: float
    micro_f1: float
    per_label: dict[str, LabelScore]
    left_out: dict[str, int]
    # Id to cause.
    failed: dict[str, str]


def evaluate(
    data: Data | Source,
    *,
    run: str | Path | Run | None = None,
    task: str | Path | Task | None = None,
    settings: Settings | None = None,
) -> Evaluation:
    """Score a `run`, or a built-in `task`'s starter, on the labelled memes in `data`."""
    run, task = run_and_task(run, task)
    settings = settings or load_settings()
    loaded = load(data, task, settings)
    loaded.require_labels()
    left_out = LeftOut()
    memes = resolve_labels(loaded.memes, task, loaded.name, left_out)
    left_out.announce()
    run = run or starter_run(task, settings)
    predictions = Labeller(run, run.settings_on(settings)).label(memes, loaded.vectors)
    if not any(prediction.status == "ok" for prediction in predictions):
        cause = f"the first failed with: {predictions[0].error}" if predictions else "none has a task's label"
        raise M3HError(f"No row of {loaded.name} can be scored; {cause}. Check it with `m3h inspect`.")
    return score(predictions, [meme.labels for meme in memes], run.task, left_out.counts)


def score(
    predictions: list[Prediction], labels: list[tuple[str, ...]], task: Task, left_out: dict[str, int]
) -> Evaluation:
    pairs = [(own, row.labels) for own, row in zip(labels, predictions, strict=True) if row.status == "ok"]
    truth, predicted = (task.indicators(side) for side in zip(*pairs, strict=True))
    by_label = zip(task.labels, f1_by_label(truth, predicted), truth.sum(axis=0), strict=True)
    return Evaluation(
        n=len(pairs),
        **asdict(f1_scores(truth, predicted)),
        per_label={label: LabelScore(float(f1), int(support)) for label, f1, support in by_label},
        left_out=left_out,
        failed={row.id: row.error for row in predictions if row.error},
    )
