"""Sentence embeddings: unit vectors for retrieval, familiarity and the linear head."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from m3h_local.records import Floats
from m3h_local.runtime.models.store import DATA_ONLY, check_vocabulary
from m3h_local.settings import Settings
from m3h_local.stages.features.blocks import EMBEDDINGS
from m3h_local.stages.features.extractor import Extractor, past_limit

if TYPE_CHECKING:
    from sentence_transformers import SentenceTransformer

# The attention scores of more text than this do not fit a CPU's cache.
CPU_BATCH_CHARACTERS = 4000


class Embedder(Extractor):
    blocks, name, role = EMBEDDINGS, "embedding", "embedder"

    @classmethod
    def is_wanted(cls, settings: Settings) -> bool:
        return True

    @cached_property
    def is_int8(self) -> bool:
        """Only training turns `auto` into that, so definitions give the same labels on any machine."""
        return self.settings.embedder.quantization == "int8"

    def encode(self, inputs: Sequence[str]) -> Floats:
        model, size = self._model, len(inputs)
        if self.hardware.device.type == "cpu":
            size = math.ceil(CPU_BATCH_CHARACTERS / max(1, *map(len, inputs)))
        with self.hardware.autocast():
            vectors = model.encode(
                list(inputs), batch_size=size, normalize_embeddings=True, show_progress_bar=False
            )
        return np.asarray(vectors, dtype=np.float32)

    def _ending(self, text: str) -> str:
        limit = self._model.max_seq_length
        # A model of static word vectors has no limit.
        return past_limit(text, self._model.tokenizer, limit) if isinstance(limit, int) else ""

    @property
    def _model(self) -> "SentenceTransformer":
        return self.pool.loaded(self.role, self._load)

    def _load(self) -> "SentenceTransformer":
        from sentence_transformers import SentenceTransformer

        # A run's vectors must match those of another machine. Autocast over fp32 weights keeps the cosine
        # to fp32's above 0.9999, where bf16 weights give 0.998.
        device = str(self.hardware.device)
        with self.stored.loading() as folder:
            model = SentenceTransformer(folder, device=device, **DATA_ONLY, model_kwargs={"dtype": "float32"})
            if hasattr(model.tokenizer, "get_added_vocab"):
                check_vocabulary(model.tokenizer)
        return self.readied(model)
