"""Sentence embeddings: unit vectors for retrieval, familiarity and the linear head."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from m3h_local.models.store import DATA_ONLY, check_vocabulary, find_model
from m3h_local.records import Floats
from m3h_local.settings import Settings
from m3h_local.stages.text_vectors import TextVectors

if TYPE_CHECKING:
    from sentence_transformers import SentenceTransformer


class Embedder(TextVectors):
    def __init__(self, settings: Settings, revision: str | None = None) -> None:
        super().__init__("embedding", find_model("embedder.model", settings, revision), {}, settings)

    def encode(self, texts: Sequence[str]) -> Floats:
        model = self._model
        with self.hardware.autocast():
            vectors = model.encode(
                list(texts), batch_size=len(texts), normalize_embeddings=True, show_progress_bar=False
            )
        return np.asarray(vectors, dtype=np.float32)

    @cached_property
    def _model(self) -> "SentenceTransformer":
        from sentence_transformers import SentenceTransformer

        # A run's vectors must match those of another machine. Autocast over fp32 weights keeps the cosine
        # to fp32's above 0.9999, where bf16 weights give 0.998.
        device = str(self.hardware.device)
        with self.stored.loading() as folder:
            model = SentenceTransformer(folder, device=device, **DATA_ONLY, model_kwargs={"dtype": "float32"})
            if hasattr(model.tokenizer, "get_added_vocab"):
                check_vocabulary(model.tokenizer)
            return model
