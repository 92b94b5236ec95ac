"""Hidden states of a frozen language model. They tell labels apart better than sentence embeddings do."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from m3h_local.errors import M3HError
from m3h_local.records import Floats
from m3h_local.runtime.devices import uses_int8
from m3h_local.stages.features.blocks import Block
from m3h_local.stages.features.extractor import Extractor


class Encoder(Extractor):
    name, role = "encoding", "encoder"
    blocks = (
        Block("text_states", "text", weight=2, standardised=True),
        Block("reasoning_states", "reasoning", weight=2, standardised=True),
    )

    @property
    def is_rounded(self) -> bool:
        """Its largest dimensions are 40 times the usual spread, so a byte would blur the others."""
        return False

    @property
    def options(self) -> Mapping[str, object]:
        return self.settings.encoder.model_dump(exclude={"model", "quantization"})

    @cached_property
    def is_int8(self) -> bool:
        return uses_int8(self.settings.encoder.quantization, self.settings)

    def encode(self, inputs: Sequence[str]) -> Floats:
        """The mean over tokens of each chosen layer, joined end to end."""
        (tokenizer, model), settings = self.pool.loaded(self.role, self._load), self.settings.encoder
        batch = tokenizer(
            [" ".join(text.split()) for text in inputs],
            padding=True,
            truncation=True,
            max_length=settings.max_tokens,
            split_special_tokens=True,
            return_tensors="pt",
        ).to(self.hardware.device)
        mask = batch.attention_mask
        with self.hardware.autocast():
            states = model(
                input_ids=batch.input_ids, attention_mask=mask, output_hidden_states=True
            ).hidden_states
        shares = (mask / mask.sum(dim=1, keepdim=True))[..., None]
        means = [(states[layer].float() * shares).sum(dim=1) for layer in settings.layers]
        return np.hstack([own.cpu().numpy() for own in means])

    def _load(self) -> tuple[Any, Any]:
        from transformers import AutoModel

        tokenizer = self.stored.tokenizer()
        model = self.stored.load(AutoModel, dtype="float32").requires_grad_(False)
        model = model.get_encoder() if model.config.is_encoder_decoder else model
        if max(self.settings.encoder.layers) > (depth := model.config.num_hidden_layers):
            raise M3HError(f"{self.stored.name} has no layer past {depth}. Lower the setting encoder.layers.")
        return tokenizer, self.readied(model)
