"""Linear and logistic regression in which some variables are labels that only a sample of posts has."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, stdtr, stdtrit

from m3h_local.analysis.metrics import Interval, Numbers
from m3h_local.analysis.sampling import Sampling, kish_size
from m3h_local.errors import M3HError
from m3h_local.records import Indicators

NEWTON_STEPS, LARGEST_LOG_ODDS = 50, 25
# An interval needs so many clusters, and a sample that is worth so many posts for its coefficient.
FEWEST_CLUSTERS, FEWEST_SAMPLED = 30, 10
# The least part of a coefficient's information that the sample must stand for.
LEAST_REPRESENTED = 0.4


@dataclass(frozen=True)
class Case:
    """Every post's variables, were its labels one certain combination."""

    design: Numbers
    outcome: Numbers
    probabilities: Numbers
    # Where that combination is the one that a person gave.
    is_true: Indicators


@dataclass(frozen=True)
class Estimate:
    value: float
    # None where the sample or the clusters are too few.
    interval: Interval | None
    p: float | None


def design_based_regression(cases: Sequence[Case], sampling: Sampling, *, logistic: bool) -> list[Estimate]:
    """Design-based supervised learning (Egami et al., 2023), with errors by cluster.

    A post counts in each case by its probability. A labelled post adds the truth less that, over its chance
    of being labelled, which makes the estimating equations unbiased whatever the probabilities are.
    """
    inverse = sampling.inverse_chances
    weights = [own.probabilities + inverse * (own.is_true - own.probabilities) for own in cases]
    values = _solved(cases, weights, logistic)
    moments, slopes = zip(*(_residuals(own, values, logistic) for own in cases), strict=True)
    bread: Numbers = np.linalg.inv(_information(cases, weights, slopes)).astype(float)

    clusters = sampling.clusters
    terms = sum(
        own.design * (weight * moment)[:, None]
        for own, weight, moment in zip(cases, weights, moments, strict=True)
    )
    influences = np.column_stack([np.bincount(clusters, own) for own in np.transpose(terms)]) @ bread
    # A sampled post stands for many, so the fit leans towards it. One step of the jackknife allows for that.
    rows = np.flatnonzero(sampling.is_sampled)
    leaning, numbers = np.unique(clusters[rows], return_inverse=True)
    leverages = np.zeros((len(leaning), *bread.shape))
    for own, weight, slope in zip(cases, weights, slopes, strict=True):
        pulls = own.design[rows] @ bread * (weight * slope)[rows, None]
        np.add.at(leverages, numbers, pulls[:, :, None] * own.design[rows, None, :])
    influences[leaning] = np.linalg.solve(
        1.0001 * np.eye(len(values)) - leverages, influences[leaning, :, None]
    )[..., 0]
    squares = influences**2
    errors = np.sqrt(squares.sum(axis=0) * len(squares) / max(1, len(squares) - len(values)))
    # Satterthwaite's degrees of freedom, which are few if a few clusters make most of the variance.
    freedom = np.clip(
        2 * squares.sum(axis=0) ** 2 / (squares**2).sum(axis=0).clip(1e-300), 1, max(1, len(squares) - 1)
    )
    reaches, chances = (
        stdtrit(freedom, 0.975) * errors,
        2 * stdtr(freedom, -np.abs(values) / errors.clip(1e-300)),
    )
    is_supported = _is_supported(cases, sampling, bread) & (len(squares) >= FEWEST_CLUSTERS)
    return [
        Estimate(value, (value - reach, value + reach), p) if is_enough else Estimate(value, None, None)
        for value, reach, p, is_enough in zip(
            values.tolist(), reaches.tolist(), chances.tolist(), is_supported, strict=True
        )
    ]


def _solved(cases: Sequence[Case], weights: Sequence[Numbers], logistic: bool) -> Numbers:
    values = np.zeros(cases[0].design.shape[1])
    for _ in range(NEWTON_STEPS):
        moments, slopes = zip(*(_residuals(own, values, logistic) for own in cases), strict=True)
        gradient = sum(
            (weight * moment) @ own.design
            for own, weight, moment in zip(cases, weights, moments, strict=True)
        )
        information = _information(cases, weights, slopes)
        if np.linalg.eigvalsh(information).min() <= 0:
            break
        values = values + (step := np.linalg.solve(information, gradient))
        if logistic and max(np.abs(own.design @ step).max() for own in cases) > 1e-5:
            continue
        if not logistic or np.abs(cases[0].design @ values).mean() < LARGEST_LOG_ODDS:
            return values
    raise M3HError(
        "The regression has no solution: a label is too rare, or always or never goes with some variable. "
        "Label more posts, or drop or join the rare categories."
    )


def _residuals(case: Case, values: Numbers, logistic: bool) -> tuple[Numbers, Numbers]:
    """With how fast each falls as its linear predictor rises."""
    fitted = expit(case.design @ values) if logistic else case.design @ values
    return case.outcome - fitted, fitted * (1 - fitted) if logistic else np.ones(len(fitted))


def _information(cases: Sequence[Case], weights: Sequence[Numbers], slopes: Sequence[Numbers]) -> Numbers:
    parts = zip(cases, weights, slopes, strict=True)
    return np.asarray(sum((own.design.T * (weight * slope)) @ own.design for own, weight, slope in parts))


def _is_supported(cases: Sequence[Case], sampling: Sampling, bread: Numbers) -> Indicators:
    """Whether enough sampled posts bear on each coefficient. Those of a small category may be none."""
    is_labelled = sampling.is_sampled | sampling.is_known
    sampled = is_labelled if is_labelled.all() else sampling.is_sampled
    own = sum((case.design[sampled] @ bread) ** 2 * case.is_true[sampled, None] for case in cases)
    everyone = sum(case.probabilities @ (case.design @ bread) ** 2 for case in cases) / len(sampled)
    sizes = np.array([kish_size(column, sampling.clusters[sampled]) for column in np.transpose(own)])
    return np.asarray((sizes >= FEWEST_SAMPLED) & (np.mean(own, axis=0) >= LEAST_REPRESENTED * everyone))
