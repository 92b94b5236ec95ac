"""Fits the linear head to the labels so far, and measures what more of them would bring."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from m3h_local.analysis.metrics import Numbers, f1_scores
from m3h_local.classifier.calibration import Decision
from m3h_local.classifier.definitions.head import DefinitionsHead
from m3h_local.classifier.ridge.fitting import fit_head
from m3h_local.classifier.ridge.head import KernelRidgeHead
from m3h_local.classifier.ridge.prior import with_prior
from m3h_local.data.groups import assign_groups
from m3h_local.data.splits import deal_folds
from m3h_local.records import Indicators
from m3h_local.settings import Settings
from m3h_local.stages.features.blocks import Features
from m3h_local.tasks import Task

FEWEST_ROWS = 5
CURVE_SHARES, FOLDS = (0, 0.25, 0.5, 1), 5


@dataclass(frozen=True)
class Fit:
    head: KernelRidgeHead | DefinitionsHead
    decision: Decision
    # For each row that it was given, logits from a head that had not learnt that row.
    held_out: Numbers

    def judge(self, logits: Numbers) -> tuple[Numbers, Indicators]:
        return (scores := self.decision.squash(logits)), self.decision.choose(scores)

    def logits(self, features: Features) -> Numbers:
        return self.head.logits(features).astype(np.float64)


def fit(features: Features, outputs: Task, prior: DefinitionsHead, settings: Settings) -> Fit:
    """With too few rows, or only one label among them, the definitions stand alone."""
    truth, multi_label = outputs.indicators(meme.labels for meme in features.memes), outputs.multi_label
    plain = Decision(weights={}, thresholds=[0.5] * len(outputs.labels) if multi_label else None)
    if len(truth) < FEWEST_ROWS or len(np.unique(truth, axis=0)) < 2:
        return Fit(
            prior, plain, prior.logits(features).astype(np.float64) if len(truth) else np.zeros(truth.shape)
        )
    groups = [meme.group for meme in assign_groups(features.memes)]
    head, logits = fit_head(
        features, truth, groups, settings.training.linear_penalty, multi_label=multi_label
    )
    head, logits = with_prior(head, logits, prior, features, truth)
    assert head.prior
    decision = plain.tuned(held_out := logits.astype(np.float64), truth, balanced=settings.training.balanced)
    return Fit(head, decision.held_near(head.prior.bias.astype(np.float64), truth), held_out)


def learning_curve(
    features: Features, own_rows: int, outputs: Task, prior: DefinitionsHead, settings: Settings
) -> Iterator[dict[int, float] | None]:
    """Macro-F1 on the first `own_rows` by how many were learnt, after a None for each fit that it takes.

    The other rows are always learnt. Every point scores the same memes in the same folds, so the slope is
    fair even where the memes were picked for being hard.
    """
    memes = assign_groups(features.memes[:own_rows])
    truth = outputs.indicators(meme.labels for meme in memes)
    folds = np.array(deal_folds(memes, min(FOLDS, len({meme.group for meme in memes})), 0))
    is_label = np.array([not outputs.multi_label or own != outputs.catch_all for own in outputs.labels])
    scored, order = is_label, np.random.default_rng(0).permutation(own_rows)
    curve = {}
    for share in CURVE_SHARES if truth[:, scored].any() else ():
        predicted = np.zeros_like(truth)
        for fold in np.unique(folds):
            others, held = order[folds[order] != fold], np.flatnonzero(folds == fold)
            learnt = [*others[: round(share * len(others))], *range(own_rows, len(features.memes))]
            fitted = fit(features.take(learnt), outputs, prior, settings)
            predicted[held] = fitted.judge(fitted.logits(features.take(held)))[1]
            yield None
        curve[round(share * own_rows * (1 - 1 / FOLDS))] = f1_scores(
            truth[:, scored], predicted[:, scored]
        ).macro_f1
    yield curve
