"""Reads the pool's memes a few at a time: their text, their features, and whether to blur them."""

from collections.abc import Sequence

import numpy as np

from m3h_local.api.prediction.screen import Screen
from m3h_local.app.pool import Pool, RowNumbers
from m3h_local.settings import Settings
from m3h_local.stages.pipeline import Pipeline


class Reader:
    def __init__(self, pool: Pool, pipeline: Pipeline, machine: Settings) -> None:
        self.pool, self._pipeline = pool, pipeline
        self._screen = Screen(pipeline, machine)

    def read(self, rows: RowNumbers) -> None:
        memes = list(map(self.pool.identified, rows.tolist()))
        self._pipeline.find_models(memes)
        features = self._pipeline.features(self._pipeline.read(memes, text_only=True, quiet=True))
        self.pool.add(rows, features.checked(), self._screen.flags(features.memes, features))

    def unread(self, wanted: Sequence[int], size: int) -> RowNumbers:
        """The `wanted` rows come first."""
        order = np.concatenate([np.array(wanted, dtype=np.intp), self.pool.shuffled])
        return np.array(list(dict.fromkeys(order[~self.pool.is_read[order]][:size].tolist())), dtype=np.intp)
