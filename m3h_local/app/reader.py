"""Reads the pool's memes a few at a time: text, features, cached answers, and whether to blur them."""

from collections.abc import Sequence

import numpy as np

from m3h_local.api.asking.questioner import Questioner
from m3h_local.api.prediction.screen import Screen
from m3h_local.app.pool import Pool, RowNumbers
from m3h_local.settings import Settings


class Reader:
    def __init__(self, pool: Pool, questioner: Questioner, machine: Settings) -> None:
        self.pool, self._questioner, self._pipeline = pool, questioner, questioner.pipeline
        self._screen, self.screens = Screen(self._pipeline, machine), self._pipeline.settings.flag_sensitive

    def read(self, rows: RowNumbers) -> None:
        memes = list(map(self.pool.identified, rows.tolist()))
        self._pipeline.find_models(memes)
        read = self._questioner.cached(self._pipeline.read(memes, text_only=True, quiet=True))
        features = self._pipeline.features(read)
        self.pool.add(rows, features.checked(), self._screen.flags(features.memes, features))

    def unread(self, wanted: Sequence[int], size: int) -> RowNumbers:
        """The `wanted` rows come first."""
        order = np.concatenate([np.array(wanted, dtype=np.intp), self.pool.shuffled])
        return np.array(list(dict.fromkeys(order[~self.pool.is_read[order]][:size].tolist())), dtype=np.intp)
