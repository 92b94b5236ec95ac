"""The folder that `distill` writes: a peft adapter, and the questions that it learned to answer."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, JsonValue
from safetensors import SafetensorError, safe_open

from m3h_local.errors import M3HError, first_line
from m3h_local.files import digest, file_digest
from m3h_local.runtime.models.store import StoredModel
from m3h_local.runtime.storage.manifests import read_manifest, stored_format, verify
from m3h_local.stages.vlm.prompts import Question

KIND = "m3h-adapter"
WEIGHTS_FILE = "adapter_model.safetensors"
FILES = ("adapter_config.json", WEIGHTS_FILE)


class AdapterManifest(BaseModel):
    format: Literal["m3h-adapter"] = "m3h-adapter"
    format_version: int = 2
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
    # By file, since version 2.
    checksums: dict[str, str] = {}


@dataclass(frozen=True)
class Adapter:
    stored: StoredModel
    manifest: AdapterManifest

    @classmethod
    def open(cls, name: str) -> "Adapter":
        folder = Path(name).expanduser().resolve()
        if stored_format(folder) != KIND or not all((folder / file).is_file() for file in FILES):
            raise M3HError(f"{folder} is no whole adapter. Give reasoner.adapter what `m3h distill` wrote.")
        manifest = read_manifest(folder, AdapterManifest)
        try:
            verify(folder, manifest.checksums)
            json.loads((folder / FILES[0]).read_bytes())
            safe_open(folder / WEIGHTS_FILE, "numpy")
        except (OSError, ValueError, SafetensorError) as error:
            raise M3HError(
                f"The adapter {folder} is damaged ({first_line(error)}). Copy it again."
            ) from error
        revision = digest([file_digest(folder / file) for file in FILES])
        return cls(StoredModel(str(folder), revision, folder, "reasoner.adapter"), manifest)

    def mismatch(self, base: StoredModel) -> str:
        if self.manifest.base_revision == base.revision:
            return ""
        return (
            f"The adapter was trained on {self.manifest.base_model} at {self.manifest.base_revision}. "
            f"Results are valid only if {base.name} is a copy of it."
        )
