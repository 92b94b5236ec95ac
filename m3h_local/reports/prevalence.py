"""How common each label is, and how sure that figure is."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from itertools import product
from typing import TYPE_CHECKING, Literal

import numpy as np
from numpy.typing import NDArray

from m3h_local.metrics import Interval, Numbers, interval
from m3h_local.records import Indicators, Prediction
from m3h_local.tasks import Task

if TYPE_CHECKING:
    import pandas

Unit = Literal["post", "group"]
UNITS: tuple[Unit, ...] = ("post", "group")
ANY_LABEL = "any label"
FEWEST_LABELLED = 10
DRAWS = 4000
_Z = 1.959964


@dataclass(frozen=True)
class Share:
    # None for the whole collection.
    split: str | None
    unit: Unit
    with_unfamiliar: bool
    label: str
    # A group whose posts differ counts in part.
    count: float
    n: int
    share: float
    interval: Interval
    # The labelled posts behind the correction, which is None if they are too few.
    labelled: int
    corrected: float | None
    corrected_interval: Interval | None


@dataclass(frozen=True)
class Prevalence:
    """Fractions with 95% intervals. Failed rows are in no denominator."""

    n: int
    failed: int
    by: str | None
    shares: list[Share]
    # The same for having any label but `none`. Empty if every post has one and no sample says otherwise.
    any_label: list[Share] = field(default_factory=list)

    def to_pandas(self) -> "pandas.DataFrame":
        import pandas

        return pandas.DataFrame(map(asdict, self.shares))


@dataclass(frozen=True)
class _Posts:
    predicted: Indicators
    groups: NDArray[np.intp]
    is_labelled: Indicators
    truth: Indicators

    def where(self, kept: Indicators) -> "_Posts":
        return _Posts(self.predicted[kept], self.groups[kept], self.is_labelled[kept], self.truth[kept])


def prevalence(
    rows: Sequence[Prediction],
    task: Task,
    truth: Mapping[int, Sequence[str]],
    by: str | None = None,
    strata: Sequence[str] = (),
) -> Prevalence:
    """`truth` holds a person's labels for a random sample of the rows, by position."""
    posts = _Posts(
        _with_any(task, task.indicators(row.labels for row in rows)),
        np.unique([row.group for row in rows], return_inverse=True)[1],
        np.array([position in truth for position in range(len(rows))], dtype=bool),
        _with_any(task, task.indicators(truth.get(position, ()) for position in range(len(rows)))),
    )
    is_ok = np.array([row.status == "ok" for row in rows], dtype=bool)
    is_familiar = np.array([not row.unfamiliar for row in rows], dtype=bool)
    names, shares, any_label = np.array(strata, dtype=object), list[Share](), list[Share]()
    for split in (None, *sorted(Counter(strata))):
        within = is_ok if split is None else is_ok & (names == split)
        for with_unfamiliar, unit in product((True, False), UNITS):
            if (kept := within & (is_familiar | with_unfamiliar)).any():
                *by_label, overall = _shares(posts.where(kept), task, split, unit, with_unfamiliar)
                shares, any_label = shares + by_label, [*any_label, overall]
    can_be_none = task.multi_label or task.none_label or not posts.truth[posts.is_labelled, -1].all()
    return Prevalence(int(is_ok.sum()), int((~is_ok).sum()), by, shares, any_label if can_be_none else [])


def _with_any(task: Task, indicators: Indicators) -> Indicators:
    is_real = [label != task.none_label for label in task.labels]
    return np.column_stack([indicators, indicators[:, is_real].any(axis=1)])


def wilson(share: float, n: float) -> Interval:
    middle = (share + _Z**2 / (2 * n)) / (1 + _Z**2 / n)
    reach = _Z * (share * (1 - share) / n + (_Z / (2 * n)) ** 2) ** 0.5 / (1 + _Z**2 / n)
    return max(0.0, min(share, middle - reach)), min(1.0, max(share, middle + reach))


def _shares(
    posts: _Posts, task: Task, split: str | None, unit: Unit, with_unfamiliar: bool
) -> Iterator[Share]:
    weights = np.ones(len(posts.groups)) if unit == "post" else 1 / np.bincount(posts.groups)[posts.groups]
    n, labelled, size = round(weights.sum()), int(posts.is_labelled.sum()), _size(weights, posts.groups)
    sample, sample_weights = posts.where(posts.is_labelled), weights[posts.is_labelled]
    for column, label in enumerate((*task.labels, ANY_LABEL)):
        count = round(float(weights @ posts.predicted[:, column]), 6)
        share = count / n
        corrected = (
            _corrected(share, size, sample, sample_weights, column)
            if labelled >= FEWEST_LABELLED
            else (None, None)
        )
        yield Share(
            split, unit, with_unfamiliar, label, count, n, share, wilson(share, size), labelled, *corrected
        )


def _size(weights: Numbers, groups: NDArray[np.intp]) -> float:
    """Kish's effective sample size over groups, since a repost is no new evidence."""
    return float(weights.sum() ** 2 / (np.bincount(groups, weights) ** 2).sum()) if len(weights) else 0.0


def _corrected(
    share: float, size: float, sample: _Posts, weights: Numbers, column: int
) -> tuple[float, Interval]:
    """The sample shows how often the label is true where it was given, and where it was not."""
    random = np.random.default_rng(0)

    def plausible(rate: float, n: float) -> Numbers:
        return random.beta(0.5 + rate * n, 0.5 + (1 - rate) * n, DRAWS)  # Jeffreys's prior.

    def rate_among(given: bool) -> tuple[float, Numbers]:
        kind = sample.predicted[:, column] == given
        rate = float(np.average(sample.truth[kind, column], weights=weights[kind]) if kind.any() else given)
        return rate, plausible(rate, _size(weights[kind], sample.groups[kind]))

    (right, rights), (missed, misses), shares = rate_among(True), rate_among(False), plausible(share, size)
    corrected = share * right + (1 - share) * missed
    low, high = interval(shares * rights + (1 - shares) * misses)
    return corrected, (min(low, corrected), max(high, corrected))
