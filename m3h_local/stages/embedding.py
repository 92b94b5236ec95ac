"""Sentence embeddings of a meme's text and of its reasoning."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from datasets import Value

from m3h_local.data.prepared import KnownVectors
from m3h_local.devices import choose_hardware
from m3h_local.errors import M3HError, RowError
from m3h_local.model_store import find_model
from m3h_local.records import Floats, Meme
from m3h_local.settings import Settings
from m3h_local.stages.mapping import RowStage, Stage
from m3h_local.stages.row_store import Result

if TYPE_CHECKING:
    from sentence_transformers import SentenceTransformer


class Embedder:
    def __init__(self, settings: Settings, revision: str | None = None) -> None:
        self.settings = settings
        self.stored = find_model(settings.embedder.model, "embedder.model", settings.cache, revision)

    def embed(self, memes: Sequence[Meme], known: Sequence[KnownVectors] = ()) -> Floats:
        """Shape (memes, 2, width): unit vectors of the text and the reasoning, zero where one is absent."""
        pairs = [(meme.ocr_text, meme.sections.text) for meme in memes]
        vectors: dict[str, Floats] = {}
        for source in known:
            if source.revision == self.stored.revision:
                vectors |= source.by_text
        # Batches of like length spend little on padding.
        texts = sorted({text for pair in pairs for text in pair} - {"", *vectors}, key=lambda t: (-len(t), t))
        for text, result in zip(texts, self._stage().run(texts, self.settings.cache), strict=True):
            if isinstance(result, RowError):
                raise M3HError(f"The {result}. If memory ran out, try --set device=cpu.")
            vectors[text] = np.frombuffer(bytes(result["vector"]), dtype="<f4")  # type: ignore[arg-type]
        width = len(next(iter(vectors.values()), ()))
        vectors[""] = np.zeros(width, dtype=np.float32)
        rows = [[vectors[text] for text in pair] for pair in pairs]
        return np.array(rows, dtype=np.float32).reshape(len(memes), 2, width)

    def unload(self) -> None:
        self.__dict__.pop("_model", None)

    def _stage(self) -> RowStage[str]:
        stage = Stage(
            name="embedding",
            version=1,
            identity={"revision": self.stored.revision},
            columns={"vector": Value("binary")},
            batch_size=4 * self.settings.embedder.batch_size,
        )
        return RowStage(stage, content=str, compute=self._encode)

    def _encode(self, texts: Sequence[str]) -> list[Result]:
        vectors = self._model.encode(
            list(texts),
            batch_size=self.settings.embedder.batch_size,
            normalize_embeddings=True,
            show_progress_bar=False,
        )
        return [{"vector": np.asarray(vector, dtype="<f4").tobytes()} for vector in vectors]

    @cached_property
    def _model(self) -> "SentenceTransformer":
        from sentence_transformers import SentenceTransformer

        # Always fp32: a run's vectors must match those made later on another machine.
        device = str(choose_hardware(self.settings).device)
        with self.stored.loading() as folder:
            return SentenceTransformer(
                folder, device=device, local_files_only=True, model_kwargs={"dtype": "float32"}
            )
