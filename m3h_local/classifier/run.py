"""A run: everything that was learned, in a folder that can be moved and that executes nothing."""

import json
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from safetensors import SafetensorError

from m3h_local.classifier.exposure import Exposure
from m3h_local.classifier.linear import LinearHead
from m3h_local.classifier.manifest import KIND, RunManifest
from m3h_local.classifier.model_card import MODEL_CARD, model_card
from m3h_local.errors import M3HError, first_line
from m3h_local.notices import log
from m3h_local.records import Meme, Sections
from m3h_local.settings import Settings
from m3h_local.stages.retrieval import Retriever
from m3h_local.staging import staged
from m3h_local.storage import read_manifest, stored_format, write_manifest
from m3h_local.tasks import Task

_EXAMPLE_FIELDS = ("id", "group", "image_hash", "ocr_text")
_BART_FILES = ("adapter_config.json", "adapter_model.safetensors", "head.safetensors")
# A user may point these at a copy of the same model.
_MODEL_LOCATIONS = ("embedder.model", "encoder.model", "classifier.model")


@dataclass(frozen=True)
class Run:
    manifest: RunManifest
    retriever: Retriever
    linear: LinearHead | None
    bart_folder: Path | None
    tuned_on: Exposure
    # The linear head for the text alone, if the run weighs its sources.
    text_linear: LinearHead | None = None
    # The extra views of its training rows.
    viewed: Exposure = field(default_factory=Exposure)

    @property
    def task(self) -> Task:
        return self.manifest.task

    @property
    def uses_reasoning(self) -> bool:
        return bool(self.manifest.reasoning_sources)

    def settings_on(self, machine: Settings) -> Settings:
        """The machine's settings, with those that define the model taken from the run."""
        values: dict[str, object] = {"encoder.model": ""}
        values |= {
            key: value
            for key, value in self.manifest.settings.items()
            if key.startswith(
                ("classifier.", "encoder.", "embedder.model", "retrieval.examples", "retrieval.votes")
            )
        }
        values |= {f"{role}.model": model.name for role, model in self.manifest.models.items()}
        asked = machine.flat()
        for key in sorted(machine.chosen & values.keys()):
            if key in _MODEL_LOCATIONS and values[key] and asked[key]:
                del values[key]
            elif asked[key] != values[key]:
                log.warning(f"The run was trained with {key}={values[key]}, so {asked[key]} is not used.")
        if not self.uses_reasoning and "reasoner.engine" not in machine.chosen:
            values["reasoner.engine"] = "none"
        return machine.updated(values)

    def revision(self, setting: str, settings: Settings) -> str | None:
        """The revision that the run was trained on, unless the setting names another model."""
        record = next((m for role, m in self.manifest.models.items() if f"{role}.model" == setting), None)
        return record.revision if record and settings.flat()[setting] == record.name else None

    def save(self, folder: Path) -> None:
        with staged(folder, parts=("linear", "linear-text", "bart")) as draft:
            draft.mkdir()
            write_manifest(draft, self.manifest)
            card = model_card(self.manifest, self.retriever.examples)
            (draft / MODEL_CARD).write_text(card, encoding="utf-8")
            (draft / "index.usearch").write_bytes(self.retriever.index.save() or b"")
            with (draft / "examples.jsonl").open("w", encoding="utf-8") as file:
                for meme in self.retriever.examples:
                    row = {name: getattr(meme, name) for name in (*_EXAMPLE_FIELDS, "labels")}
                    file.write(json.dumps(row | meme.sections._asdict()) + "\n")
            (draft / "validation.json").write_text(json.dumps(self.tuned_on.as_json()), encoding="utf-8")
            (draft / "views.json").write_text(json.dumps(self.viewed.as_json()), encoding="utf-8")
            for name, head in (("linear", self.linear), ("linear-text", self.text_linear)):
                if head:
                    head.save(draft / name)
            if self.bart_folder:
                shutil.copytree(self.bart_folder, draft / "bart")
            # safetensors writes files that only their owner can read, and runs are shared.
            for weights in draft.rglob("*.safetensors"):
                shutil.copymode(draft / "index.usearch", weights)


def load_run(folder: str | Path) -> Run:
    """Open a folder that `train` wrote."""
    folder = Path(folder).expanduser().resolve()
    if stored_format(folder) != KIND:
        cause = "has no run's manifest.json" if folder.exists() else "does not exist"
        raise M3HError(f"{folder} {cause}. Give --run a folder that `m3h train` wrote.")
    manifest = read_manifest(folder, RunManifest)
    heads = manifest.decision.weights
    try:
        for name in _BART_FILES if "bart" in heads else ():
            (folder / "bart" / name).stat()
        linear = LinearHead.load(folder / "linear") if "linear" in heads else None
        text_linear = LinearHead.load(folder / "linear-text") if linear and manifest.weighing else None
        viewed = Exposure()
        if manifest.format_version > 1:
            viewed = Exposure.model_validate_json((folder / "views.json").read_bytes())
        retriever = _load_retriever(folder)
        tuned_on = Exposure.model_validate_json((folder / "validation.json").read_bytes())
    except (OSError, ValueError, KeyError, TypeError, AttributeError, RuntimeError, SafetensorError) as error:
        raise M3HError(f"The run {folder} is damaged ({first_line(error)}). Copy it again.") from error
    bart_folder = folder / "bart" if "bart" in heads else None
    return Run(manifest, retriever, linear, bart_folder, tuned_on, text_linear, viewed)


def _load_retriever(folder: Path) -> Retriever:
    examples = [
        Meme(
            **{name: row[name] for name in _EXAMPLE_FIELDS},
            labels=tuple(row["labels"]),
            sections=Sections(*(row[name] for name in Sections._fields)),
        )
        for row in map(json.loads, (folder / "examples.jsonl").read_bytes().splitlines())
    ]
    return Retriever.restore(examples, (folder / "index.usearch").read_bytes())
