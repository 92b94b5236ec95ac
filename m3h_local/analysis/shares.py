"""Estimators of a share, and of the difference between two."""

from bisect import bisect_left
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from m3h_local.analysis.metrics import Interval, Numbers
from m3h_local.analysis.sampling import Sampling, kish_size
from m3h_local.records import Indicators

Z = 1.959964
# The groups of reposts that must have been sampled in a part, for its share to have an interval.
FEWEST_IN_PART = 5
# The whole sample's dispersion counts in a part as much as so many posts of its own.
POOLED_POSTS = 20
_SHIFTS, _BIN_WIDTH = np.sinh(np.linspace(-3.8, 3.8, 301)), 0.1


def wilson(share: float, n: float) -> Interval:
    """Wilson (1927)."""
    middle = (share + Z**2 / (2 * n)) / (1 + Z**2 / n)
    reach = Z * (share * (1 - share) / n + (Z / (2 * n)) ** 2) ** 0.5 / (1 + Z**2 / n)
    return max(0.0, min(share, middle - reach)), min(1.0, max(share, middle + reach))


def newcombe(one: float, its_interval: Interval, other: float, others_interval: Interval) -> Interval:
    """For `one - other`, by the square-and-add method of Newcombe (1998)."""
    below = np.hypot(one - its_interval[0], others_interval[1] - other)
    above = np.hypot(its_interval[1] - one, other - others_interval[0])
    return float(one - other - below), float(one - other + above)


def dispersion(probabilities: Numbers, truth: Indicators, pooled: float = 1) -> float:
    """The squared errors on some sampled posts, over those that the probabilities promise."""
    if not len(truth):
        return pooled
    promised = probabilities * (1 - probabilities)
    # With a rare label, one or two errors say little.
    prior = max(POOLED_POSTS * promised.mean(), 1)
    return float((((truth - probabilities) ** 2).sum() + prior * pooled) / (promised.sum() + prior))


@dataclass(frozen=True)
class CorrectedShare:
    estimate: float
    # The effective size of the sample, and of the posts that it was drawn from. Also the number of those.
    sampled: float
    unknown: float
    unknown_posts: int
    is_certain: bool
    # Under each of many hypotheses: the share, and the variances from the collection and from one label.
    hypotheses: Numbers
    collection_variances: Numbers
    label_variances: Numbers

    def interval(self, sampled: float) -> Interval:
        """As Wilson's does, it holds every share from which the estimate is within chance."""
        reach = Z * np.sqrt(self.collection_variances + self.label_variances / max(sampled, 1))
        highest = np.maximum.accumulate(self.hypotheses + reach)
        lowest = np.minimum.accumulate((self.hypotheses - reach)[::-1])[::-1]
        low, high = (float(np.interp(self.estimate, own, self.hypotheses)) for own in (highest, lowest))
        return round(min(low, self.estimate), 6), round(max(high, self.estimate), 6)

    def labels_for(self, width: float) -> int | None:
        """The size of a sample that would give an interval so wide. None if labelling all would not."""

        def is_enough(size: int) -> bool:
            low, high = self.interval(1 / (1 / size + 1 / self.unknown - 1 / self.unknown_posts))
            return high - low <= width

        size = bisect_left(range(1, self.unknown_posts + 1), True, key=is_enough) + 1
        return size if size <= self.unknown_posts else None


def prediction_powered_share(
    probabilities: Numbers, truth: Indicators, sampling: Sampling, weights: Numbers, pooled_dispersion: float
) -> CorrectedShare:
    """The mean probability, plus its mean error in the sample (Angelopoulos et al., 2023).

    A known post counts with its label. Each hypothesis shifts all the other posts' log-odds by one amount.
    """
    weights, is_known, is_sampled = weights / weights.sum(), sampling.is_known, sampling.is_sampled
    known, rest = float(weights @ (is_known & truth)), weights[~is_known]
    sampled = kish_size(weights[is_sampled], sampling.clusters[is_sampled])
    estimate = known + rest @ probabilities[~is_known]
    is_certain = bool((is_known | is_sampled).all())
    if is_certain or sampled >= FEWEST_IN_PART:
        errors = (truth - probabilities)[is_sampled]
        estimate += rest.sum() * np.average(errors, weights=weights[is_sampled]) if len(errors) else 0

    bins, numbers = np.unique(np.round(logit(probabilities[~is_known]) / _BIN_WIDTH), return_inverse=True)
    masses, shifted = np.bincount(numbers, rest), expit(bins * _BIN_WIDTH + _SHIFTS[:, None])
    hypotheses, moved = known + shifted @ masses, shifted - expit(bins * _BIN_WIDTH)
    fitted = expit(logit(probabilities[is_sampled]) + np.interp(estimate, hypotheses, _SHIFTS))
    spread = max(1, dispersion(fitted, truth[is_sampled], pooled_dispersion))
    within = (spread * shifted * (1 - shifted) + moved**2) @ masses
    size = kish_size(weights, sampling.clusters)
    label_variances = rest.sum() * within - (moved @ masses) ** 2
    # What the labels vary beyond that, they would vary by if every post were labelled.
    collection_variances = (hypotheses * (1 - hypotheses) - label_variances).clip(0) / size
    if not len(rest):
        hypotheses = expit(_SHIFTS)
        collection_variances = hypotheses * (1 - hypotheses) / size
    return CorrectedShare(
        float(np.clip(estimate, 0, 1)),
        sampled,
        kish_size(rest, sampling.clusters[~is_known]),
        len(rest),
        is_certain,
        hypotheses,
        collection_variances,
        label_variances.clip(0),
    )
