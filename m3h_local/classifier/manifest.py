"""What a run records about itself."""

from importlib import metadata
from typing import Literal

from pydantic import BaseModel, JsonValue

from m3h_local.classifier.decision import Decision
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
    format_version: int = 1
    task: Task
    seed: int
    settings: dict[str, JsonValue]
    models: dict[str, ModelRecord]
    data: dict[str, DataRecord]
    left_out: dict[str, int]
    ocr_sources: list[str]
    # Empty for a run that classifies from text alone.
    reasoning_sources: list[str]
    decision: Decision
    familiarity_threshold: float
    # By head. These rows also chose the epoch, the weights and the thresholds, so the scores run high.
    validation_macro_f1: dict[str, float]
    bart: BartFit | None
    libraries: dict[str, str]


def library_versions() -> dict[str, str]:
    return {name: found.version for name in LIBRARIES for found in metadata.distributions(name=name)}
