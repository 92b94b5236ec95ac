"""Gives each meme two vectors, of its text and of its reasoning. Each distinct text is encoded once."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from datasets import Value

from m3h_local.data.prepared import KnownVectors
from m3h_local.devices import choose_hardware
from m3h_local.errors import RowError
from m3h_local.models.store import StoredModel
from m3h_local.ranks import ALONE, Ranks
from m3h_local.records import Floats, Meme
from m3h_local.settings import Settings
from m3h_local.stages.mapping import RowStage, Stage
from m3h_local.stages.row_store import Result, as_floats


class TextVectors(ABC):
    def __init__(
        self, name: str, stored: StoredModel, options: Mapping[str, object], settings: Settings
    ) -> None:
        self.stored, self.settings, self.hardware = stored, settings, choose_hardware(settings)
        identity = {"revision": stored.revision, "precision": self.hardware.precision, **options}
        stage = Stage(name, 1, identity, {"vector": Value("binary")}, settings.embedder.batch_size)
        self._stage = RowStage(stage, content=str, compute=self._results)

    @abstractmethod
    def encode(self, texts: Sequence[str]) -> Floats: ...

    def unload(self) -> None:
        self.__dict__.pop("_model", None)

    def embed(
        self, memes: Sequence[Meme], known: Sequence[KnownVectors] = (), ranks: Ranks = ALONE
    ) -> tuple[list[Meme], Floats]:
        """The memes, with an error on any that failed, and their vectors.

        Those have the shape (memes, 2, width): zeros stand for a missing text or reasoning.
        """
        vectors, texts = self._sort_out(memes, known)
        failures = {}
        outcomes = ranks.share(texts, lambda part: self._stage.run(part, self.settings.cache))
        for text, outcome in zip(texts, outcomes, strict=True):
            if isinstance(outcome, RowError):
                failures[text] = str(outcome)
            else:
                vectors[text] = as_floats(outcome["vector"])
        absent = np.zeros(len(next(iter(vectors.values()), ())), dtype=np.float32)
        rows = [[vectors.get(text, absent) for text in _texts(meme)] for meme in memes]
        errors = [meme.error or next(filter(None, map(failures.get, _texts(meme))), "") for meme in memes]
        return (
            [
                replace(meme, error=error) if error else meme
                for meme, error in zip(memes, errors, strict=True)
            ],
            np.array(rows, dtype=np.float32).reshape(len(memes), 2, len(absent)),
        )

    def finished(self, memes: Sequence[Meme], known: Sequence[KnownVectors]) -> list[bool]:
        _, texts = self._sort_out(memes, known)
        stored = self._stage.stored(texts, self.settings.cache)
        lacking = {text for text, result in zip(texts, stored, strict=True) if result is None}
        return [lacking.isdisjoint(_texts(meme)) for meme in memes]

    def _sort_out(
        self, memes: Sequence[Meme], known: Sequence[KnownVectors]
    ) -> tuple[dict[str, Floats], list[str]]:
        """The vectors that prepared data supplies, and the texts that remain."""
        texts = {text for meme in memes for text in _texts(meme) if text}
        sources = [source.by_text for source in known if source.revision == self.stored.revision]
        vectors = {text: source[text] for source in sources for text in texts if text in source}
        # Batches of like length spend little on padding.
        return vectors, sorted(texts - vectors.keys(), key=lambda text: (-len(text), text))

    def _results(self, texts: Sequence[str]) -> list[Result]:
        vectors = self.encode(texts)
        if not np.isfinite(vectors).all():
            raise FloatingPointError("its output is not finite. Try --set precision=fp32")
        return [{"vector": vector.tobytes()} for vector in vectors.astype("<f4")]


def _texts(meme: Meme) -> tuple[str, str]:
    return meme.ocr_text, meme.sections.text
