"""What a run records about itself."""

from importlib import metadata
from typing import Literal, Self

from pydantic import BaseModel, JsonValue, model_validator

from m3h_local.classifier.decision import Decision
from m3h_local.classifier.weighing import Weighing
from m3h_local.records import LeftOutRow
from m3h_local.tasks import Task

KIND = "m3h-run"
LIBRARIES = (
    "m3h", "torch", "transformers", "peft", "deepspeed", "datasets", "sentence-transformers", "usearch",
    "scikit-learn", "numpy",
)  # fmt: skip


class Epoch(BaseModel):
    loss: float
    validation_macro_f1: float


class BartFit(BaseModel):
    format_version: int = 1
    engine: Literal["torch", "deepspeed"]
    ranks: int
    global_batch: int
    precision: str
    epochs: list[Epoch]
    best_epoch: int


class ModelRecord(BaseModel):
    name: str
    revision: str


class DataRecord(BaseModel):
    rows: int
    digest: str


class RunManifest(BaseModel):
    format: Literal["m3h-run"] = "m3h-run"
    format_version: int = 2
    task: Task
    seed: int
    settings: dict[str, JsonValue]
    models: dict[str, ModelRecord]
    data: dict[str, DataRecord]
    left_out: dict[str, int]
    left_out_rows: list[LeftOutRow] = []
    ocr_sources: list[str]
    # Empty for a run that classifies from text alone.
    reasoning_sources: list[str]
    decision: Decision
    # None where all reasoning counts in full, as it does in every run of version 1.
    weighing: Weighing | None = None
    familiarity_threshold: float
    # By head. These rows also chose the epoch, the weights and the thresholds, so the scores run high.
    validation_macro_f1: dict[str, float]
    bart: BartFit | None
    libraries: dict[str, str]

    @model_validator(mode="after")
    def _names_its_own_models(self) -> Self:
        expected = {"embedder", *(["classifier"] if "bart" in self.decision.weights else [])}
        if "linear" in self.decision.weights and self.settings.get("encoder.model"):
            expected.add("encoder")
        if self.models.keys() != expected:
            raise ValueError(f"models must name the {' and the '.join(sorted(expected))}")
        return self


def library_versions() -> dict[str, str]:
    return {name: found.version for name in LIBRARIES for found in metadata.distributions(name=name)}
