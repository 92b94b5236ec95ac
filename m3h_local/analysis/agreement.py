"""How far coders agree. `counts` has a row for each meme, and says how many coders gave it each answer."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any, TypeVar

import numpy as np
from sklearn.metrics import cohen_kappa_score

from m3h_local.analysis.metrics import RESAMPLES, Interval, Numbers, interval
from m3h_local.records import Indicators

Item = TypeVar("Item", bound=Hashable)
Value = TypeVar("Value")


def krippendorff_alpha(counts: Numbers, distances: Numbers) -> tuple[float | None, Interval | None]:
    """With its bootstrap interval over memes. It is undefined where all the answers are the same."""
    # Memes with the same answers are drawn as one kind, which is quick and ignores their order.
    kinds, sizes = np.unique(counts[counts.sum(axis=1) > 1], axis=0, return_counts=True)
    if np.count_nonzero(kinds.any(axis=0)) < 2:
        return None, None
    observed = (kinds @ distances * kinds).sum(axis=1) / (kinds.sum(axis=1) - 1)
    drawn = np.random.default_rng(0).multinomial(sizes.sum(), sizes / sizes.sum(), RESAMPLES)
    copies = np.vstack([sizes, drawn])
    totals = copies @ kinds
    expected = (totals @ distances * totals).sum(axis=1) / (totals.sum(axis=1) - 1)
    alphas = 1 - (copies @ observed)[expected > 0] / expected[expected > 0]
    return float(alphas[0]), interval(alphas[1:])


def masi_distances(answers: Indicators) -> Numbers:
    """Passonneau's, between each two rows of labels. Between single labels it is the nominal distance."""
    sizes, both = answers.sum(axis=1), answers.astype(float) @ answers.T
    either = np.add.outer(sizes, sizes) - both
    monotonicity = np.select([both == either, both == np.minimum.outer(sizes, sizes)], [1, 2 / 3], 1 / 3)
    return np.asarray(1 - both / either * monotonicity)


def cohen_kappa(one: Sequence[Hashable], other: Sequence[Hashable], **options: Any) -> float | None:
    return float(cohen_kappa_score(one, other, **options)) if len({*one, *other}) > 1 else None


def paired(
    given: Mapping[str, Mapping[Item, Value]],
) -> Iterator[tuple[tuple[str, str], list[Value], list[Value]]]:
    """For each two people with items in common, what each gave those."""
    for one, other in combinations(given, 2):
        if keys := [key for key in given[one] if key in given[other]]:
            yield (one, other), [given[one][key] for key in keys], [given[other][key] for key in keys]
