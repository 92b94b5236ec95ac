"""Keeps the suggestions up to date with the labels. Each call does one short piece of that work."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from m3h_local.analysis.metrics import Numbers
from m3h_local.api.codebook import Codebook
from m3h_local.api.prediction.predictor import Predictor
from m3h_local.app.decisions import Decisions, Labels
from m3h_local.app.fitting import Fit, fit, learning_curve
from m3h_local.app.pool import RowNumbers
from m3h_local.app.reader import Reader
from m3h_local.classifier.definitions.adaptation import MOST_MEMES
from m3h_local.classifier.definitions.head import DefinitionsHead
from m3h_local.classifier.run.store import Run
from m3h_local.classifier.scoring import Verdict
from m3h_local.records import Indicators, Meme
from m3h_local.settings import Settings
from m3h_local.stages.features.blocks import TEXT, Features
from m3h_local.tasks import Task

# With fewer labels than this, a run that was given makes the suggestions, and there is no learning curve.
ENOUGH_LABELS = 10
MOST_EXAMPLES = 3000
CHUNK_ROWS, RUN_CHUNK_ROWS = 1000, 16


class Suggester:
    def __init__(self, reader: Reader, decisions: Decisions, run: Run | None, machine: Settings) -> None:
        self.reader, self.pool, self.decisions, self.run = reader, reader.pool, decisions, run
        self.outputs: Task = decisions.task
        self.machine = machine
        # By row. A labelled meme's come from a head that had not learnt it.
        self.scores: Numbers = np.full((len(self.pool), len(self.outputs.labels)), np.nan)
        self.chosen: Indicators = np.zeros(self.scores.shape, dtype=bool)
        self.margins: Numbers = np.full(len(self.pool), np.nan)
        self.learnt: dict[int, Labels] = {}
        self.curve: dict[int, float] = {}
        self._curve_is_of: dict[int, Labels] = {}
        self._measuring: Iterator[dict[int, float] | None] | None = None
        self._is_fresh = np.zeros(len(self.pool), dtype=bool)
        self._fit: Fit | None = None
        self._prior: DefinitionsHead | None = None
        self._adapted_to, self._has_scored = 0, True

    @property
    def basis(self) -> str:
        if self._uses_run:
            return "the run"
        is_fitted = self._fit and not isinstance(self._fit.head, DefinitionsHead)
        return "the definitions and your labels" if is_fitted else "the definitions"

    def step(self) -> bool:
        """Whether there was anything to do."""
        if not len(usable := self.pool.usable()):
            return False
        is_usable = self.pool.is_read & ~self.pool.has_failed
        labelled = {row: own for row, own in self.decisions.labelled().items() if own and is_usable[row]}
        size = min(len(usable), MOST_MEMES)
        is_behind = size > self._adapted_to and (size >= 1.5 * self._adapted_to or self.pool.is_read.all())
        stale = usable[~self._is_fresh[usable]]
        # Labels may arrive faster than the pool can be scored, and some of it must be.
        if (is_behind or labelled != self.learnt) and (self._has_scored or not len(stale)):
            self._refit(labelled, usable[:size] if is_behind else None)
            return True
        if len(stale):
            self._score(stale)
        return self._measure() or bool(len(stale))

    @cached_property
    def examples(self) -> list[Meme]:
        """The captions that the given run was trained on, which go on being learnt."""
        memes = self.run.labelled if self.run else []
        order = np.random.default_rng(0).permutation(len(memes))[:MOST_EXAMPLES]
        return [replace(TEXT.of(memes[row]), image_hash="") for row in sorted(order) if memes[row].ocr_text]

    @property
    def _uses_run(self) -> bool:
        return self.run is not None and len(self.learnt) < ENOUGH_LABELS

    def _refit(self, labelled: dict[int, Labels], sample: RowNumbers | None) -> None:
        if sample is not None:
            with self.reader.phrase_lock:
                self._prior, _ = self._codebook.adapted_to(self.pool.features(sample))
            self._adapted_to = len(sample)
        assert self._prior
        used_run, self._has_scored = self._uses_run, False
        if self.run is None or len(labelled) >= ENOUGH_LABELS:
            self._fit = fit(self._training_rows(labelled), self.outputs, self._prior, self.reader.settings)
        self.learnt = labelled
        if not (used_run and self._uses_run):
            self._is_fresh[:] = False
        if self._fit and not self._uses_run:
            self._keep(
                np.array(list(labelled), dtype=np.intp), self._fit.held_out[: len(labelled)], self._fit
            )

    def _score(self, stale: RowNumbers) -> None:
        """Memes with no score come first, and then those that were least certain."""
        stale = stale[np.argsort(np.nan_to_num(self.margins[stale], nan=-1), kind="stable")]
        if self._uses_run:
            self._score_by_run(stale[:RUN_CHUNK_ROWS])
        elif self._fit:
            rows = stale[:CHUNK_ROWS]
            self._keep(rows, self._fit.logits(self.pool.features(rows)), self._fit)
        self._has_scored = True

    def _keep(self, rows: RowNumbers, logits: Numbers, fitted: Fit) -> None:
        scores, chosen = fitted.judge(logits)
        self._publish(rows, scores, chosen, np.broadcast_to(fitted.decision.cutoffs, scores.shape))

    def _score_by_run(self, rows: RowNumbers) -> None:
        predictor, names = self._predictor, list(self.outputs.labels)
        outcomes = predictor.scorer.score(predictor.features(self.pool.features(rows).memes, ()))
        self._is_fresh[rows] = True
        if found := {row: own for row, own in zip(rows, outcomes, strict=True) if isinstance(own, Verdict)}:
            scores = np.array([[own.scores.get(name, 0) for name in names] for own in found.values()])
            usual = 0.5 * self.outputs.multi_label
            cutoffs = np.array(
                [[(own.thresholds or {}).get(name, usual) for name in names] for own in found.values()]
            )
            chosen = self.outputs.indicators(own.labels for own in found.values())
            self._publish(np.array(list(found)), scores, chosen, cutoffs)

    def _publish(self, rows: RowNumbers, scores: Numbers, chosen: Indicators, cutoffs: Numbers) -> None:
        logs = np.log(scores.clip(1e-9))
        if self.outputs.multi_label:
            is_label = np.array([name != self.outputs.catch_all for name in self.outputs.labels])
            margins = np.abs(logs - np.log(cutoffs.clip(1e-9)))[:, is_label].min(axis=1)
            chosen = np.where(is_label, chosen, ~chosen[:, is_label].any(axis=1, keepdims=True))
        else:
            margins = np.diff(np.sort(logs + cutoffs, axis=1)[:, -2:])[:, 0]
        self.chosen[rows], self.margins[rows], self.scores[rows], self._is_fresh[rows] = (
            chosen,
            margins,
            scores,
            True,
        )

    def _measure(self) -> bool:
        """Takes the learning curve one fit further. One that has been begun is finished first."""
        if self._measuring is None:
            if self._curve_is_of == self.learnt or self._prior is None:
                return False
            self._curve_is_of = learnt = self.learnt
            if len(learnt) < ENOUGH_LABELS:
                self.curve = {}
                return False
            rows = self._training_rows(learnt)
            self._measuring = learning_curve(
                rows, len(learnt), self.outputs, self._prior, self.reader.settings
            )
        if (curve := next(self._measuring)) is not None:
            self.curve, self._measuring = curve, None
        return True

    def _training_rows(self, labelled: dict[int, Labels]) -> Features:
        own = self.pool.features(np.array(list(labelled), dtype=np.intp))
        memes = [
            replace(meme, labels=labels) for meme, labels in zip(own.memes, labelled.values(), strict=True)
        ]
        own = replace(own, memes=memes)
        if not self.examples:
            return own
        captions = {meme.ocr_text for meme in memes}
        earlier = self._example_features.take(
            at for at, m in enumerate(self.examples) if m.ocr_text not in captions
        )
        return _widened(own, earlier) + _widened(earlier, own)

    @cached_property
    def _example_features(self) -> Features:
        return self.reader.captions(self.examples)

    @cached_property
    def _codebook(self) -> Codebook:
        is_learnt = any(meme.is_invented for meme in self.examples)
        return Codebook(self.outputs, self.reader.extractors, with_starter=not is_learnt)

    @cached_property
    def _predictor(self) -> Predictor:
        assert self.run
        return Predictor(self.run, self.machine.updated({"reasoner.engine": "none"}))


def _widened(features: Features, other: Features) -> Features:
    """With zeros for the blocks that only the other has."""
    lacking = {
        block: np.zeros((len(features.memes), vectors.shape[1]), np.float32)
        for block, vectors in other.blocks.items()
        if block not in features.blocks or features.blocks[block].shape[1] < vectors.shape[1]
    }
    return replace(features, blocks={**features.blocks, **lacking})
