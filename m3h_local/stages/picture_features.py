"""Frozen features of a meme's picture, for the text-and-image baseline."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from datasets import Value

from m3h_local.data.framing import shrunk
from m3h_local.data.pictures import picture_of
from m3h_local.devices import choose_hardware
from m3h_local.errors import RowError
from m3h_local.models.store import DATA_ONLY, find_model
from m3h_local.notices import log, some
from m3h_local.records import Floats, Meme
from m3h_local.settings import Settings
from m3h_local.stages.mapping import RowStage, Stage
from m3h_local.stages.row_store import Result, as_floats


class PictureEncoder:
    def __init__(self, settings: Settings) -> None:
        self.settings, self.hardware = settings, choose_hardware(settings)
        self.stored = find_model("baseline.image_model", settings)

    def encode(self, memes: Sequence[Meme]) -> Floats:
        """A vector for each meme; zeros where its picture is missing or cannot be read."""
        identity = {"revision": self.stored.revision, "precision": self.hardware.precision}
        stage = Stage(
            "picture-features", 1, identity, {"vector": Value("binary")}, self.settings.embedder.batch_size
        )
        pictured = [meme for meme in memes if meme.image_hash]
        outcomes = RowStage[Meme](stage, lambda meme: meme.image_hash, self._compute).run(
            pictured, self.settings.cache
        )
        vectors = {
            meme.image_hash: as_floats(outcome["vector"])
            for meme, outcome in zip(pictured, outcomes, strict=True)
            if not isinstance(outcome, RowError)
        }
        if unread := [meme.reference for meme in memes if meme.image_hash not in vectors]:
            log.warning(f"The image baseline has only the text of {some(unread)}.")
        absent = np.zeros(len(next(iter(vectors.values()), ())), dtype=np.float32)
        return np.array([vectors.get(meme.image_hash, absent) for meme in memes])

    @torch.inference_mode()
    def _compute(self, memes: Sequence[Meme]) -> list[Result]:
        processor, model = self._loaded
        pixels = processor([shrunk(picture_of(meme)) for meme in memes], return_tensors="pt").pixel_values
        with self.hardware.autocast():
            vectors = model(pixel_values=pixels.to(self.hardware.device)).pooler_output.flatten(1)
        return [{"vector": vector.tobytes()} for vector in vectors.float().cpu().numpy().astype("<f4")]

    @cached_property
    def _loaded(self) -> tuple[Any, Any]:
        from transformers import AutoImageProcessor, AutoModel

        with self.stored.loading() as folder:
            processor = AutoImageProcessor.from_pretrained(folder, **DATA_ONLY)
        model = self.stored.load(AutoModel, dtype=torch.float32)
        return processor, getattr(model, "vision_model", model).to(self.hardware.device)
