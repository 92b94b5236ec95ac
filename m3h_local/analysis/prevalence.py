"""How common each label is in a collection, in its parts and over time."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations, product
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from m3h_local.analysis.findings import Difference, Prevalence, Share, Unit
from m3h_local.analysis.metrics import Numbers, f1_scores
from m3h_local.analysis.sampling import Sampling, cross_fitted, kish_size
from m3h_local.analysis.shares import FEWEST_IN_PART, dispersion, newcombe, prediction_powered_share, wilson
from m3h_local.records import Indicators, Prediction
from m3h_local.tasks import Task

UNITS: tuple[Unit, ...] = ("post", "group")
ANY_LABEL = "any label"
FEWEST_LABELLED = 10
# With more parts than this, each is compared only with the largest.
MOST_PAIRED = 6
Key = TypeVar("Key", bound=Hashable)
Rows = NDArray[np.intp]


@dataclass(frozen=True)
class Posts:
    """Those that were classified, with a column for each label and a last one for having any."""

    task: Task
    # Where each stands among all the predictions.
    places: Rows
    scores: Numbers
    predicted: Indicators
    truth: Indicators
    sampling: Sampling
    is_familiar: Indicators
    is_unread: Indicators

    @classmethod
    def of(cls, everyone: Sequence[Prediction], task: Task, sample: Mapping[int, Sequence[str]]) -> "Posts":
        """`sample` holds a person's labels for a random sample of the predictions, by position."""
        places = [at for at, row in enumerate(everyone) if row.status == "ok"]
        rows, is_real = [everyone[at] for at in places], [label != task.catch_all for label in task.labels]
        is_known = np.array([bool(sample and row.training_labels) for row in rows], bool)
        is_sampled = np.isin(places, list(sample)) & ~is_known
        predicted, truth = (
            task.indicators(row.labels for row in rows),
            np.zeros((len(rows), len(is_real)), bool),
        )
        labelled = np.flatnonzero(is_known | is_sampled)
        # A blind label is the less swayed of the two.
        truth[labelled] = task.indicators(
            sample.get(places[at], rows[at].training_labels or ()) for at in labelled
        )
        scores = np.array([[row.scores.get(label, 0.0) for row in rows] for label in task.labels]).T
        of_any = scores[:, is_real].max(axis=1) if task.multi_label else scores[:, is_real].sum(axis=1)
        predicted, truth = (np.column_stack([own, own[:, is_real].any(axis=1)]) for own in (predicted, truth))
        return cls(
            task,
            np.array(places, np.intp),
            np.column_stack([scores, of_any]),
            predicted,
            truth,
            Sampling(numbered(row.group for row in rows), is_sampled, is_known),
            np.array([not row.unfamiliar for row in rows], bool),
            np.array([row.unread_text for row in rows], bool),
        )

    @property
    def labels(self) -> list[str]:
        return [*self.task.labels, ANY_LABEL]

    @cached_property
    def can_correct(self) -> bool:
        is_sampled, is_known = self.sampling.is_sampled, self.sampling.is_known
        return bool(is_sampled.sum() >= FEWEST_LABELLED or (is_known.any() and (is_sampled | is_known).all()))

    @cached_property
    def calibrated(self) -> list[tuple[Numbers, float]]:
        """For each label, the probabilities that the whole sample gives every post, and their dispersion."""
        columns, sampled = zip(self.scores.T, self.truth.T, strict=True), self.sampling.is_sampled
        chances = ((cross_fitted(scores, truth, self.sampling), truth) for scores, truth in columns)
        return [(own, dispersion(own[sampled], truth[sampled])) for own, truth in chances]


def numbered(names: Iterable[str]) -> Rows:
    """In alphabetical order, so that the order of the rows plays no part."""
    names = list(names)
    number_of = {name: number for number, name in enumerate(sorted(set(names)))}
    return np.fromiter(map(number_of.__getitem__, names), np.intp, len(names))


def prevalence(
    rows: Sequence[Prediction], posts: Posts, parts: Sequence[str] = (), width: float | None = None
) -> Prevalence:
    """`parts` names the part of each row."""
    shares, any_label = list[Share](), list[Share]()
    splits: dict[str | None, Rows] = {None: np.arange(len(posts.places))}
    splits |= _members(parts[at] for at in posts.places) if parts else {}
    for (split, members), with_unfamiliar, unit in product(splits.items(), (True, False), UNITS):
        if len(kept := members[posts.is_familiar[members] | with_unfamiliar]):
            *by_label, overall = _shares(posts, kept, split, unit, with_unfamiliar, width)
            shares, any_label = shares + by_label, [*any_label, overall]
    any_label = any_label if _can_be_none(posts) else []
    is_trained, sampled = all(row.basis == "labels" for row in rows), posts.sampling.is_sampled
    agreement = f1_scores(posts.truth[sampled, :-1], posts.predicted[sampled, :-1])
    return Prevalence(
        len(posts.places),
        len(rows) - len(posts.places),
        None,
        shares,
        any_label,
        "labels" if is_trained else "definitions",
        is_trained,
        sum(row.unread_text for row in rows),
        list(_differences([own for own in (*shares, *any_label) if own.is_main])),
        sample_macro_f1=agreement.macro_f1 if sampled.any() else None,
    )


def trend(posts: Posts, periods: Sequence[str], parts: Sequence[str] = ()) -> list[Share]:
    """`periods` names that of each row, and is empty for one that has no date."""
    cells = _members(("", periods[at]) for at in posts.places)
    cells |= _members((parts[at], periods[at]) for at in posts.places) if parts else {}
    return [
        replace(share, period=period)
        for (part, period), members in cells.items()
        for share in (_shares(posts, members, part or None, "post", True, None) if period else ())
        if share.label != ANY_LABEL or _can_be_none(posts)
    ]


def _members(keys: Iterable[Key]) -> dict[Key, Rows]:
    members = defaultdict[Key, list[int]](list)
    for row, key in enumerate(keys):
        members[key].append(row)
    return {key: np.array(members[key]) for key in sorted(members, key=str)}


def _can_be_none(posts: Posts) -> bool:
    labelled = posts.sampling.is_sampled | posts.sampling.is_known
    return bool(posts.task.multi_label or posts.task.catch_all or not posts.truth[labelled, -1].all())


def _shares(
    posts: Posts, rows: Rows, split: str | None, unit: Unit, with_unfamiliar: bool, width: float | None
) -> Iterator[Share]:
    sampling = posts.sampling.take(rows)
    groups, labelled = sampling.clusters, int(sampling.is_sampled.sum())
    weights = np.ones(len(rows)) if unit == "post" else 1 / np.bincount(groups)[groups]
    n, size = round(weights.sum()), kish_size(weights, groups)
    others = int(sampling.is_known.sum()), int(posts.is_unread[rows].sum())
    for column, label in enumerate(posts.labels):
        count = round(float(weights @ posts.predicted[rows, column]), 6)
        share = Share(
            split,
            unit,
            with_unfamiliar,
            label,
            count,
            n,
            count / n,
            wilson(count / n, size),
            labelled,
            None,
            None,
            *others,
        )
        if posts.can_correct:
            chances, pooled = posts.calibrated[column]
            found = prediction_powered_share(
                chances[rows], posts.truth[rows, column], sampling, weights, pooled
            )
            has_interval = found.is_certain or found.sampled >= FEWEST_IN_PART
            interval = found.interval(found.sampled) if has_interval else None
            share = replace(share, corrected=found.estimate, corrected_interval=interval)
            if width and interval and interval[1] - interval[0] <= width:
                share = replace(share, more_labels=0)
            elif width and (needed := found.labels_for(width)):
                # Only some of the next labels will fall among these posts.
                spread, undrawn = len(posts.places) / found.unknown_posts, (~posts.sampling.is_sampled).sum()
                share = replace(
                    share, more_labels=int(min(undrawn, math.ceil(max(1, needed - labelled) * spread)))
                )
        yield share


def _differences(shares: Sequence[Share]) -> Iterator[Difference]:
    by_part = defaultdict[str, list[Share]](list)
    for share in shares:
        if share.split is not None:
            by_part[share.split].append(share)
    pairs = [(later, earlier) for earlier, later in combinations(by_part, 2)]
    if len(by_part) > MOST_PAIRED:
        largest = max(by_part, key=lambda part: by_part[part][0].n)
        pairs = [(part, largest) for part in by_part if part != largest]
    for part, versus in pairs:
        for one, other in zip(by_part[part], by_part[versus], strict=True):
            corrected = bounds = None
            if one.corrected is not None and other.corrected is not None:
                corrected = one.corrected - other.corrected
                if one.corrected_interval and other.corrected_interval:
                    bounds = newcombe(
                        one.corrected, one.corrected_interval, other.corrected, other.corrected_interval
                    )
            interval = newcombe(one.share, one.interval, other.share, other.interval)
            yield Difference(part, versus, one.label, one.share - other.share, interval, corrected, bounds)
