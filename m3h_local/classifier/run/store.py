"""A run: everything that was learned, in a folder that can be moved and that executes nothing."""

import json
import shutil
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from safetensors import SafetensorError

from m3h_local.classifier.definitions.head import FILE as DEFINITIONS_FILE
from m3h_local.classifier.definitions.head import DefinitionsHead
from m3h_local.classifier.heads import Head
from m3h_local.classifier.retrieval import Retriever
from m3h_local.classifier.ridge.head import KernelRidgeHead
from m3h_local.classifier.run import training_data
from m3h_local.classifier.run.manifest import KIND, VERSION, RunManifest
from m3h_local.classifier.run.migrations import upgraded, with_named_blocks
from m3h_local.classifier.run.model_card import MODEL_CARD, model_card
from m3h_local.classifier.run.seen_rows import SeenRows
from m3h_local.classifier.run.training_data import (
    EXAMPLES,
    TrainingData,
    as_meme,
    as_row,
    read_rows,
    write_rows,
)
from m3h_local.classifier.styles import WritingStyle, styles_of
from m3h_local.data.groups import identity_marks
from m3h_local.data.labels import label_counts
from m3h_local.errors import M3HError, first_line
from m3h_local.notices import log
from m3h_local.records import Meme
from m3h_local.runtime.storage.atomic import staged
from m3h_local.runtime.storage.checksums import checksums, verify
from m3h_local.runtime.storage.manifests import MANIFEST, read_manifest, stored_format, write_manifest
from m3h_local.settings import Settings
from m3h_local.stages.features.picture import PICTURE
from m3h_local.stages.features.registry import QUANTIZED, optional_roles
from m3h_local.stages.features.sentence_embedding import EMBEDDINGS, TEXT_EMBEDDING
from m3h_local.tasks import Task

if TYPE_CHECKING:
    from m3h_local.classifier.bart.backbone import Backbone

_OPTIONAL_PARTS = (
    "linear",
    "linear-text",
    "gate",
    "bart",
    DEFINITIONS_FILE,
    "index.usearch",
    *training_data.FILES,
)
_BART_FILES = ("adapter_config.json", "adapter_model.safetensors", "head.safetensors")
# The beginnings of the keys that define a run, beside those of its optional models.
_FIXED_SETTINGS = (
    "classifier.",
    "embedder.model",
    "embedder.quantization",
    "retrieval.examples",
    "retrieval.votes",
    "retrieval.index",
)


@dataclass(frozen=True)
class Run:
    manifest: RunManifest
    retriever: Retriever | None
    linear: KernelRidgeHead | None
    bart_folder: Path | None
    tuned_on: SeenRows
    # The linear head for the text alone, if the run weighs its sources.
    text_linear: KernelRidgeHead | None = None
    # What it was trained on beyond the retriever's examples.
    viewed: SeenRows = field(default_factory=SeenRows)
    # It tells relevant memes from those of a background, if the run was given one.
    gate: KernelRidgeHead | None = None
    # The only head of a run that has seen no label. A linear head holds its own prior.
    definitions: DefinitionsHead | None = None
    # BART's files as they were when the run was opened. Training may replace the folder before they are used.
    bart_files: Mapping[str, bytes] = field(default_factory=dict, repr=False)
    # None if it has learnt from no row, or has not kept them all.
    training_data: TrainingData | None = field(default=None, repr=False)
    # Where it was opened from.
    folder: Path | None = None

    @cached_property
    def head_task(self) -> Task:
        """The labels that the heads score."""
        return self.manifest.task.plus_none() if self.manifest.learnt_none else self.manifest.task

    @cached_property
    def task(self) -> Task:
        """With one label a meme, it includes `none` if the run can say that."""
        return self.manifest.task.plus_none() if self.manifest.scores_none else self.manifest.task

    @cached_property
    def _bart_copy(self) -> Path:
        assert self.bart_folder
        if not self.bart_files:
            return self.bart_folder
        folder = Path(tempfile.mkdtemp(prefix="m3h-bart-"))
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        for name, content in self.bart_files.items():
            (folder / name).write_bytes(content)
        return folder

    @cached_property
    def styles(self) -> Mapping[str, WritingStyle]:
        """Before version 4 they can be had only from the examples, if all of those have one source."""
        if self.manifest.styles or len(sources := self.manifest.reasoning_sources) != 1:
            return self.manifest.styles
        return styles_of(replace(meme, reasoning_source=sources[0]) for meme in self.examples)

    @property
    def uses_reasoning(self) -> bool:
        return bool(self.manifest.reasoning_sources)

    @property
    def reads_words(self) -> bool:
        """One that was trained on pictures alone does not."""
        return self.linear is None or bool(
            self.linear.fits.get("no-picture", self.linear.fits["whole"]).weights
        )

    @property
    def examples(self) -> list[Meme]:
        return self.retriever.examples if self.retriever else []

    @property
    def labelled(self) -> Sequence[Meme]:
        """Those of the rows that it learnt from which it has kept."""
        if self.training_data:
            return self.training_data.labelled
        return [] if self.definitions else self.examples

    def training_labels(self, meme: Meme) -> list[str] | None:
        """The labels with which the run was given this very meme."""
        known = (self._labelled_by_mark.get(mark) for mark in identity_marks(meme))
        same = (own for own in known if own and len({own.image_hash, meme.image_hash} - {""}) < 2)
        return next((list(own.labels) for own in same), None)

    @cached_property
    def _labelled_by_mark(self) -> dict[tuple[str, ...], Meme]:
        memes = [*(self.training_data.validation if self.training_data else ()), *self.labelled]
        return {mark: meme for meme in memes if not meme.is_invented for mark in identity_marks(meme)}

    @property
    def block_widths(self) -> dict[str, int]:
        widths = {name: own.shape[1] for name, own in self.linear.anchors.items()} if self.linear else {}
        if self.definitions:
            maps = {TEXT_EMBEDDING: self.definitions.text_map, PICTURE: self.definitions.picture_map}
            widths |= {block.name: own.shape[1] - 1 for block, own in maps.items() if own.size}
        if self.retriever:
            widths |= {block.name: self.retriever.vectors.shape[2] for block in EMBEDDINGS}
        return widths

    def heads(self, backbone: "Backbone | None") -> tuple[dict[str, Head], dict[str, Head]]:
        """By name, the heads that read a meme with its reasoning, and those that read its text alone."""
        heads: dict[str, Head] = {"linear": self.linear} if self.linear else {}
        heads |= {"definitions": self.definitions} if self.definitions else {}
        if backbone and self.bart_folder:
            from m3h_local.classifier.bart.head import BartHead

            heads["bart"] = BartHead(backbone, self._bart_copy)
        return heads, heads | ({"linear": self.text_linear} if self.text_linear else {})

    def settings_on(self, machine: Settings) -> Settings:
        """The machine's settings, with those that define the model taken from the run."""
        fixed = (*_FIXED_SETTINGS, *(f"{role}." for role in optional_roles()))
        values: dict[str, object] = {f"{role}.model": "" for role in optional_roles()}
        values |= dict.fromkeys(QUANTIZED, "none")  # As in every run that does not record them.
        values |= {key: value for key, value in self.manifest.settings.items() if key.startswith(fixed)}
        values |= {f"{role}.model": model.name for role, model in self.manifest.models.items()}
        asked = machine.flat()
        for key in sorted(machine.chosen & values.keys()):
            if key.endswith(".model") and values[key] and asked[key]:  # A copy of the run's model.
                del values[key]
            elif asked[key] != values[key] and (key != "picture.model" or values[key]):
                log.warning(f"The run was trained with {key}={values[key]}, so {asked[key]} is not used.")
        if not self.uses_reasoning and "reasoner.engine" not in machine.chosen:
            values["reasoner.engine"] = "none"
        return machine.updated(values, chosen=False)

    def revision(self, setting: str, settings: Settings) -> str | None:
        """The revision that the run was trained on, unless the setting names another model."""
        record = next((m for role, m in self.manifest.models.items() if f"{role}.model" == setting), None)
        return record.revision if record and settings.flat()[setting] == record.name else None

    def save(self, folder: str | Path) -> None:
        with staged(Path(folder), parts=_OPTIONAL_PARTS) as draft:
            draft.mkdir()
            (draft / MODEL_CARD).write_text(
                model_card(self.manifest, self.labelled or self.examples), encoding="utf-8"
            )
            if self.retriever:
                (draft / "index.usearch").write_bytes(self.retriever.index.save() or b"")
            if self.training_data:
                self.training_data.save(draft, Path(folder), {meme.group for meme in self.examples})
            elif self.retriever:
                write_rows(draft / EXAMPLES, (as_row(meme, Path(folder)) for meme in self.examples))
            (draft / "validation.json").write_text(json.dumps(self.tuned_on.as_json()), encoding="utf-8")
            (draft / "views.json").write_text(json.dumps(self.viewed.as_json()), encoding="utf-8")
            for name, head in (
                ("linear", self.linear),
                ("linear-text", self.text_linear),
                ("gate", self.gate),
            ):
                if head:
                    head.save(draft / name)
            if self.definitions:
                self.definitions.save(draft)
            if self.bart_folder:
                shutil.copytree(self._bart_copy, draft / "bart", copy_function=shutil.copyfile)
                shutil.copymode(draft, draft / "bart")
            current = {"format_version": VERSION, "checksums": checksums(draft, but=[MODEL_CARD])}
            write_manifest(draft, self.manifest.model_copy(update=current))
            # safetensors writes files that only their owner can read, and runs are shared.
            for weights in draft.rglob("*.safetensors"):
                shutil.copymode(draft / MODEL_CARD, weights)


def load_run(folder: str | Path) -> Run:
    """Open a folder that `train` wrote."""
    folder = Path(folder).expanduser().resolve()
    # If training replaces the folder meanwhile, the parts that were read may come from two runs.
    while True:
        before = _identity(folder)
        try:
            run = _read_run(folder)
        except (M3HError, OSError):
            if _identity(folder) == before:
                raise
        else:
            if _identity(folder) == before:
                return run


def _identity(folder: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        return (found := (folder / MANIFEST).stat()).st_ino, found.st_mtime_ns
    return None


def _read_run(folder: Path) -> Run:
    if stored_format(folder) != KIND:
        cause = "has no run's manifest.json, or a damaged one" if folder.exists() else "does not exist"
        raise M3HError(f"{folder} {cause}. Give --run a folder that `m3h train` wrote.")
    manifest = upgraded(read_manifest(folder, RunManifest))
    heads, migrate = manifest.decision.weights, with_named_blocks if manifest.format_version < 3 else dict
    try:
        verify(folder, manifest.checksums)
        bart_files = {name: (folder / "bart" / name).read_bytes() for name in _BART_FILES if "bart" in heads}
        linear = KernelRidgeHead.load(folder / "linear", migrate) if "linear" in heads else None
        text_linear = (
            KernelRidgeHead.load(folder / "linear-text", migrate) if linear and manifest.weighing else None
        )
        gate = KernelRidgeHead.load(folder / "gate") if "background" in manifest.data else None
        definitions = DefinitionsHead.load(folder) if "definitions" in heads else None
        viewed = SeenRows()
        if manifest.format_version > 1:
            viewed = SeenRows.model_validate_json((folder / "views.json").read_bytes())
        retriever = _load_retriever(folder) if manifest.settings.get("retrieval.index", True) else None
        if retriever and manifest.format_version < 3:
            manifest.label_counts = label_counts(retriever.examples, manifest.task)
        kept = TrainingData.load(folder) if manifest.keeps_rows else None
        tuned_on = SeenRows.model_validate_json((folder / "validation.json").read_bytes())
    except (OSError, ValueError, KeyError, TypeError, AttributeError, RuntimeError, SafetensorError) as error:
        raise M3HError(f"The run {folder} is damaged ({first_line(error)}). Copy it again.") from error
    bart_folder = folder / "bart" if "bart" in heads else None
    return Run(
        manifest,
        retriever,
        linear,
        bart_folder,
        tuned_on,
        text_linear,
        viewed,
        gate,
        definitions,
        bart_files,
        kept,
        folder,
    )


def _load_retriever(folder: Path) -> Retriever:
    examples = [as_meme(row, folder) for row in read_rows(folder / EXAMPLES) if not row.get("held_out")]
    return Retriever.restore(examples, (folder / "index.usearch").read_bytes())
