"""How common each label is, and how sure that figure is."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from itertools import product
from typing import TYPE_CHECKING, Literal

import numpy as np
from numpy.typing import NDArray

from m3h_local.analysis.metrics import Interval, Numbers, interval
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
    # The posts that count with the labels that the run was trained on. They are not among the `labelled`.
    known: int = 0
    # Among its posts, those with writing that could not be read.
    unread: int = 0


@dataclass(frozen=True)
class Prevalence:
    """Fractions with 95% intervals. Failed rows are in no denominator."""

    n: int
    failed: int
    by: str | None
    shares: list[Share]
    # The same for having any label but `none`. Empty if every post has one and no sample says otherwise.
    any_label: list[Share] = field(default_factory=list)
    # As in the predictions.
    basis: Literal["labels", "definitions"] = "labels"
    calibrated: bool = True
    # The posts with writing that could not be read, whether they were classified or failed.
    unread: int = 0

    def to_pandas(self) -> "pandas.DataFrame":
        import pandas

        return pandas.DataFrame(map(asdict, self.shares))


@dataclass(frozen=True)
class _Posts:
    predicted: Indicators
    groups: NDArray[np.intp]
    is_sampled: Indicators
    is_known: Indicators
    truth: Indicators
    is_unread: Indicators

    def where(self, kept: Indicators) -> "_Posts":
        return _Posts(*(own[kept] for own in vars(self).values()))


def prevalence(
    rows: Sequence[Prediction],
    task: Task,
    truth: Mapping[int, Sequence[str]],
    by: str | None = None,
    strata: Sequence[str] = (),
) -> Prevalence:
    """`truth` holds a person's labels for a random sample of the rows, by position."""
    known = {at: row.training_labels for at, row in enumerate(rows) if truth and row.training_labels}
    labels = known | dict(truth)  # A blind label is the less swayed of the two.
    posts = _Posts(
        _with_any(task, task.indicators(row.labels for row in rows)),
        np.unique([row.group for row in rows], return_inverse=True)[1],
        np.array([at in truth and at not in known for at in range(len(rows))], dtype=bool),
        np.array([at in known for at in range(len(rows))], dtype=bool),
        _with_any(task, task.indicators(labels.get(at, ()) for at in range(len(rows)))),
        np.array([row.unread_text for row in rows], dtype=bool),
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
    can_be_none = task.multi_label or task.catch_all or not posts.truth[list(labels), -1].all()
    basis: Literal["labels", "definitions"] = (
        "definitions" if any(row.basis == "definitions" for row in rows) else "labels"
    )
    return Prevalence(
        int(is_ok.sum()),
        int((~is_ok).sum()),
        by,
        shares,
        any_label if can_be_none else [],
        basis,
        basis == "labels",
        int(posts.is_unread.sum()),
    )


def _with_any(task: Task, indicators: Indicators) -> Indicators:
    is_real = [label != task.catch_all for label in task.labels]
    return np.column_stack([indicators, indicators[:, is_real].any(axis=1)])


def wilson(share: float, n: float) -> Interval:
    middle = (share + _Z**2 / (2 * n)) / (1 + _Z**2 / n)
    reach = _Z * (share * (1 - share) / n + (_Z / (2 * n)) ** 2) ** 0.5 / (1 + _Z**2 / n)
    return max(0.0, min(share, middle - reach)), min(1.0, max(share, middle + reach))


def _shares(
    posts: _Posts, task: Task, split: str | None, unit: Unit, with_unfamiliar: bool
) -> Iterator[Share]:
    weights = np.ones(len(posts.groups)) if unit == "post" else 1 / np.bincount(posts.groups)[posts.groups]
    n, size = round(weights.sum()), _size(weights, posts.groups)
    labelled, known = int(posts.is_sampled.sum()), int(posts.is_known.sum())
    can_correct = labelled >= FEWEST_LABELLED or (known > 0 and labelled + known == len(weights))
    for column, label in enumerate((*task.labels, ANY_LABEL)):
        count = round(float(weights @ posts.predicted[:, column]), 6)
        share = count / n
        corrected, bounds = _corrected(posts, weights, column) if can_correct else (None, None)
        yield Share(
            split,
            unit,
            with_unfamiliar,
            label,
            count,
            n,
            share,
            wilson(share, size),
            labelled,
            corrected,
            bounds,
            known,
            int(posts.is_unread.sum()),
        )


def _size(weights: Numbers, groups: NDArray[np.intp]) -> float:
    """Kish's effective sample size over groups, since a repost is no new evidence."""
    return float(weights.sum() ** 2 / (np.bincount(groups, weights) ** 2).sum()) if len(weights) else 0.0


def _corrected(posts: _Posts, weights: Numbers, column: int) -> tuple[float, Interval]:
    """The sample shows how often the label is true where it was given, and where it was not.

    The posts that the run was trained on were picked, and it knows their labels. So they count as they are,
    and the sample speaks only for the rest.
    """
    random = np.random.default_rng(0)
    is_given, is_true, is_known = posts.predicted[:, column], posts.truth[:, column], posts.is_known

    def rate(of: Indicators, among: Indicators, otherwise: float = 0) -> Numbers:
        """The estimate, followed by draws from its posterior under Jeffreys's prior."""
        found = float(np.average(of[among], weights=weights[among])) if among.any() else otherwise
        n = _size(weights[among], posts.groups[among])
        return np.append(found, random.beta(0.5 + found * n, 0.5 + (1 - found) * n, DRAWS))

    right, missed = rate(is_true, posts.is_sampled & is_given, 1), rate(is_true, posts.is_sampled & ~is_given)
    given = rate(is_given, ~is_known)
    shares = given * right + (1 - given) * missed
    if is_known.any():
        known = rate(is_known, np.ones_like(is_known))
        shares = known * rate(is_true, is_known) + (1 - known) * shares
    corrected, (low, high) = float(shares[0]), interval(shares[1:])
    return corrected, (min(low, corrected), max(high, corrected))
