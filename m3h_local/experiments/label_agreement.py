"""Measures how far coders agree on their labels: all together, for each label, and two at a time."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations, product
from statistics import fmean
from typing import Literal

import numpy as np

from m3h_local.analysis.agreement import cohen_kappa, krippendorff_alpha, masi_distances, paired
from m3h_local.analysis.metrics import Interval, known_mean
from m3h_local.experiments.coders import Answer, Codings

# For each meme, the answers that it was given.
Units = Sequence[Sequence[Answer]]


@dataclass(frozen=True)
class LabellerPair:
    raters: tuple[str, str]
    # The memes that both labelled, and the mean over them of shared labels among all given.
    n: int
    iou: float
    # Cohen's; with several labels a meme, its mean over labels.
    kappa: float | None
    alpha: float | None
    interval: Interval | None


@dataclass(frozen=True)
class LabelAlpha:
    # The memes to which some coder gave the label.
    n: int
    alpha: float | None
    interval: Interval | None


@dataclass(frozen=True)
class Confusion:
    labels: tuple[str, str]
    # The memes on which one coder gave the one in place of another coder's other.
    n: int


@dataclass(frozen=True)
class LabelAgreement:
    """All but `raters`, `pairs`, `classifiers` and `left_out` describe the `coders` alone."""

    raters: list[str]
    pairs: list[LabellerPair]
    # Means over pairs.
    iou: float
    kappa: float | None
    # Krippendorff's. None where all the answers are the same.
    alpha: float | None
    interval: Interval | None
    distance: Literal["nominal", "MASI"]
    # The people or, if no two of them share a meme, all the raters.
    coders: list[str]
    classifiers: list[str]
    # The memes that have two answers or more, and those answers.
    memes: int
    answers: int
    per_label: dict[str, LabelAlpha]
    confusions: list[Confusion]
    # By reason, the rows that gave no answer.
    left_out: dict[str, int]


def label_agreement(codings: Codings) -> LabelAgreement:
    given = codings.answers
    coders = [name for name in given if name not in (*codings.classifiers, *codings.settled)]
    if not (units := _units(codings, coders)):
        units = _units(codings, coders := list(given))
    is_multiple = any(len(labels) > 1 for own in given.values() for labels in own.values())
    pairs = [_pair(raters, one, other, is_multiple) for raters, one, other in paired(given)]
    counted = [pair for pair in pairs if all(name in coders for name in pair.raters)]
    alpha, interval = _alpha(units)
    return LabelAgreement(
        raters=list(given),
        pairs=pairs,
        iou=fmean(pair.iou for pair in counted),
        kappa=known_mean(pair.kappa for pair in counted),
        alpha=alpha,
        interval=interval,
        distance="MASI" if is_multiple else "nominal",
        coders=coders,
        classifiers=codings.classifiers,
        memes=len(units),
        answers=sum(map(len, units)),
        per_label={label: _label_alpha(units, label) for label in _labels(units)},
        confusions=_confusions(units),
        left_out=codings.left_out.counts,
    )


def _units(codings: Codings, coders: Iterable[str]) -> Units:
    by_meme = defaultdict[Hashable, list[Answer]](list)
    for coder in coders:
        for key, answer in codings.answers[coder].items():
            by_meme[key].append(answer)
    return [answers for answers in by_meme.values() if len(answers) > 1]


def _labels(units: Units) -> list[str]:
    return sorted({label for unit in units for answer in unit for label in answer})


def _alpha(units: Units) -> tuple[float | None, Interval | None]:
    distinct, labels = sorted({answer for unit in units for answer in unit}, key=sorted), _labels(units)
    counts = np.array([[unit.count(answer) for answer in distinct] for unit in units], float)
    indicators = np.array([[label in answer for label in labels] for answer in distinct])
    return krippendorff_alpha(counts, masi_distances(indicators))


def _label_alpha(units: Units, label: str) -> LabelAlpha:
    yes = np.array([sum(label in answer for answer in unit) for unit in units], float)
    counts = np.column_stack([yes, np.array(list(map(len, units))) - yes])
    return LabelAlpha(int((yes > 0).sum()), *krippendorff_alpha(counts, 1 - np.eye(2)))


def _confusions(units: Units) -> list[Confusion]:
    memes = Counter[tuple[str, str]]()
    for unit in units:
        swaps = (product(one - other, other - one) for one, other in combinations(set(unit), 2))
        memes.update({(min(swap), max(swap)) for own in swaps for swap in own})
    return sorted((Confusion(*own) for own in memes.items()), key=lambda own: (-own.n, own.labels))


def _pair(raters: tuple[str, str], one: list[Answer], other: list[Answer], is_multiple: bool) -> LabellerPair:
    units = list(zip(one, other, strict=True))
    if is_multiple:
        marks = (([label in a for a in one], [label in b for b in other]) for label in _labels(units))
        kappa = known_mean(cohen_kappa(*own) for own in marks)
    else:
        kappa = cohen_kappa(list(map(min, one)), list(map(min, other)))
    return LabellerPair(
        raters, len(units), fmean(len(a & b) / len(a | b) for a, b in units), kappa, *_alpha(units)
    )
