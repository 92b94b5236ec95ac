"""The orders in which memes can be served. Each gives candidates, the best first."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from m3h_local.analysis.metrics import Numbers
from m3h_local.api.codebook import Codebook
from m3h_local.app.pool import RowNumbers
from m3h_local.app.suggester import Suggester
from m3h_local.errors import M3HError
from m3h_local.label_space import LabelSpace
from m3h_local.stages.features.blocks import PICTURE, TEXT_EMBEDDING, Features, unit
from m3h_local.tasks import NO_LABEL, Task

# One in so many of the most useful memes is drawn at random, so that a blind spot of the head can be found.
RANDOM_EVERY = 5
CENTRING_ROWS = 2000


class Orders:
    def __init__(self, suggester: Suggester) -> None:
        self.suggester, self.pool = suggester, suggester.pool
        self._likeness = lru_cache(maxsize=8)(self._likeness_to)

    def rows(self, order: str, value: str, served: int) -> RowNumbers:
        """`served` counts the memes before these."""
        suggester, labels = self.suggester, list(self.suggester.outputs.labels)
        if order == "useful":
            is_random = served % RANDOM_EVERY == RANDOM_EVERY - 1
            return self._ranked(
                np.zeros(len(self.pool)) if is_random else -suggester.margins, with_unread=True
            )
        if order == "label" and value in labels:
            return self._ranked(suggester.scores[:, labels.index(value)])
        if order == "doubts":
            return self._doubted()
        if order in ("meme", "phrase") and value.strip():
            return self._ranked(self._likeness(order, value)())
        raise M3HError("Choose a label, a meme or a phrase to look for.")

    def _ranked(self, merits: Numbers, *, with_unread: bool = False) -> RowNumbers:
        rows = self.pool.usable()
        rows = rows[np.argsort(-merits[rows], kind="stable")]
        if not with_unread:
            return rows.compress(~np.isnan(merits[rows]))
        return np.concatenate([rows, self.pool.shuffled[~self.pool.is_read[self.pool.shuffled]]])

    def _doubted(self) -> RowNumbers:
        suggester, decisions = self.suggester, self.suggester.decisions
        labelled = {
            row: own
            for row, own in decisions.labelled().items()
            if decisions.entry(row).get("review") != "checked"
        }
        rows, truth = np.array(list(labelled), dtype=np.intp), suggester.outputs.indicators(labelled.values())
        is_doubted = ~np.isnan(suggester.margins[rows]) & (truth != suggester.chosen[rows]).any(axis=1)
        gaps = np.abs(truth - suggester.scores[rows]).max(axis=1)
        return np.take(rows[is_doubted], np.argsort(-gaps[is_doubted], kind="stable"))

    def _likeness_to(self, order: str, value: str) -> Callable[[], Numbers]:
        """Each meme is compared once, when it has been read."""
        compare = self._like_meme(int(value)) if order == "meme" else self._like_phrase(value.strip())
        likeness = np.full(len(self.pool), np.nan)

        def updated() -> Numbers:
            usable = self.pool.usable()
            if len(new := usable[np.isnan(likeness[usable])]):
                likeness[new] = compare(self.pool.features(new))
            return likeness

        return updated

    def _like_phrase(self, phrase: str) -> Callable[[Features], Numbers]:
        if not len(self.pool.usable()):
            raise M3HError("No meme has been read yet. Try again in a moment.")
        # A phrase is matched as the name of a label would be.
        labels = LabelSpace(Task(name="phrase", labels={f"{phrase}.": "", NO_LABEL: ""}))
        head = Codebook(labels, self.suggester.learning.pipeline, is_quiet=True).head()
        return lambda features: head.matches(features)[:, 0].astype(np.float64)

    def _like_meme(self, row: int) -> Callable[[Features], Numbers]:
        if row not in (usable := self.pool.usable()):
            raise M3HError("This meme has not been read yet. Try again in a moment.")
        # All memes' pictures are much alike until their mean is taken off.
        means = {
            block: own[usable[:CENTRING_ROWS]].mean(axis=0) * (block != TEXT_EMBEDDING)
            for block, own in self.pool.blocks.items()
            if block in (TEXT_EMBEDDING, PICTURE) and own[row].any()
        }

        def compare(features: Features) -> Numbers:
            cosines = (
                unit(own - mean) @ unit(self.pool.blocks[block][[row]] - mean)[0] * own.any(axis=1)
                for block, mean in means.items()
                for own in [features.blocks[block]]
            )
            return np.asarray(sum(cosines), np.float64)

        return compare
