"""Gives a foreign caption the vector that the English embedder would give its translation.

A multilingual embedder reads it, and a linear map takes the result into the English embedder's space. So
whatever was fitted to English captions serves it too. `scripts/fit_bridge.py` makes the map.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from safetensors.numpy import load_file

from m3h_local.data.languages import is_foreign
from m3h_local.errors import ModelAbsentError
from m3h_local.files import RESOURCES
from m3h_local.notices import log
from m3h_local.records import Floats, Meme
from m3h_local.runtime.ranks import ALONE, Ranks
from m3h_local.stages.features.blocks import TEXT, TEXT_EMBEDDING, Features, unit
from m3h_local.stages.features.sentence_embedding import Embedder

FILE = RESOURCES / "bridge.safetensors"
# The file has each model's vector for it, by which any copy of that model is known.
PROBE, LEAST_LIKENESS = "My cat sleeps on my pillow again.", 0.95


class MultilingualEmbedder(Embedder):
    role = "multilingual"


class BridgedEmbedder(Embedder):
    def extract(self, memes: Sequence[Meme], ranks: Ranks = ALONE) -> Features:
        features, settings = super().extract(memes, ranks), self.settings
        if settings.multilingual.model in ("", settings.embedder.model):
            return features
        rows = [row for row, meme in enumerate(features.memes) if not meme.error and is_foreign(meme.text)]
        if not rows or not ranks.from_first(lambda: self._is_usable):
            return features
        foreign, done = (
            self._second.extract([TEXT.of(memes[row]) for row in rows], ranks),
            list(features.memes),
        )
        captions, found = features.blocks[TEXT_EMBEDDING], foreign.blocks[TEXT_EMBEDDING]
        if found.size:
            captions[rows] = unit(found @ self._arrays["weights"] + self._arrays["intercept"])
        for row, meme in zip(rows, foreign.memes, strict=True):
            done[row] = replace(done[row], error=meme.error)
        return replace(features, memes=done)

    @cached_property
    def _second(self) -> Embedder:
        return MultilingualEmbedder(self.settings, self.pool)

    @cached_property
    def _arrays(self) -> dict[str, Floats]:
        return {name: own.astype(np.float32) for name, own in load_file(FILE).items()}

    @cached_property
    def _is_usable(self) -> bool:
        """The English model comes first, so that the other is not downloaded in vain."""
        cause = "Only the default pair of embedders can share them out."
        try:
            if all(map(self._is_mapped, (Embedder(self.settings, self.pool), self._second))):
                log.info(f"{self._second.stored.title} reads the captions that are not in English.")
                return True
        except ModelAbsentError as error:
            cause = str(error)
        log.warning(
            f"Some captions are not in English, and {self.stored.title} reads them too. Unless it knows "
            f"their languages, their labels have little basis. {cause}"
        )
        return False

    def _is_mapped(self, embedder: Embedder) -> bool:
        (found,) = embedder.extract([Meme(PROBE, ocr_text=PROBE)]).blocks[TEXT_EMBEDDING]
        known = self._arrays[embedder.role]
        return found.shape == known.shape and bool(found @ known > LEAST_LIKENESS)
