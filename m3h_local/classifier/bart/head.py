"""A trained BART, whose logits are cached."""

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
from m3h_local.stages.cache.function import CachedFunction
from m3h_local.stages.cache.row_store import Result
from m3h_local.stages.features.blocks import Features


@dataclass(frozen=True)
class BartHead:
    backbone: Backbone
    # It holds the adapter and the classification layers.
    folder: Path
    record: BartFit | None = None
    # If so, it computes nothing, and a meme whose logits are not cached is a `Miss`.
    only_looks_up: bool = False

    def logits(self, features: Features) -> list[Floats | RowError]:
        work = self._function.look_up if self.only_looks_up else self._function.run
        return [
            outcome if isinstance(outcome, RowError) else np.array(json.loads(outcome["logits"]), np.float32)
            for outcome in work(self.backbone.prompts(features), self.backbone.settings.cache)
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
    def _function(self) -> CachedFunction[Tokens]:
        settings = self.backbone.settings
        identity = {
            "revision": self.backbone.stored.revision,
            "weights": [file_digest(self.folder / file) for file in (ADAPTER_FILE, HEAD_FILE)],
            "classifier": settings.classifier.model_dump(exclude={"model", "head"}),
            "precision": self.backbone.hardware.precision,
        }
        columns, size = {"logits": "string"}, settings.training.device_batch_size
        return CachedFunction(
            "classification", 1, identity, columns, size, list, self._score, longest_first=True
        )

    def _score(self, prompts: Sequence[Tokens]) -> list[Result]:
        logits = self.model.logits(prompts, self.backbone.hardware, len(prompts))
        return [{"logits": json.dumps(row)} for row in logits.tolist()]
