"""SigLIP's text tower, which gives a phrase the vector of a picture that it describes."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from m3h_local.records import Floats
from m3h_local.runtime.models.files import VOCABULARIES, read_config
from m3h_local.stages.features.blocks import Block, unit
from m3h_local.stages.features.extractor import Extractor, past_limit

PHRASE = Block("picture_phrase", "text")


class PhraseEncoder(Extractor):
    blocks, stage, role = (PHRASE,), "picture-phrases", "picture"

    @property
    def can_read(self) -> bool:
        folder = self.stored.folder
        has_tokenizer = any(any(folder.glob(pattern)) for pattern in VOCABULARIES)
        return has_tokenizer and read_config(folder).get("model_type") == "siglip"

    def encode(self, inputs: Sequence[str]) -> Floats:
        tokenizer, model = self._model
        # It was trained on lower case, and pools at the last of a fixed number of positions.
        batch = tokenizer(
            [text.lower() for text in inputs],
            padding="max_length",
            truncation=True,
            max_length=model.config.max_position_embeddings,
            return_tensors="pt",
        )
        with self.hardware.autocast():
            vectors = model(input_ids=batch.input_ids.to(self.hardware.device)).pooler_output
        return unit(np.asarray(vectors.float().cpu()))

    def _ending(self, text: str) -> str:
        tokenizer, model = self._model
        return past_limit(text.lower(), tokenizer, model.config.max_position_embeddings)

    @cached_property
    def _model(self) -> tuple[Any, Any]:
        from transformers import AutoModel

        model = self.stored.load(AutoModel, dtype="float32").requires_grad_(False)
        return self.stored.tokenizer(), model.text_model.to(self.hardware.device)
