"""Turns the heads' outputs into calibrated probabilities, and those into labels."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict
from scipy.special import expit, log_expit, log_softmax, logit, softmax

from m3h_local.analysis.metrics import f1_scores
from m3h_local.records import Floats, Indicators

Probabilities = NDArray[np.float64]
THRESHOLD_GRID = np.arange(1, 96) / 100
# The powers of a label's share by which its score may be divided.
POWERS = np.linspace(0, 1, 21)
Logits = Mapping[str, Floats]
# The logit of a label that training never saw, and less that of one it always saw.
NEVER = -20.0
# How firmly a blend trusts a head that calibrates itself: about as firmly as 50 validation rows would.
TRUST = 10.0
# A regression's estimates for a label shrink with its share. This power of the share undoes that.
RARITY_POWER = 0.5
# Against the definitions' own, tuned cutoffs have half the say at so many rows: of the label, and in all.
ROWS_FOR_A_THRESHOLD, ROWS_FOR_OFFSETS = 6, 50


class Decision(BaseModel):
    model_config = ConfigDict(frozen=True)

    # Each head's logits are multiplied by its weight and summed, so the weights also set the temperature.
    weights: dict[str, float]
    # One for each label when a meme can have several; None when it has exactly one.
    thresholds: list[float] | None
    # With exactly one, what is added to each label's log-score before the highest is chosen.
    offsets: list[float] | None = None

    @classmethod
    def fit(cls, logits: Logits, truth: Indicators, multi_label: bool, trusted: str = "") -> "Decision":
        """Without offsets. The weights stay near 1 for the `trusted` head, and near 0 for the others."""
        weights = _likeliest_weights(logits, truth, multi_label, trusted)
        plain = cls(weights=weights, thresholds=[] if multi_label else None)
        return plain.tuned(plain.blend(logits), truth, balanced=False)

    def tuned(self, blended: Probabilities, truth: Indicators, *, balanced: bool) -> "Decision":
        """The same weights, with thresholds or offsets that suit these rows."""
        probabilities = self.squash(blended)
        if self.thresholds is None:
            return self.model_copy(update={"offsets": best_offsets(probabilities) if balanced else None})
        return self.model_copy(update={"thresholds": list(map(best_threshold, probabilities.T, truth.T))})

    def held_near(self, neutral: Probabilities, truth: Indicators) -> "Decision":
        """With few rows, its cutoffs stay near those that take `neutral` off the blended logits."""
        counts = truth.sum(axis=0)
        if self.thresholds is not None:
            trust = counts / (counts + ROWS_FOR_A_THRESHOLD)
            cuts = trust * logit(np.clip(self.thresholds, 1e-6, 1 - 1e-6)) + (1 - trust) * neutral
            return self.model_copy(update={"thresholds": expit(cuts).tolist()})
        if self.offsets is None:
            return self
        trust = len(truth) / (len(truth) + ROWS_FOR_OFFSETS)
        return self.model_copy(
            update={"offsets": (trust * np.array(self.offsets) - (1 - trust) * neutral).tolist()}
        )

    def tempered(self, factor: float) -> "Decision":
        """The same choice of one label, from logits that are multiplied by `factor`."""
        weights = {head: factor * weight for head, weight in self.weights.items()}
        offsets = self.offsets and [factor * offset for offset in self.offsets]
        return self.model_copy(update={"weights": weights, "offsets": offsets})

    @property
    def cutoffs(self) -> Probabilities:
        return np.array(self.thresholds or self.offsets or 0.0)

    def blend(self, logits: Logits) -> Probabilities:
        return np.asarray(
            sum(weight * logits[head].astype(np.float64) for head, weight in self.weights.items())
        )

    def probabilities(self, logits: Logits) -> Probabilities:
        return self.squash(self.blend(logits))

    def squash(self, blended: Probabilities) -> Probabilities:
        return np.asarray(softmax(blended, axis=1) if self.thresholds is None else expit(blended))

    def choose(self, probabilities: Probabilities, cutoffs: Probabilities | None = None) -> Indicators:
        """With several labels a meme, one that passes no threshold gets none."""
        cutoffs = self.cutoffs if cutoffs is None else cutoffs
        if self.thresholds is not None:
            return probabilities > cutoffs
        best = (probabilities * np.exp(cutoffs)).argmax(axis=1)
        return np.asarray(np.eye(probabilities.shape[1], dtype=bool)[best])

    def macro_f1(self, logits: Logits, truth: Indicators) -> float:
        return f1_scores(truth, self.choose(self.probabilities(logits))).macro_f1


def log_likelihood(blended: Probabilities, truth: Indicators, multi_label: bool) -> float:
    if multi_label:
        return float(log_expit(np.where(truth, blended, -blended)).sum())
    return float(log_softmax(blended, axis=1)[truth].sum())


def logit_scaling(
    estimates: Floats, truth: Indicators, shares: Probabilities, multi_label: bool
) -> tuple[Floats, Floats]:
    """Each label's scale and bias, which make logits of a regression's estimates about the mean.

    One temperature is fitted for all labels, so that a label with three rows borrows from the others.
    """
    varies, labels = (shares > 0) & (shares < 1), len(shares)
    safe = np.where(varies, shares, 0.5)
    spread = safe * (1 - safe) if multi_label else safe
    usual = spread[varies].mean() if varies.any() else 1.0
    scales = varies / usual * (usual / spread) ** RARITY_POWER
    prior = np.select([varies, shares == 0], [logit(safe) if multi_label else np.log(safe), NEVER], -NEVER)
    scaled = estimates * scales

    def cost(values: Probabilities) -> tuple[float, Probabilities]:
        warmed = np.exp(values[0]) * scaled
        logits = warmed + prior + values[1:]
        errors = (expit(logits) if multi_label else softmax(logits, axis=1)) - truth
        slopes = np.array([(errors * warmed).sum(), *errors.sum(axis=0)]) + values
        return float(values @ values / 2 - log_likelihood(logits, truth, multi_label)), slopes

    from scipy.optimize import minimize

    best = minimize(cost, np.zeros(1 + labels), jac=True, bounds=[(-5, 5)] * (1 + labels)).x
    return (np.exp(best[0]) * scales).astype(np.float32), (prior + best[1:]).astype(np.float32)


def _likeliest_weights(
    logits: Logits, truth: Indicators, multi_label: bool, trusted: str
) -> dict[str, float]:
    """Likelihood is smooth where F1 is not, so a few hundred rows settle the weights without overfitting."""
    stacked = np.stack(list(logits.values()), axis=-1).astype(np.float64)
    usual, pull = np.full(len(logits), 1 / len(logits)), 1.0
    if trusted in logits:
        usual, pull = np.array([max(0.01, name == trusted) for name in logits], dtype=float), TRUST

    def cost(weights: Probabilities) -> float:
        return float(
            pull * ((weights - usual) ** 2).sum() - log_likelihood(stacked @ weights, truth, multi_label)
        )

    from scipy.optimize import minimize

    best = minimize(cost, usual, bounds=[(0.01, 10)] * len(usual)).x
    return dict(zip(logits, map(float, best), strict=True))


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
