"""The folder that `distill` writes: a peft adapter, and the questions that it learned to answer."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, JsonValue

from m3h_local.errors import M3HError
from m3h_local.models.store import StoredModel
from m3h_local.notices import log
from m3h_local.storage.files import digest, file_digest
from m3h_local.storage.manifests import read_manifest, stored_format
from m3h_local.vlm.prompts import Question

KIND = "m3h-adapter"
WEIGHTS_FILE = "adapter_model.safetensors"
FILES = ("adapter_config.json", WEIGHTS_FILE)


class AdapterManifest(BaseModel):
    format: Literal["m3h-adapter"] = "m3h-adapter"
    format_version: int = 1
    base_model: str
    base_revision: str
    # One for each section.
    questions: tuple[Question, Question, Question]
    teachers: list[str]
    training_rows: int
    held_out_rows: int
    # For each token of the held-out answers, in nats.
    loss_before: float
    loss_after: float
    settings: dict[str, JsonValue]


@dataclass(frozen=True)
class Adapter:
    stored: StoredModel
    manifest: AdapterManifest

    @classmethod
    def open(cls, name: str, base: StoredModel) -> "Adapter":
        folder = Path(name).expanduser().resolve()
        if stored_format(folder) != KIND or not all((folder / file).is_file() for file in FILES):
            raise M3HError(f"{folder} is no whole adapter. Give reasoner.adapter what `m3h distill` wrote.")
        manifest = read_manifest(folder, AdapterManifest)
        if manifest.base_revision != base.revision:
            log.warning(
                f"The adapter was trained on {manifest.base_model} at {manifest.base_revision}. "
                f"Results are valid only if {base.name} is a copy of it."
            )
        revision = digest([file_digest(folder / file) for file in FILES])
        return cls(StoredModel(str(folder), revision, folder, "reasoner.adapter"), manifest)
