"""Turns the heads' logits into probabilities and labels. Weights and thresholds come from validation."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict
from scipy.optimize import minimize
from scipy.special import expit, log_expit, log_softmax, logit, softmax
from sklearn.linear_model import LogisticRegression

from m3h_local.metrics import f1_scores
from m3h_local.records import Floats, Indicators

Logits = Mapping[str, Floats]
Probabilities = NDArray[np.float64]
THRESHOLD_GRID = np.arange(1, 96) / 100


class Decision(BaseModel):
    model_config = ConfigDict(frozen=True)

    # Each head's logits are multiplied by its weight and summed, so the weights also set the temperature.
    weights: dict[str, float]
    # One for each label when a meme can have several; None when it has exactly one.
    thresholds: list[float] | None

    @classmethod
    def fit(cls, logits: Logits, truth: Indicators, multi_label: bool) -> "Decision":
        weights = _likeliest_weights(logits, truth, multi_label)
        if not multi_label:
            return cls(weights=weights, thresholds=None)
        probabilities = cls(weights=weights, thresholds=[]).probabilities(logits)
        return cls(weights=weights, thresholds=list(map(best_threshold, probabilities.T, truth.T)))

    def blend(self, logits: Logits) -> Probabilities:
        return np.asarray(
            sum(weight * logits[head].astype(np.float64) for head, weight in self.weights.items())
        )

    def probabilities(self, logits: Logits) -> Probabilities:
        return self.squash(self.blend(logits))

    def squash(self, blended: Probabilities) -> Probabilities:
        return np.asarray(softmax(blended, axis=1) if self.thresholds is None else expit(blended))

    def choose(self, probabilities: Probabilities, thresholds: Probabilities | None = None) -> Indicators:
        """With several labels a meme, one that passes no threshold gets none."""
        if self.thresholds is None:
            return np.asarray(np.eye(probabilities.shape[1], dtype=bool)[probabilities.argmax(axis=1)])
        return probabilities > np.array(self.thresholds if thresholds is None else thresholds)

    def macro_f1(self, logits: Logits, truth: Indicators) -> float:
        return f1_scores(truth, self.choose(self.probabilities(logits))).macro_f1


def best_threshold(probabilities: Probabilities, truth: Indicators) -> float:
    """The middle of the thresholds with the best expected F1; one half for a label that validation lacks."""
    if not truth.any():
        return 0.5
    predicted, chances = probabilities[:, None] > THRESHOLD_GRID, _chances(probabilities, truth)
    scores = 2 * (chances[:, None] * predicted).sum(axis=0) / (predicted.sum(axis=0) + chances.sum())
    best = THRESHOLD_GRID[scores == scores.max()]
    return float(best[len(best) // 2])


def _chances(probabilities: Probabilities, truth: Indicators) -> Probabilities:
    """The label's rate in validation at each score. It is smooth, so a lucky row cannot set the threshold."""
    if truth.all():
        return np.ones(len(truth))
    log_odds = logit(probabilities.clip(1e-6, 1 - 1e-6))[:, None]
    return np.asarray(LogisticRegression(C=10).fit(log_odds, truth).predict_proba(log_odds)[:, 1])


def log_likelihood(blended: Probabilities, truth: Indicators, multi_label: bool) -> float:
    if multi_label:
        return float(log_expit(np.where(truth, blended, -blended)).sum())
    return float(log_softmax(blended, axis=1)[truth].sum())


def _likeliest_weights(logits: Logits, truth: Indicators, multi_label: bool) -> dict[str, float]:
    """Likelihood is smooth where F1 is not, so a few hundred rows settle the weights without overfitting."""
    stacked = np.stack(list(logits.values()), axis=-1).astype(np.float64)
    even = np.full(len(logits), 1 / len(logits))

    def cost(weights: Probabilities) -> float:
        # The pull towards even weights matters only for tiny validation sets.
        return float(((weights - even) ** 2).sum() - log_likelihood(stacked @ weights, truth, multi_label))

    best = minimize(cost, even, bounds=[(0.01, 10)] * len(even)).x
    return dict(zip(logits, map(float, best), strict=True))
