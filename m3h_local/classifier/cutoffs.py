"""Where calibrated scores become labels. Both rules serve macro-F1, so that rare labels are given too."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import logit, softmax

from m3h_local.records import Indicators

Probabilities = NDArray[np.float64]
THRESHOLD_GRID = np.arange(1, 96) / 100
# The powers of a label's share by which its score may be divided.
POWERS = np.linspace(0, 1, 21)


def best_offsets(probabilities: Probabilities) -> list[float]:
    """What to add to each label's log-score before the highest is chosen, for the best expected macro-F1.

    The expectation is under the scores themselves, which is far steadier than counting a rare label's hits.
    """
    shares, log_scores = probabilities.mean(axis=0), np.log(probabilities + 1e-300)
    # A label that was never learnt has a score of next to nothing, and must not be lifted.
    rarity = np.where(shares > 1e-6, -np.log(shares / shares.max() + 1e-300), 0)

    def expected_f1(power: float) -> float:
        chosen = softmax(50 * (log_scores + power * rarity), axis=1)
        return float(((chosen * probabilities).mean(axis=0) / (chosen.mean(axis=0) + shares + 1e-9)).sum())

    # Among equals, the middle: it lies between the classes where they are wholly apart.
    merits = np.array(list(map(expected_f1, POWERS)))
    return list(map(float, np.median(POWERS[merits >= merits.max() - 1e-4]) * rarity))


def best_threshold(probabilities: Probabilities, truth: Indicators) -> float:
    """The middle of the thresholds with the best expected F1; one half for a label that the rows lack."""
    if not truth.any():
        return 0.5
    predicted, chances = probabilities[:, None] > THRESHOLD_GRID, _chances(probabilities, truth)
    scores = 2 * (chances[:, None] * predicted).sum(axis=0) / (predicted.sum(axis=0) + chances.sum())
    best = THRESHOLD_GRID[scores == scores.max()]
    if truth.all():
        return float(best[len(best) // 2])
    # Where scores say little, F1 is best if every meme passes. That is of no use to anyone.
    lowest, highest = np.quantile(probabilities, [1 - truth.mean() ** 0.5, 1 - truth.mean() / 2])
    return float(np.clip(best[len(best) // 2], lowest, highest))


def _chances(probabilities: Probabilities, truth: Indicators) -> Probabilities:
    """The label's rate at each score. It is smooth, so a lucky row cannot set the threshold."""
    if truth.all():
        return np.ones(len(truth))
    log_odds = logit(probabilities.clip(1e-6, 1 - 1e-6))[:, None]
    from sklearn.linear_model import LogisticRegression

    return np.asarray(LogisticRegression(C=10).fit(log_odds, truth).predict_proba(log_odds)[:, 1])
