"""Reads the pool's memes a few at a time: their text, their features, and whether to blur them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from threading import RLock

import numpy as np

from m3h_local.api.codebook import Codebook
from m3h_local.api.prediction.screen import Screen
from m3h_local.app.pool import Pool, RowNumbers
from m3h_local.classifier.definitions.head import DefinitionsHead
from m3h_local.data.prepared import KnownVectors
from m3h_local.records import Meme
from m3h_local.settings import Settings
from m3h_local.stages.features.blocks import Features
from m3h_local.stages.features.registry import Extractors
from m3h_local.stages.features.sentence_embedding import TEXT_EMBEDDING
from m3h_local.stages.pipeline import Pipeline
from m3h_local.tasks import NO_LABEL, Task


class Reader:
    def __init__(self, pool: Pool, settings: Settings, known: Sequence[KnownVectors]) -> None:
        self.pool, self.settings, self._known = pool, settings, known
        # The models that read phrases serve several threads, and a tokenizer serves one at a time.
        self.phrase_lock = RLock()
        self._pipeline = Pipeline(settings, keep_models=True)

    @cached_property
    def extractors(self) -> Extractors:
        return Extractors(self.settings)

    def read(self, rows: RowNumbers) -> None:
        memes = self._pipeline.complete(
            list(map(self.pool.identified, rows.tolist())), quiet=True, keep_pictures=True
        )
        features = self.captions(memes)
        self.extractors.prepare_for(memes)
        for extractor in self.extractors.each:
            if extractor.reads_pictures():
                pictures = extractor.extract(features.memes, self._known)
                features = Features(pictures.memes, {**features.blocks, **pictures.blocks})
        with self.phrase_lock:
            sensitive = self._screen.flags(features) if self.settings.flag_sensitive else None
        self.pool.add(rows, features.checked(), sensitive)

    def captions(self, memes: Sequence[Meme]) -> Features:
        with self.phrase_lock:
            features = self.extractors.embedder.extract(memes, self._known)
        return replace(features, blocks={TEXT_EMBEDDING: features.blocks[TEXT_EMBEDDING]})

    def phrase(self, text: str) -> DefinitionsHead:
        """A phrase is matched as the name of a label would be."""
        task = Task(name="phrase", labels={f"{text}.": "", NO_LABEL: ""})
        with self.phrase_lock:
            return Codebook(task, self.extractors, is_quiet=True).head()

    def unread(self, wanted: Sequence[int], size: int) -> RowNumbers:
        """The `wanted` rows come first."""
        order = np.concatenate([np.array(wanted, dtype=np.intp), self.pool.shuffled])
        return np.array(list(dict.fromkeys(order[~self.pool.is_read[order]][:size].tolist())), dtype=np.intp)

    @cached_property
    def _screen(self) -> Screen:
        return Screen(self.extractors, self.extractors)
