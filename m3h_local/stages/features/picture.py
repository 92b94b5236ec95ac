"""The pooled output of a frozen vision model."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from PIL import Image

from m3h_local.records import Floats
from m3h_local.runtime.models.store import DATA_ONLY
from m3h_local.stages.features.blocks import Block
from m3h_local.stages.features.extractor import Extractor

PICTURE = Block("picture", "picture", weight=2, standardised=True, few_shot_weight=12)


class PictureEncoder(Extractor):
    blocks, stage, role = (PICTURE,), "picture-features", "picture"

    def encode(self, inputs: Sequence[Image.Image]) -> Floats:
        processor, model = self._model
        pixels = processor(list(inputs), return_tensors="pt").pixel_values
        with self.hardware.autocast():
            vectors = model(pixel_values=pixels.to(self.hardware.device)).pooler_output.flatten(1)
        return np.asarray(vectors.float().cpu())

    @cached_property
    def _model(self) -> tuple[Any, Any]:
        from transformers import AutoImageProcessor, AutoModel

        with self.stored.loading() as folder:
            processor = AutoImageProcessor.from_pretrained(folder, **DATA_ONLY)
        model = self.stored.load(AutoModel, dtype="float32").requires_grad_(False)
        return processor, getattr(model, "vision_model", model).to(self.hardware.device)
