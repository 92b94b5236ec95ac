"""A frozen vision model's vector for a picture and, from SigLIP, for a phrase that describes one."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from PIL import Image

from m3h_local.records import Floats
from m3h_local.runtime.devices import uses_int8
from m3h_local.runtime.models.files import VOCABULARIES, read_config
from m3h_local.runtime.models.store import DATA_ONLY
from m3h_local.stages.features.blocks import PICTURE, Block, unit
from m3h_local.stages.features.extractor import Extractor, past_limit

# More would outgrow its cache, and every layer would have to ask the system for memory.
PICTURES_ON_A_CPU = 4


class PictureEncoder(Extractor):
    blocks, name, role = (PICTURE,), "picture-features", "picture"
    keeps_int8_apart = False

    @cached_property
    def is_int8(self) -> bool:
        """Only for the kind of model that has been tried so, and for vectors that are rounded anyway."""
        return self.is_rounded and uses_int8("auto", self.settings) and _is_siglip(self)

    def encode(self, inputs: Sequence[Image.Image]) -> Floats:
        processor, model = self.pool.loaded(self.role, self._load, "pictures")
        pixels = processor(list(inputs), return_tensors="pt").pixel_values
        parts = pixels.split(PICTURES_ON_A_CPU if self.hardware.device.type == "cpu" else len(pixels))
        with self.hardware.autocast():
            vectors = [model(pixel_values=own.to(self.hardware.device)).pooler_output for own in parts]
        return np.concatenate([own.flatten(1).float().cpu().numpy() for own in vectors])

    def _load(self) -> tuple[Any, Any]:
        from transformers import AutoImageProcessor

        with self.stored.loading() as folder:
            processor = AutoImageProcessor.from_pretrained(folder, **DATA_ONLY)
        model = _both_towers(self)
        return processor, self.readied(getattr(model, "vision_model", model))


class PhraseEncoder(Extractor):
    blocks, name, role = (Block("picture_phrase", "text"),), "picture-phrases", "picture"

    @property
    def can_read(self) -> bool:
        folder = self.stored.folder
        has_tokenizer = any(any(folder.glob(pattern)) for pattern in VOCABULARIES)
        return has_tokenizer and _is_siglip(self)

    def encode(self, inputs: Sequence[str]) -> Floats:
        tokenizer, model = self.pool.loaded(self.role, self._load, "phrases")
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
        tokenizer, model = self.pool.loaded(self.role, self._load, "phrases")
        return past_limit(text.lower(), tokenizer, model.config.max_position_embeddings)

    def _load(self) -> tuple[Any, Any]:
        return self.stored.tokenizer(), _both_towers(self).text_model.to(self.hardware.device)


def _is_siglip(user: Extractor) -> bool:
    return read_config(user.stored.folder).get("model_type") == "siglip"


def _both_towers(user: Extractor) -> Any:
    from transformers import AutoModel

    from m3h_local.runtime.cpu_attention import fastest_attention

    def load() -> Any:
        attention = {"vision_config": fastest_attention(user.hardware)} if _is_siglip(user) else None
        model = user.stored.load(AutoModel, dtype="float32", attn_implementation=attention)
        return model.requires_grad_(False)

    return user.pool.loaded(user.role, load)
