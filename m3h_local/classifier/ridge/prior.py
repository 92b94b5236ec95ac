"""Makes the definitions the prior of a fitted linear head. Labels outweigh them as they grow."""

from dataclasses import replace

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit, softmax

from m3h_local.analysis.metrics import Numbers
from m3h_local.classifier.calibration import log_likelihood
from m3h_local.classifier.definitions.head import DefinitionsHead
from m3h_local.classifier.ridge.head import KernelRidgeHead, Prior
from m3h_local.records import Floats, Indicators
from m3h_local.stages.features.blocks import Features

# Before the rows have spoken, the definitions count in full, and the fitted head in half at this many rows.
HALF_WEIGHT_ROWS = 30
# How firmly the fitted head's weight, the definitions' and each bias are held at those defaults.
HEAD_PULL, PRIOR_PULL, BIAS_PULL, SHARED_BIAS_PULL = 5.0, 8.0, 2.0, 1.0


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
