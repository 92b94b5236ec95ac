"""Compares the linear head with logistic regression on TF-IDF, on the text of a validation table.

    python -m benchmarks.tfidf_baseline --task depression --train train.json --validation val.json

Each fold of the validation table is labelled with thresholds that were tuned on the other folds.
"""

import argparse
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier

from m3h_local import Settings, load_settings
from m3h_local.analysis import metrics
from m3h_local.classifier.calibration import Decision
from m3h_local.classifier.ridge.tfidf import Terms
from m3h_local.data.task_files import load_task
from m3h_local.experiments.arms import NO_RETRIEVAL, Arm
from m3h_local.experiments.corpus import Corpus
from m3h_local.experiments.results import Measurement
from m3h_local.experiments.trials import Trial
from m3h_local.records import Indicators
from m3h_local.stages.features.blocks import TEXT
from m3h_local.tasks import Task

FOLDS, SEEDS = 5, (0, 1, 2)


def baseline_labels(corpus: Corpus, task: Task, settings: Settings) -> list[Indicators]:
    """For each seed's folds."""
    truth, training = task.indicators(meme.labels for meme in corpus.memes), corpus.splits["training"]
    counts = Terms.fit([corpus.memes[row] for row in training]).of(corpus.memes)
    model = OneVsRestClassifier(LogisticRegression(C=4, max_iter=1000))
    logits = model.fit(counts[training], truth[training]).decision_function(counts)
    predicted = np.zeros((len(SEEDS), *truth.shape), dtype=bool)
    for own, seed in zip(predicted, SEEDS, strict=True):
        for part in corpus.partitions(FOLDS, settings.updated({"seed": seed})):
            tuned = Decision.fit({"tfidf": logits[part.validation]}, truth[part.validation], task.multi_label)
            own[part.scored] = tuned.choose(tuned.probabilities({"tfidf": logits[part.scored]}))
    return list(predicted[:, corpus.scored])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for flag in ("--task", "--train", "--validation"):
        parser.add_argument(flag, required=True)
    parser.add_argument("--config", type=Path)
    arguments = parser.parse_args()
    task = load_task(arguments.task)
    settings = load_settings(
        "cpu", arguments.config, {"reasoner.engine": "none", "classifier.head": "linear"}
    )
    corpus = Corpus.read({"training": arguments.train, "validation": arguments.validation}, task, settings)
    scored = [corpus.memes[row] for row in corpus.scored]
    truth, groups = task.indicators(meme.labels for meme in scored), [meme.group for meme in scored]

    trial = Trial(Arm("linear", TEXT, NO_RETRIEVAL), corpus, task, settings)
    ours = Measurement.of(truth, [trial.predicted(seed, FOLDS) for seed in SEEDS], groups)
    baseline = Measurement.of(truth, baseline_labels(corpus, task, settings), groups)
    gain = ours.minus(baseline, "TF-IDF")
    print(f"Macro-F1 on {len(scored):,} rows, with 95% intervals")
    for name, value, (low, high) in (
        ("TF-IDF", baseline.by_seed[:, 0].mean(), metrics.interval(baseline.draws)),
        ("Linear head", ours.by_seed[:, 0].mean(), metrics.interval(ours.draws)),
        ("Difference", gain.macro_f1, gain.interval),
    ):
        print(f"{name}: {100 * value:.1f} ({100 * low:.1f} to {100 * high:.1f})")


if __name__ == "__main__":
    main()
