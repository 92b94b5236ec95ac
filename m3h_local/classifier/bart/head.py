"""A trained BART, scored as a cached stage."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from safetensors import SafetensorError

from m3h_local.classifier.bart.backbone import Backbone
from m3h_local.classifier.bart.training.history import BartFit
from m3h_local.classifier.bart.training.network import ADAPTER_FILE, HEAD_FILE, Network, Tokens
from m3h_local.errors import M3HError, RowError, first_line
from m3h_local.files import file_digest
from m3h_local.records import Floats
from m3h_local.stages.cache.function import RowStage, Stage
from m3h_local.stages.cache.row_store import Result
from m3h_local.stages.features.blocks import Features


@dataclass(frozen=True)
class BartHead:
    backbone: Backbone
    # It holds the adapter and the classification layers.
    folder: Path
    record: BartFit | None = None

    def logits(self, features: Features) -> list[Floats | RowError]:
        prompts = self.backbone.prompts(features)
        # Batches of like length spend little on padding.
        order = sorted(range(len(prompts)), key=lambda row: -len(prompts[row]))
        stage = RowStage(self._stage, list, self._score)
        outcomes = stage.run([prompts[row] for row in order], self.backbone.settings.cache)
        return [
            outcome if isinstance(outcome, RowError) else np.array(json.loads(outcome["logits"]), np.float32)
            for _, outcome in sorted(zip(order, outcomes, strict=True))
        ]

    @cached_property
    def model(self) -> Network:
        model = self.backbone.new_model()
        try:
            model.restore(self.folder)
        except SafetensorError as error:
            raise M3HError(f"The run's BART is damaged ({first_line(error)}). Copy the run again.") from error
        model.settle(self.backbone.hardware)
        return model

    @cached_property
    def _stage(self) -> Stage:
        settings = self.backbone.settings
        identity = {
            "revision": self.backbone.stored.revision,
            "weights": [file_digest(self.folder / file) for file in (ADAPTER_FILE, HEAD_FILE)],
            "classifier": settings.classifier.model_dump(exclude={"model", "head"}),
            "precision": self.backbone.hardware.precision,
        }
        columns = {"logits": "string"}
        return Stage("classification", 1, identity, columns, settings.training.device_batch_size)

    def _score(self, prompts: Sequence[Tokens]) -> list[Result]:
        logits = self.model.logits(prompts, self.backbone.hardware, len(prompts))
        return [{"logits": json.dumps(row)} for row in logits.tolist()]
