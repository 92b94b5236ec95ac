"""Sentence embeddings of a meme's text and of its reasoning."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from datasets import Value

from m3h_local.data.prepared import KnownVectors
from m3h_local.devices import choose_hardware
from m3h_local.errors import RowError
from m3h_local.models.store import DATA_ONLY, find_model
from m3h_local.ranks import ALONE, Ranks
from m3h_local.records import Floats, Meme
from m3h_local.settings import Settings
from m3h_local.stages.mapping import RowStage, Stage
from m3h_local.stages.row_store import Result

if TYPE_CHECKING:
    from sentence_transformers import SentenceTransformer


class Embedder:
    def __init__(self, settings: Settings, revision: str | None = None) -> None:
        self.settings = settings
        self.stored = find_model("embedder.model", settings, revision)
        self.hardware = choose_hardware(settings)

    def embed(
        self, memes: Sequence[Meme], known: Sequence[KnownVectors] = (), ranks: Ranks = ALONE
    ) -> tuple[list[Meme], Floats]:
        """The memes, with an error on any that failed, and their vectors.

        Those have the shape (memes, 2, width): unit vectors of the text and the reasoning, or zeros.
        """
        vectors, texts = self._sort_out(memes, known)
        failures = {}
        outcomes = ranks.share(texts, lambda part: self._stage().run(part, self.settings.cache))
        for text, outcome in zip(texts, outcomes, strict=True):
            if isinstance(outcome, RowError):
                failures[text] = str(outcome)
            else:
                vectors[text] = np.frombuffer(bytes(outcome["vector"]), dtype="<f4")  # type: ignore[arg-type]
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
        stored = self._stage().stored(texts, self.settings.cache)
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

    def unload(self) -> None:
        self.__dict__.pop("_model", None)

    def _stage(self) -> RowStage[str]:
        stage = Stage(
            name="embedding",
            version=1,
            identity={"revision": self.stored.revision, "precision": self.hardware.precision},
            columns={"vector": Value("binary")},
            batch_size=self.settings.embedder.batch_size,
        )
        return RowStage(stage, content=str, compute=self._encode)

    def _encode(self, texts: Sequence[str]) -> list[Result]:
        model = self._model
        with self.hardware.autocast():
            vectors = model.encode(
                list(texts),
                batch_size=self.settings.embedder.batch_size,
                normalize_embeddings=True,
                show_progress_bar=False,
            )
        return [{"vector": np.asarray(vector, dtype="<f4").tobytes()} for vector in vectors]

    @cached_property
    def _model(self) -> "SentenceTransformer":
        from sentence_transformers import SentenceTransformer

        # A run's vectors must match those of another machine. Autocast over fp32 weights keeps the cosine
        # to fp32's above 0.9999, where bf16 weights give 0.998.
        device = str(self.hardware.device)
        with self.stored.loading() as folder:
            return SentenceTransformer(folder, device=device, **DATA_ONLY, model_kwargs={"dtype": "float32"})


def _texts(meme: Meme) -> tuple[str, str]:
    return meme.ocr_text, meme.sections.text
