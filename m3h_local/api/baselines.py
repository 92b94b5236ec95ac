"""The simplest classifiers that a run should beat, fitted to its own training rows."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from sklearn.linear_model import LogisticRegression

from m3h_local.classifier.ridge.tfidf import Terms
from m3h_local.classifier.run.store import Run
from m3h_local.data.labels import label_counts
from m3h_local.notices import log
from m3h_local.records import Indicators, Meme
from m3h_local.stages.features.blocks import TEXT
from m3h_local.tasks import Task


def baseline_labels(run: Run, memes: Sequence[Meme], task: Task) -> dict[str, Indicators]:
    examples = _training_rows(run, memes, task)
    # Where nothing was learnt, the baseline is told the commonest label of the scored rows.
    known = run.labelled if run.manifest.data else memes
    counts = label_counts(known, task) if known else run.manifest.label_counts
    found = {"Majority class": task.indicators([[max(counts, key=counts.__getitem__)]] * len(memes))}
    if not (terms := Terms.fit(examples)).names:
        log.warning("The run holds no training text, so the table has no TF-IDF baseline.")
        return found
    training, scored, truth = terms.of(examples), terms.of(memes), task.indicators(m.labels for m in examples)
    model = LogisticRegression(C=4, class_weight="balanced", max_iter=1000)
    if task.multi_label:
        columns = [
            model.fit(training, own).predict(scored) if 0 < own.mean() < 1 else np.full(len(memes), own.all())
            for own in truth.T
        ]
        predicted = np.array(columns, dtype=bool).T
    else:
        predicted = task.indicators(
            [own] for own in model.fit(training, [m.labels[0] for m in examples]).predict(scored)
        )
    part = "" if run.training_data or not run.manifest.data else f", from {len(examples):,} of the run's rows"
    return found | {f"TF-IDF and logistic regression{part}": predicted}


def _training_rows(run: Run, scored: Sequence[Meme], task: Task) -> list[Meme]:
    """The background joins them where `none` is scored. Elsewhere it could only cost the baseline points."""
    rows, none = list(run.labelled or run.examples), (task.catch_all,) if task.catch_all else ()
    if run.training_data and any(meme.labels == none for meme in scored):
        rows += [replace(meme, labels=none) for meme in run.training_data.background]
    return list(map(TEXT.of, rows))
