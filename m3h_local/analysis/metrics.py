"""Scores from indicator matrices: a row for each meme and a column for each label."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from m3h_local.records import Indicators

Numbers = NDArray[np.float64]
Interval = tuple[float, float]
AVERAGES = ("macro_f1", "weighted_f1", "micro_f1")
RESAMPLES = 2000
CALIBRATION_BINS = 10


@dataclass(frozen=True)
class F1Scores:
    macro_f1: float
    weighted_f1: float
    micro_f1: float


def f1_by_label(truth: Indicators, predicted: Indicators) -> Numbers:
    return _f1(_tallies(truth, predicted).sum(axis=0))


def precision_by_label(truth: Indicators, predicted: Indicators) -> Numbers:
    return np.asarray((truth & predicted).sum(axis=0) / np.maximum(predicted.sum(axis=0), 1))


def recall_by_label(truth: Indicators, predicted: Indicators) -> Numbers:
    return precision_by_label(predicted, truth)


def f1_scores(truth: Indicators, predicted: Indicators) -> F1Scores:
    """The macro average covers the labels that are true at least once, as `LabelSpace.averaged` says."""
    return F1Scores(*map(float, _averages(_tallies(truth, predicted).sum(axis=0))))


def resampled_f1(truth: Indicators, predicted: Indicators, groups: Sequence[str]) -> Numbers:
    """The three averages on each bootstrap sample of whole groups, since reposts are not independent.

    The same groups give the same samples, so the results of two systems can be subtracted.
    """
    return np.array(list(map(_averages, _resampled_totals(truth, predicted, groups))))


def resampled_f1_by_label(truth: Indicators, predicted: Indicators, groups: Sequence[str]) -> Numbers:
    return np.array(list(map(_f1, _resampled_totals(truth, predicted, groups))))


def _resampled_totals(
    truth: Indicators, predicted: Indicators, groups: Sequence[str]
) -> Iterator[NDArray[np.floating]]:
    names, numbers = np.unique(groups, return_inverse=True)
    tallies = np.zeros((len(names), 3, truth.shape[1]))
    np.add.at(tallies, numbers, _tallies(truth, predicted))
    random = np.random.default_rng(0)
    copies = (
        np.bincount(random.integers(len(names), size=len(names)), minlength=len(names))
        for _ in range(RESAMPLES)
    )
    return (np.tensordot(drawn, tallies, axes=1) for drawn in copies)


def interval(draws: Numbers) -> Interval:
    """The middle 95%."""
    low, high = np.quantile(draws, [0.025, 0.975])
    return float(low), float(high)


def known_mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return float(np.mean(known)) if known else None


def confusion(truth: Indicators, predicted: Indicators) -> NDArray[np.int64]:
    """How many memes have the row's label and were given the column's."""
    return truth.T.astype(np.int64) @ predicted.astype(np.int64)


def calibration_error(truth: Indicators, probabilities: Numbers, *, multi_label: bool) -> float:
    """Expected calibration error: of the likeliest label, or with several a meme, the mean over labels."""
    if multi_label:
        return float(np.mean(list(map(_binned_gap, truth.T, probabilities.T))))
    return _binned_gap(*likeliest(truth, probabilities))


def likeliest(truth: Indicators, probabilities: Numbers) -> tuple[Indicators, Numbers]:
    """Whether each meme's likeliest label is right, and its probability."""
    return truth[np.arange(len(truth)), probabilities.argmax(axis=1)], probabilities.max(axis=1)


def calibration_bins(probabilities: Numbers) -> NDArray[np.intp]:
    return np.searchsorted(np.linspace(0, 1, CALIBRATION_BINS + 1)[1:-1], probabilities)


def _binned_gap(happened: Indicators, probabilities: Numbers) -> float:
    bins = calibration_bins(probabilities)
    return float(np.abs(np.bincount(bins, weights=happened - probabilities)).sum() / len(happened))


def _tallies(truth: Indicators, predicted: Indicators) -> Indicators:
    """For each meme and label: whether it is a hit, true, and predicted."""
    return np.stack([truth & predicted, truth, predicted], axis=1)


def _f1(totals: NDArray[np.floating]) -> Numbers:
    hits, true, predicted = totals
    return np.asarray(2 * hits / np.maximum(true + predicted, 1))


def _averages(totals: NDArray[np.floating]) -> Numbers:
    by_label, true = _f1(totals), totals[1]
    macro = by_label.sum() / max(1, (true > 0).sum())
    return np.array([macro, by_label @ true / max(1, true.sum()), _f1(totals.sum(axis=1))])
