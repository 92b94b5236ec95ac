"""Which posts a person has labelled, and what those say of every other post's label."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

from m3h_local.analysis.metrics import Numbers
from m3h_local.records import Indicators

FOLDS, NEWTON_STEPS = 10, 50
# The ridge penalties of the intercept, which only keeps it finite, and of a feature with a deviation of 1.
INTERCEPT_PENALTY, PENALTY = 0.02, 1.0
LEAST_SCORE, MOST_DEVIATIONS = 1e-3, 4
Selection = NDArray[np.intp] | Indicators


@dataclass(frozen=True)
class Sampling:
    """An entry for each post."""

    # Numbered from 0. The posts of a cluster, such as a meme's reposts, are not independent.
    clusters: NDArray[np.intp]
    # It was drawn at random from the posts that are not known.
    is_sampled: Indicators
    # Its label is known for another reason: the run was trained on it.
    is_known: Indicators

    def take(self, rows: Selection) -> "Sampling":
        clusters = np.unique(self.clusters[rows], return_inverse=True)[1]
        return Sampling(clusters, self.is_sampled[rows], self.is_known[rows])

    @property
    def inverse_chances(self) -> Numbers:
        """One over each labelled post's chance of being labelled, and 0 for the others."""
        return np.asarray(
            self.is_known + self.is_sampled * (~self.is_known).sum() / max(1, self.is_sampled.sum())
        )


def kish_size(weights: Numbers, clusters: NDArray[np.intp]) -> float:
    """Kish's effective sample size over clusters, since a repost is no new evidence."""
    return float(weights.sum() ** 2 / (np.bincount(clusters, weights) ** 2).sum()) if len(weights) else 0.0


def cross_fitted(
    scores: Numbers,
    truth: Indicators,
    sampling: Sampling,
    outcome: Numbers | None = None,
    others: Numbers | None = None,
) -> Numbers:
    """Each post's probability of a label, by a logistic regression on the sample without that post's fold.

    It reads the classifier's score and, for a regression, that model's `outcome` and `others` variables. So a
    useless score gets a slope of about 0, and costs nothing.
    """
    first = [logit(scores.clip(LEAST_SCORE, 1 - LEAST_SCORE)), *([] if outcome is None else [outcome])]
    features = np.column_stack([np.ones(len(scores)), *first, *([] if others is None else [others])])
    features[:, 1:] -= features[:, 1:].mean(axis=0)
    features[:, 1:] /= features[:, 1:].std(axis=0).clip(1e-6)
    features.clip(-MOST_DEVIATIONS, MOST_DEVIATIONS, out=features)
    # Many variables together may fit as much noise as one.
    more = features.shape[1] - 1 - len(first)
    penalties = np.array([INTERCEPT_PENALTY, *[PENALTY] * len(first), *[2 * PENALTY * more] * more])

    folds, sampled = sampling.clusters % FOLDS, sampling.is_sampled
    seen, is_learnt = features[sampled], folds[sampled] != np.arange(FOLDS)[:, None]
    slopes = np.zeros((FOLDS, len(penalties)))
    for _ in range(NEWTON_STEPS):
        fitted = expit(slopes @ seen.T)
        gradients = (is_learnt * (truth[sampled] - fitted)) @ seen - penalties * slopes
        curvatures = (seen.T * (is_learnt * fitted * (1 - fitted))[:, None]) @ seen + np.diag(penalties)
        slopes += (steps := np.linalg.solve(curvatures, gradients[..., None])[..., 0]).clip(-2, 2)
        if np.abs(steps).max() < 1e-5:
            break
    return np.asarray(expit(np.einsum("ij,ij->i", features, slopes[folds])))
