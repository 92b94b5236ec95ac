"""What a run records about itself."""

from importlib import metadata
from typing import Literal, Self

from pydantic import BaseModel, JsonValue, model_validator

from m3h_local.classifier.answers import AnswerTerm
from m3h_local.classifier.bart.training.history import BartFit
from m3h_local.classifier.calibration import Decision
from m3h_local.classifier.source_weights import SourceWeights
from m3h_local.records import LeftOutRow
from m3h_local.stages.features.registry import optional_roles
from m3h_local.tasks import Task

KIND = "m3h-run"
VERSION = 8
LIBRARIES = (
    "m3h", "torch", "transformers", "peft", "deepspeed", "datasets", "sentence-transformers", "usearch",
    "scikit-learn", "numpy",
)  # fmt: skip


class ModelRecord(BaseModel):
    name: str
    revision: str


class DataRecord(BaseModel):
    rows: int
    digest: str


class RunManifest(BaseModel):
    format: Literal["m3h-run"] = "m3h-run"
    format_version: int = VERSION
    task: Task
    seed: int
    # Since version 8 they have `post_text`, which an earlier release would pass over.
    settings: dict[str, JsonValue]
    models: dict[str, ModelRecord]
    data: dict[str, DataRecord] = {}
    # Of the training rows. Before version 3 they are counted from the examples when the run is opened.
    label_counts: dict[str, int] = {}
    left_out: dict[str, int] = {}
    left_out_rows: list[LeftOutRow] = []
    ocr_sources: list[str] = []
    # Empty for a run that classifies from text alone.
    reasoning_sources: list[str]
    # Whether the heads have one more output, for `none`, than the task has labels.
    learnt_none: bool = False
    decision: Decision
    # None where all reasoning counts in full, as it does in every run of version 1.
    weighing: SourceWeights | None = None
    familiarity_threshold: float
    # By head. These rows also chose the epoch, the weights and the thresholds, so the scores run high.
    validation_macro_f1: dict[str, float] = {}
    # Of the linear head on all the labelled rows, each from a fit without its group.
    cross_validated_macro_f1: float | None = None
    # The labels that were given to none of the rows that tuned the run.
    never_predicted: list[str] = []
    # The unlabelled memes to which the definitions were adapted.
    adapted_to: int = 0
    bart: BartFit | None
    libraries: dict[str, str]
    # Since version 4: how each source that is named after a column writes, and the checksums of the files.
    styles: dict[str, list[int]] = {}
    checksums: dict[str, str] = {}
    # Since version 5: whether predictions score a `none` that the task lacks, and whether every row is kept.
    scores_none: bool = False
    keeps_rows: bool = False
    # The settings that the user gave, as opposed to the preset.
    chosen_settings: list[str] = []
    # If the labelling page saved the run, the path from it to that page's file of decisions.
    decisions: str = ""
    # Since version 6: what the reasoner's answers add, if it was asked.
    answers: AnswerTerm | None = None
    # Since version 7: the labelled rows in each language.
    languages: dict[str, int] = {}

    @model_validator(mode="after")
    def _names_its_own_models(self) -> Self:
        expected = {"embedder", *(["classifier"] if "bart" in self.decision.weights else [])}
        if self.decision.weights.keys() & {"linear", "definitions"}:
            expected |= {role for role in optional_roles() if self.settings.get(f"{role}.model")}
        if self.models.keys() != expected:
            raise ValueError(f"models must name the {' and the '.join(sorted(expected))}")
        return self


def library_versions() -> dict[str, str]:
    return {name: found.version for name in LIBRARIES for found in metadata.distributions(name=name)}
