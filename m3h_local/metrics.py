"""F1 scores from indicator matrices: a row for each meme and a column for each label."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from m3h_local.records import Indicators


@dataclass(frozen=True)
class F1Scores:
    macro_f1: float
    weighted_f1: float
    micro_f1: float


def f1_by_label(truth: Indicators, predicted: Indicators) -> NDArray[np.float64]:
    involved = truth.sum(axis=0) + predicted.sum(axis=0)
    return np.asarray(2 * (truth & predicted).sum(axis=0) / np.maximum(involved, 1))


def f1_scores(truth: Indicators, predicted: Indicators) -> F1Scores:
    """The macro average covers the labels that are true or predicted at least once."""
    by_label = f1_by_label(truth, predicted)
    return F1Scores(
        macro_f1=float(by_label[(truth | predicted).any(axis=0)].mean()),
        weighted_f1=float(np.average(by_label, weights=truth.sum(axis=0))),
        micro_f1=float(f1_by_label(truth.reshape(-1, 1), predicted.reshape(-1, 1))[0]),
    )
