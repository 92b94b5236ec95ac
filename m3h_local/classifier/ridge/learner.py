"""Fits one kernel ridge head to the views as given and one to the text alone, with definitions as prior."""

from dataclasses import replace

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit, softmax

from m3h_local.analysis.metrics import Numbers
from m3h_local.classifier.calibration import log_likelihood
from m3h_local.classifier.definitions.head import DefinitionsHead
from m3h_local.classifier.heads import Fitted
from m3h_local.classifier.retrieval import VOTES
from m3h_local.classifier.ridge.fitting import fit_head
from m3h_local.classifier.ridge.head import KernelRidgeHead, Prior
from m3h_local.classifier.training_set import TrainingSet
from m3h_local.files import digest
from m3h_local.records import Floats, Indicators
from m3h_local.settings import Settings
from m3h_local.stages.features.blocks import Features

# Before the rows have spoken, the definitions count in full, and the fitted head in half at this many rows.
HALF_WEIGHT_ROWS = 30
# How firmly the fitted head's weight, the definitions' and each bias are held at those defaults.
HEAD_PULL, PRIOR_PULL, BIAS_PULL, SHARED_BIAS_PULL = 5.0, 8.0, 2.0, 1.0
REMEMBERED_FITS = 2


class LinearLearner:
    """An experiment's seeds and folds often share their training rows, so it remembers its last fits."""

    def __init__(self, settings: Settings, prior: DefinitionsHead | None = None) -> None:
        self.prior, self.penalty = prior, settings.training.linear_penalty
        self.fixed_penalty = "training.linear_penalty" in settings.chosen
        self._recent: dict[str, tuple[KernelRidgeHead, Floats]] = {}

    def fit(self, rows: TrainingSet) -> Fitted[KernelRidgeHead]:
        """It leaves out one group at a time, so it needs no held-out rows and learns those too."""
        heads, logits, is_training = [], np.zeros(rows.truth.shape, np.float32), rows.split == "training"
        for chosen in filter(np.any, (rows.view != "text", rows.view == "text")):
            learnt = np.flatnonzero(chosen & (is_training | rows.is_held_out))
            # In an order that does not depend on the split.
            learnt = learnt[np.argsort(rows.group[learnt], kind="stable")]
            head, logits[learnt] = self._debiased(own := rows.where(learnt))
            if self.prior:
                head, logits[learnt] = with_prior(head, logits[learnt], self.prior, own.features, own.truth)
            if not rows.is_held_out:
                logits[chosen & ~is_training] = head.logits(rows.where(chosen & ~is_training).features)
            heads.append(head)
        bias = heads[0].prior.bias if heads[0].prior else None
        return Fitted(heads[0], next(iter(heads[1:]), None), logits[~is_training], logits[is_training], bias)

    def _debiased(self, rows: TrainingSet) -> tuple[KernelRidgeHead, Floats]:
        """Corrections to one label may not raise it for every meme that is written as they are.

        What they gain beyond the earlier rows of their label is due to their style, and comes off the bias.
        """
        head, logits = self._head(rows)
        if not rows.is_one_label_minority(rows.is_added):
            return head, logits
        earlier, added = rows.where(~rows.is_added), rows.where(rows.is_added)
        earlier_head, earlier_logits = self._head(earlier)
        # A label that only the corrections have can be learnt from nothing else.
        is_known = earlier.truth.any(axis=0)
        if not (
            alike := earlier.truth @ (added.truth.mean(axis=0) / earlier.truth.sum(axis=0).clip(1))
        ).any():
            return head, logits
        theirs = (logits[rows.is_added] - earlier_head.logits(added.features)).mean(axis=0)
        usual = np.average(logits[~rows.is_added] - earlier_logits, axis=0, weights=alike)
        excess = ((theirs - usual) * is_known).astype(np.float32)
        return head.lowered(excess), logits - excess * rows.is_added[:, None]

    def _head(self, rows: TrainingSet) -> tuple[KernelRidgeHead, Floats]:
        content = [[meme.id, meme.image_hash, meme.text, meme.sections] for meme in rows.memes]
        key = digest([content, rows.truth.tobytes(), rows.features.blocks[VOTES].tobytes()])
        fitted = self._recent.pop(key, None) or fit_head(
            rows.features,
            rows.truth,
            rows.group,
            self.penalty,
            multi_label=rows.labels.task.multi_label,
            fixed_penalty=self.fixed_penalty,
        )
        self._recent = dict([*self._recent.items(), (key, fitted)][-REMEMBERED_FITS:])
        return fitted


def with_prior(
    head: KernelRidgeHead,
    held_out: Floats,
    definitions: DefinitionsHead,
    features: Features,
    truth: Indicators,
) -> tuple[KernelRidgeHead, Floats]:
    """The head with its prior, and the same for `held_out`: each row's logits from a fit without it."""
    multi_label, labels = bool(definitions.multi_label), truth.shape[1]
    shares = truth.mean(axis=0)
    # The fitted head knows nothing of a label that no row has, or that every row has.
    is_learnt, safe = (shares > 0) & (shares < 1), shares.clip(1e-3, 1 - 1e-3)
    base_rates = logit(safe) if multi_label else np.log(safe)
    learnt = (held_out - base_rates) * is_learnt
    defined = Prior(definitions, 1.0, np.zeros(labels, np.float32)).logits(features)
    # One more bias moves all the labels against `none`, since a collection may be all on topic or hardly.
    is_none = np.isin(np.arange(labels), definitions.columns[len(definitions.cutoffs) :])
    shared = np.where(is_none, -1.0, multi_label)

    usual = np.array([len(truth) / (len(truth) + HALF_WEIGHT_ROWS), 1, 0, *np.zeros(labels)])
    pulls = np.array([HEAD_PULL, PRIOR_PULL, SHARED_BIAS_PULL, *np.full(labels, BIAS_PULL)])

    def joined(values: Numbers) -> Numbers:
        return np.asarray(values[0] * learnt + values[1] * defined + values[2] * shared + values[3:])

    def cost(values: Numbers) -> tuple[float, Numbers]:
        logits = joined(values)
        errors = (expit(logits) if multi_label else softmax(logits, axis=1)) - truth
        slopes = [*((errors * own).sum() for own in (learnt, defined, shared)), *errors.sum(axis=0)]
        pulled = pulls * (values - usual)
        return float(pulled @ (values - usual)) - log_likelihood(
            logits, truth, multi_label
        ), slopes + 2 * pulled

    best = minimize(cost, usual, jac=True, bounds=[(0, 3)] * 2 + [(None, None)] * (1 + labels)).x
    scales, own_bias, shared_bias = (best[0] * is_learnt).astype(np.float32), best[3:], best[2] * shared
    scaled = head.lowered(base_rates.astype(np.float32)).scaled(scales)
    lifted = scaled.lowered(-(own_bias + shared_bias).astype(np.float32))
    neutral = own_bias + shared_bias * multi_label
    prior = Prior(definitions, float(np.float32(best[1])), neutral.astype(np.float32))
    return replace(lifted, prior=prior), joined(best).astype(np.float32)
