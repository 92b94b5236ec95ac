"""Keeps the suggestions up to date with the labels. Each call does one short piece of that work."""

from collections.abc import Iterator

import numpy as np

from m3h_local.analysis.metrics import Numbers
from m3h_local.app.entries import Labels
from m3h_local.app.learning import Learning, Lesson, identity
from m3h_local.app.pool import RowNumbers
from m3h_local.classifier.definitions.adaptation import MOST_MEMES
from m3h_local.classifier.verdicts import Verdicts, widened
from m3h_local.records import Indicators

# With fewer labels than this, a run that was given makes the suggestions, and there is no learning curve.
ENOUGH_LABELS = 10
CHUNK_ROWS, BART_CHUNK_ROWS = 1000, 16


class Suggester:
    def __init__(self, learning: Learning) -> None:
        self.learning, self.pool, self.decisions = learning, learning.decisions.pool, learning.decisions
        self.outputs = self.decisions.task
        # By row. A labelled meme's come from a head that had not learnt it.
        self.scores: Numbers = np.full((len(self.pool), len(self.outputs.labels)), np.nan)
        self.chosen: Indicators = np.zeros(self.scores.shape, dtype=bool)
        self.margins: Numbers = np.full(len(self.pool), np.nan)
        self.learnt: dict[int, Labels] = {}
        self.lesson: Lesson | None = None
        self.curve: dict[int, float] = {}
        self._curve_is_of: dict[int, Labels] = {}
        self._measuring: Iterator[dict[int, float] | None] | None = None
        self._is_fresh = np.zeros(len(self.pool), dtype=bool)
        self._adapted_to, self._has_scored = 0, True

    @property
    def basis(self) -> str:
        if self._uses_run:
            return "the run"
        start = "the run's rows" if self.learning.earlier else "the definitions"
        return f"{start} and your labels" if self.lesson and self.lesson.rows else "the definitions"

    def step(self) -> bool:
        """Whether there was anything to do."""
        if not len(usable := self.pool.usable()):
            return False
        size = min(len(usable), MOST_MEMES)
        is_behind = size > self._adapted_to and (size >= 1.5 * self._adapted_to or self.pool.is_read.all())
        stale = usable[~self._is_fresh[usable]]
        # Labels may arrive faster than the pool can be scored, and some of it must be.
        if (is_behind or self._labelled() != self.learnt) and (self._has_scored or not len(stale)):
            if is_behind:
                self.learning.adapt_to([self.pool.memes[row] for row in usable[: 2 * MOST_MEMES]])
                self._adapted_to = size
            self.refit()
            return True
        if len(stale):
            self._score(stale)
        return self._measure() or bool(len(stale))

    def refit(self, *, always: bool = False) -> None:
        labelled, used_run, self._has_scored = self._labelled(), self._uses_run, False
        if always or self.learning.earlier is None or len(labelled) >= ENOUGH_LABELS:
            self.lesson = self.learning.learn(labelled)
        self.learnt = labelled
        if not (used_run and self._uses_run):
            self._is_fresh[:] = False
        if self.lesson and not self._uses_run and (validation := self.lesson.classifier.validation):
            place = {identity(meme): at for at, meme in enumerate(validation.memes)}
            found = {row: place[own] for row in labelled if (own := identity(self.pool.memes[row])) in place}
            self._publish(np.array(list(found), dtype=np.intp), validation.verdicts, list(found.values()))

    @property
    def _uses_run(self) -> bool:
        return self.learning.earlier is not None and len(self.learnt) < ENOUGH_LABELS

    def _labelled(self) -> dict[int, Labels]:
        return {row: own for row, own in self.decisions.labelled().items() if own and self.pool.is_read[row]}

    def _score(self, stale: RowNumbers) -> None:
        """Memes with no score come first, and then those that were least certain."""
        classifier = (
            self.lesson.classifier if self.lesson and not self._uses_run else self.learning.earlier_classifier
        )
        stale = stale[np.argsort(np.nan_to_num(self.margins[stale], nan=-1), kind="stable")]
        rows = stale[: BART_CHUNK_ROWS if "bart" in classifier.heads else CHUNK_ROWS]
        self._publish(rows, classifier.predict(self.pool.features(rows)), list(range(len(rows))))
        self._has_scored = True

    def _publish(self, rows: RowNumbers, verdicts: Verdicts, places: list[int]) -> None:
        """The page always offers `none`, for which the classifier may have no score."""
        scores, chosen, cutoffs = (
            widened(own[places], len(self.outputs.labels))
            for own in (verdicts.scores, verdicts.chosen, verdicts.cutoffs)
        )
        logs = np.log(scores.clip(1e-9))
        if self.outputs.multi_label:
            is_label = np.array([name != self.outputs.catch_all for name in self.outputs.labels])
            margins = np.abs(logs - np.log(cutoffs.clip(1e-9)))[:, is_label].min(axis=1)
            chosen = np.where(is_label, chosen, ~chosen[:, is_label].any(axis=1, keepdims=True))
            scores = np.where(is_label, scores, np.nan_to_num(1 - verdicts.relevance[places, None]))
        else:
            margins = np.diff(np.sort(logs + cutoffs, axis=1)[:, -2:])[:, 0]
        self.chosen[rows], self.margins[rows], self.scores[rows] = chosen, margins, scores
        self._is_fresh[rows] = True

    def _measure(self) -> bool:
        """Takes the learning curve one fit further. One that has been begun is finished first."""
        if self._measuring is None:
            if self._curve_is_of == self.learnt:
                return False
            self._curve_is_of = self.learnt
            if len(self.learnt) < ENOUGH_LABELS or self.lesson is None:
                self.curve = {}
                return False
            self._measuring = self.learning.curve(self.lesson)
        if (curve := next(self._measuring)) is not None:
            self.curve, self._measuring = curve, None
        return True
