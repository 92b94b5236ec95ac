"""The table that the heads learn from. It has a row for each view of each labelled meme.

A meme's `own` view is the one in the labelled data. An `extra` view has its text from another OCR engine, or
other reasoning. A `text` view is one of those without the reasoning.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import entr

from m3h_local.data.splits import split_validation
from m3h_local.label_space import LabelSpace
from m3h_local.records import Indicators, Meme
from m3h_local.settings import Settings
from m3h_local.stages.features.blocks import Features

_COLUMNS = ("truth", "split", "origin", "group", "view")


@dataclass(frozen=True)
class TrainingSet:
    labels: LabelSpace
    features: Features
    truth: Indicators
    # "training" or "validation". All the views of a meme are on one side.
    split: NDArray[np.str_]
    # A number that the views of one meme share.
    origin: NDArray[np.intp]
    group: NDArray[np.str_]
    view: NDArray[np.str_]
    # Whether the validation rows were taken from the training data, so that a head may learn them afterwards.
    is_held_out: bool = False
    # Off-topic memes. Only the gate learns from them.
    background: Features | None = None

    @classmethod
    def of(cls, labels: LabelSpace, features: Features, training_rows: int) -> "TrainingSet":
        """The memes' own views. Those after the training rows validate."""
        origin = np.arange(len(features.memes))
        truth = labels.outputs.indicators(m.labels for m in features.memes)
        split = np.where(origin < training_rows, "training", "validation")
        groups = np.array([meme.group for meme in features.memes])
        return cls(labels, features, truth, split, origin, groups, np.full(len(origin), "own"))

    @property
    def memes(self) -> Sequence[Meme]:
        return self.features.memes

    @property
    def training(self) -> "TrainingSet":
        return self.where(self.split == "training")

    @property
    def validation(self) -> "TrainingSet":
        return self.where(self.split == "validation")

    @property
    def own(self) -> "TrainingSet":
        return self.where(self.view == "own")

    @property
    def is_added(self) -> Indicators:
        added = self.origin[np.array([meme.added for meme in self.memes], dtype=bool)]
        return np.isin(self.origin, added)

    @property
    def has_reasoning(self) -> Indicators:
        return np.array([any(meme.sections) for meme in self.memes], dtype=bool)

    @property
    def texts(self) -> list[tuple[int, str]]:
        """What a row shares with its text view."""
        return [(origin, m.text) for origin, m in zip(self.origin.tolist(), self.memes, strict=True)]

    def is_one_label_minority(self, chosen: Indicators) -> bool:
        """Whether the chosen rows are a minority of nearly one label, which their style could stand for."""
        if not 0 < 2 * len(set(self.origin[chosen])) < len(set(self.origin)):
            return False
        own, everyone = (
            entr(truth.sum(axis=0) / truth.sum()).sum() for truth in (self.truth[chosen], self.truth)
        )
        return bool(own <= everyone / 2)

    def __len__(self) -> int:
        return len(self.origin)

    def __add__(self, other: "TrainingSet") -> "TrainingSet":
        columns = {name: np.concatenate([getattr(self, name), getattr(other, name)]) for name in _COLUMNS}
        return replace(self, features=self.features + other.features, **columns)

    def where(self, rows: ArrayLike) -> "TrainingSet":
        """The rows that a mask, or a list of row numbers, selects."""
        numbers = np.arange(len(self))[np.asarray(rows) if np.size(rows) else slice(0)]
        columns = {name: getattr(self, name)[numbers] for name in _COLUMNS}
        return replace(self, features=self.features.take(numbers), **columns)

    def without(self, dropped: Indicators) -> "TrainingSet":
        """Dropping a meme's own view drops its other views too."""
        return self.where(~dropped & ~np.isin(self.origin, self.origin[dropped & (self.view == "own")]))

    def with_extra_views(self, views: Sequence[Meme]) -> "TrainingSet":
        """Each joins the meme that has its id."""
        row_of = {meme.id: row for row, meme in enumerate(self.memes)}
        return self + self.where([row_of[view.id] for view in views])._as("extra", Features(views))

    def held_out(self, settings: Settings) -> "TrainingSet":
        """With some of its groups as validation rows, unless it was given a table of those."""
        if self.validation and not self.is_held_out:
            return self
        own = self.own
        # The linear head learns the held-out rows too, so it can spare a label's only one.
        can_spare = settings.classifier.head == "linear"
        _, held = split_validation(own.memes, settings.training.validation_share, settings.seed, can_spare)
        is_held = np.isin(self.group, [meme.group for meme in held])
        return replace(self, split=np.where(is_held, "validation", "training"), is_held_out=True)

    def with_text_views(self) -> "TrainingSet":
        """Adds each distinct text of each meme. Those stand in for extra views that have no reasoning."""
        first = {text: row for row, text in reversed(list(enumerate(self.texts))) if text[1]}
        distinct = self.where(sorted(first.values()))
        kept = self.where((self.view == "own") | self.has_reasoning)
        return kept + distinct._as("text", distinct.features.without_reasoning())

    def _as(self, view: str, features: Features) -> "TrainingSet":
        return replace(self, features=features, view=np.full(len(self), view))
