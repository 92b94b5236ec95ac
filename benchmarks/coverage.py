"""How often the corrected 95% intervals hold the truth, in simulated collections, and how wide they are.

The baseline is the same estimator on the labelled sample alone.

python -m benchmarks.coverage --trials 1000
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
from scipy.special import expit, logit

from m3h_local.analysis.formula import has_events
from m3h_local.analysis.metrics import Interval, Numbers
from m3h_local.analysis.regression import Case, design_based_regression
from m3h_local.analysis.sampling import Sampling, cross_fitted
from m3h_local.analysis.shares import dispersion, newcombe, prediction_powered_share, wilson
from m3h_local.data.predictions import parse_predictions, read_predictions_table
from m3h_local.data.tables.columns import ACCEPTED_NAMES
from m3h_local.errors import M3HError
from m3h_local.records import Indicators

POSTS = 3000
# A label's odds are this much higher in the second forum, which has this share of the posts.
LOG_ODDS_RATIO, SECOND_FORUM = 0.5, 0.3
# What the label adds to a post's upvotes, whose noise is 1.
EFFECT = 1.0
QUANTITIES = ("share", "share of a part", "difference", "label as outcome", "label as predictor")
# The truth, and the intervals from the correction and from the sample alone.
Trial = tuple[float, Interval | None, Interval | None]


@dataclass(frozen=True)
class Study:
    rate: float
    # Between the scores of memes with the label and without, in deviations. At 0 the classifier is useless.
    separation: float
    labelled: int
    reposting: float
    known: int = 0

    @property
    def rates(self) -> Numbers:
        return np.asarray(expit(logit(self.rate) + LOG_ODDS_RATIO * (np.arange(2) - SECOND_FORUM)))

    def drawn(self, random: np.random.Generator) -> tuple[Numbers, Indicators, Indicators, Numbers, Sampling]:
        """The scores are too sure, and too high in the second forum. Known posts are among the worst."""
        memes = np.repeat(np.arange(POSTS), random.geometric(1 - self.reposting, POSTS))[:POSTS]
        forum = (random.random(POSTS) < SECOND_FORUM)[memes]
        truth = random.random(POSTS)[memes] < self.rates[forum * 1]
        scores = expit(
            1.5 * (self.separation * (truth - 0.5) + 0.4 * forum + random.normal(size=POSTS)[memes])
        )
        upvotes = EFFECT * truth + (random.normal(size=POSTS)[memes] + random.normal(size=POSTS)) / 2**0.5
        is_known = np.isin(np.arange(POSTS), np.argsort(-abs(truth - scores))[: self.known])
        is_sampled = np.isin(np.arange(POSTS), random.choice(POSTS, self.labelled, replace=False)) & ~is_known
        return scores, truth, forum, upvotes, Sampling(memes, is_sampled, is_known)

    def trial(self, random: np.random.Generator) -> Iterator[Trial]:
        scores, truth, forum, upvotes, sampling = self.drawn(random)
        chances, sampled = cross_fitted(scores, truth, sampling), sampling.is_sampled
        pooled, corrected, alone = dispersion(chances[sampled], truth[sampled]), [], []
        for rows in (np.ones(POSTS, bool), forum, ~forum):
            found = prediction_powered_share(
                chances[rows], truth[rows], sampling.take(rows), np.ones(rows.sum()), pooled
            )
            corrected.append((found.estimate, found.interval(found.sampled)))
            share = truth[rows & sampled].mean()
            alone.append((share, wilson(share, found.sampled)))
        yield float(self.rates @ [1 - SECOND_FORUM, SECOND_FORUM]), corrected[0][1], alone[0][1]
        yield self.rates[1], corrected[1][1], alone[1][1]
        yield (
            self.rates[1] - self.rates[0],
            newcombe(*corrected[1], *corrected[2]),
            newcombe(*alone[1], *alone[2]),
        )

        ones = np.ones(POSTS)
        chances = cross_fitted(scores, truth, sampling, others=forum.astype(float))
        cases = [Case(np.c_[ones, forum], ones * own, abs(1 - own - chances), truth == own) for own in (0, 1)]
        yield LOG_ODDS_RATIO, *slopes(cases, truth, sampling, logistic=True)
        chances = cross_fitted(scores, truth, sampling, upvotes)
        cases = [
            Case(np.c_[ones, ones * own], upvotes, abs(1 - own - chances), truth == own) for own in (0, 1)
        ]
        yield EFFECT, *slopes(cases, truth, sampling, logistic=False)


def slopes(
    cases: list[Case], truth: Indicators, sampling: Sampling, *, logistic: bool
) -> tuple[Interval | None, Interval | None]:
    rows = sampling.is_sampled
    sample = [
        Case(own.design[rows], own.outcome[rows], own.probabilities[rows], own.is_true[rows]) for own in cases
    ]
    with suppress(M3HError):
        if has_events(truth, sampling):
            corrected = design_based_regression(cases, sampling, logistic=logistic)[1].interval
            with suppress(M3HError):
                return corrected, design_based_regression(sample, sampling.take(rows), logistic=logistic)[
                    1
                ].interval
            return corrected, None
    return None, None


def coverage(study: Study, trials: int) -> dict[str, tuple[float, float, float]]:
    """By quantity: how often an interval is given, how often that holds the truth, and its relative width."""
    random, hits, widths = (
        np.random.default_rng(0),
        defaultdict[str, list[bool]](list),
        defaultdict[str, list[Numbers]](list),
    )
    for _ in range(trials):
        for name, (truth, corrected, alone) in zip(QUANTITIES, study.trial(random), strict=True):
            hits[name] += [corrected[0] <= truth <= corrected[1]] if corrected else []
            widths[name] += [np.ptp([corrected, alone], axis=1)] if corrected and alone else []
    return {
        name: (len(own) / trials, float(np.mean(own)), float(np.divide(*np.sum(widths[name], axis=0))))
        for name, own in hits.items()
        if widths[name]
    }


def with_real_scores(path: Path, trials: int) -> None:
    """Posts are drawn from some predictions, whose input had true labels. A label adds 1 to their upvotes."""
    rows, task = parse_predictions(read_predictions_table(path), None)
    field = next(name for name in ACCEPTED_NAMES["labels"] if name in (rows[0].post or {}))
    true, random = (
        np.array([task.canonical(str((row.post or {})[field])) for row in rows]),
        np.random.default_rng(0),
    )
    for label in task.defined_labels:
        scores, given = np.array([(row.scores.get(label, 0), label in row.labels) for row in rows]).T
        found = defaultdict[str, list[Interval]](list)
        for _ in range(trials):
            drawn, ones, posts = random.integers(len(rows), size=5000), np.ones(5000), np.arange(5000)
            truth, sampling = true[drawn] == label, Sampling(posts, posts < 200, posts < 0)
            upvotes = EFFECT * truth + random.normal(size=5000)
            chances = cross_fitted(scores[drawn], truth, sampling, upvotes)
            cases = [
                Case(np.c_[ones, ones * own], upvotes, abs(1 - own - chances), truth == own) for own in (0, 1)
            ]
            naive = [Case(np.c_[ones, given[drawn]], upvotes, ones, posts >= 0)]
            intervals = (
                *slopes(cases, truth, sampling, logistic=False),
                design_based_regression(naive, Sampling(posts, posts < 0, posts >= 0), logistic=False)[
                    1
                ].interval,
            )
            for name, own in zip(("corrected", "the sample alone", "uncorrected"), intervals, strict=True):
                found[name] += [own] if own else []
        for name, (low, high) in ((name, np.transpose(own)) for name, own in found.items()):
            covers = np.mean((low <= EFFECT) & (high >= EFFECT))
            print(
                f"{label}, {name}: mean {np.mean(low + high) / 2:.2f}, width {np.mean(high - low):.2f}, "
                f"holds in {covers:.1%}"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--scores", type=Path, metavar="PREDICTIONS", help="Draw the posts from these.")
    flags = parser.parse_args()
    if flags.scores:
        with_real_scores(flags.scores, flags.trials)
        return
    print("| Rate | Separation | Labelled | Reposts | Known |", " | ".join(QUANTITIES), "|")
    grid = [Study(*own) for own in product((0.25, 0.03), (2, 0), (100, 500), (0, 0.5))]
    for study in (*grid, Study(0.25, 2, 200, 0.5, known=300)):
        found = coverage(study, flags.trials)
        cells = (
            f"{own[1]:.1%} at {own[2]:.2f}" + f" (given in {own[0]:.0%})" * (own[0] < 0.99)
            if own
            else "not given"
            for own in map(found.get, QUANTITIES)
        )
        print("|", " | ".join(map(str, vars(study).values())), "|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
