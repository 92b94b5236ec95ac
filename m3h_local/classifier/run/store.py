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

from safetensors import SafetensorError

from m3h_local.classifier.classifier import Classifier
from m3h_local.classifier.definitions.head import FILE as DEFINITIONS_FILE
from m3h_local.classifier.definitions.head import DefinitionsHead
from m3h_local.classifier.gate import Gate
from m3h_local.classifier.heads import Head
from m3h_local.classifier.retrieval import Retriever
from m3h_local.classifier.ridge.head import KernelRidgeHead
from m3h_local.classifier.run import training_data
from m3h_local.classifier.run.manifest import KIND, VERSION, RunManifest
from m3h_local.classifier.run.migrations import upgraded, with_named_blocks
from m3h_local.classifier.run.model_card import MODEL_CARD, model_card
from m3h_local.classifier.run.training_data import EXAMPLES, SeenRows, TrainingData, write_rows
from m3h_local.classifier.styles import WritingStyle, styles_of
from m3h_local.data.groups import identity_marks
from m3h_local.data.labels import label_counts
from m3h_local.data.languages import ENGLISH, UNKNOWN, UNREAD, language_counts
from m3h_local.errors import M3HError, first_line
from m3h_local.files import read_rows
from m3h_local.label_space import LabelSpace
from m3h_local.records import PREDICTED, Meme
from m3h_local.runtime.storage.atomic import staged
from m3h_local.runtime.storage.manifests import (
    MANIFEST,
    checksums,
    read_manifest,
    stored_format,
    verify,
    write_manifest,
)
from m3h_local.settings import RetrievalSettings
from m3h_local.tasks import Task

FAIR_SHARE = 0.05
_INDEX = "index.usearch"
_OPTIONAL_PARTS = ("linear", "linear-text", "gate", "bart", DEFINITIONS_FILE, _INDEX, *training_data.FILES)
BART_FILES = ("adapter_config.json", "adapter_model.safetensors", "head.safetensors")


@dataclass(frozen=True)
class Run:
    manifest: RunManifest
    # When the run is opened it lacks BART, which needs the pretrained model and is made from `bart_files`.
    classifier: Classifier = field(repr=False)
    # As they were when the run was opened. Training may replace the folder before they are used.
    bart_files: Mapping[str, bytes] = field(default_factory=dict, repr=False)
    tuned_on: SeenRows = field(default_factory=SeenRows, repr=False)
    # What it was trained on beyond the classifier's examples.
    viewed: SeenRows = field(default_factory=SeenRows, repr=False)
    # None if it has learnt from no row, or has not kept them all.
    training_data: TrainingData | None = field(default=None, repr=False)
    # Where it was opened from.
    folder: Path | None = None

    @property
    def task(self) -> Task:
        """With one label a meme, it includes `none` if the run can say that."""
        return self.classifier.labels.scored

    @property
    def examples(self) -> list[Meme]:
        return self.classifier.examples

    @property
    def labelled(self) -> Sequence[Meme]:
        """Those of the rows that it learnt from which it has kept."""
        if self.training_data:
            return self.training_data.labelled
        return self.examples if self.manifest.data else []

    @cached_property
    def bart_folder(self) -> Path:
        folder = Path(tempfile.mkdtemp(prefix="m3h-bart-"))
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        self._write_bart(folder)
        return folder

    @cached_property
    def styles(self) -> Mapping[str, WritingStyle]:
        """Before version 4 they can be had only from the examples, if all of those have one source."""
        if self.manifest.styles or len(sources := self.manifest.reasoning_sources) != 1:
            return self.manifest.styles
        return styles_of(replace(meme, reasoning_source=sources[0]) for meme in self.examples)

    @cached_property
    def languages(self) -> list[str]:
        """Those in which it has learnt a fair share of its rows. Before version 7 the rows alone tell."""
        counts = self.manifest.languages or language_counts(self.labelled)
        known = {code: number for code, number in counts.items() if code not in (UNKNOWN, UNREAD)}
        return [code for code in known if known[code] >= FAIR_SHARE * sum(known.values())] or [ENGLISH]

    def training_labels(self, meme: Meme) -> list[str] | None:
        """The labels with which the run was given this very meme."""
        known = (self._labelled_by_mark.get(mark) for mark in identity_marks(meme))
        same = (own for own in known if own and not own.has_another_picture(meme))
        return next((list(own.labels) for own in same), None)

    @cached_property
    def _labelled_by_mark(self) -> dict[tuple[str, ...], Meme]:
        memes = [*(self.training_data.validation if self.training_data else ()), *self.labelled]
        by_people = (meme for meme in memes if not meme.is_invented and meme.review != PREDICTED)
        return {mark: meme for meme in by_people for mark in identity_marks(meme)}

    def save(self, folder: str | Path) -> None:
        classifier, folder = self.classifier, Path(folder)
        with staged(folder, parts=_OPTIONAL_PARTS) as draft:
            draft.mkdir()
            card = model_card(self.manifest, classifier.labels.outputs, self.labelled or self.examples)
            (draft / MODEL_CARD).write_text(card, encoding="utf-8")
            if classifier.retriever:
                (draft / _INDEX).write_bytes(classifier.retriever.index.save() or b"")
            if self.training_data:
                self.training_data.save(draft, folder, {meme.group for meme in self.examples})
            elif self.examples:
                write_rows(draft / EXAMPLES, (meme.as_row() for meme in self.examples))
            (draft / "validation.json").write_text(json.dumps(self.tuned_on.as_json()), encoding="utf-8")
            (draft / "views.json").write_text(json.dumps(self.viewed.as_json()), encoding="utf-8")
            others = {"linear-text": classifier.text_heads.get("linear"), "gate": classifier.gate}
            for name, head in {**classifier.heads, **others}.items():
                if isinstance(head, KernelRidgeHead | DefinitionsHead | Gate):
                    head.save(draft if name == "definitions" else draft / name)
            if self.bart_files:
                self._write_bart(draft / "bart")
            current = {"format_version": VERSION, "checksums": checksums(draft, but=[MODEL_CARD])}
            write_manifest(draft, self.manifest.model_copy(update=current))
            # safetensors writes files that only their owner can read, and runs are shared.
            for weights in draft.rglob("*.safetensors"):
                shutil.copymode(draft / MODEL_CARD, weights)

    def _write_bart(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        for name, content in self.bart_files.items():
            (folder / name).write_bytes(content)


def load_run(folder: str | Path | Run) -> Run:
    """Open a folder that `train` wrote."""
    if isinstance(folder, Run):
        return folder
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
    try:
        verify(folder, manifest.checksums)
        has_bart, has_views = "bart" in manifest.decision.weights, manifest.format_version > 1
        return Run(
            manifest,
            _read_classifier(folder, manifest),
            {name: (folder / "bart" / name).read_bytes() for name in BART_FILES if has_bart},
            SeenRows.model_validate_json((folder / "validation.json").read_bytes()),
            SeenRows.model_validate_json((folder / "views.json").read_bytes() if has_views else "{}"),
            TrainingData.load(folder) if manifest.keeps_rows else None,
            folder,
        )
    except (OSError, ValueError, KeyError, TypeError, AttributeError, RuntimeError, SafetensorError) as error:
        raise M3HError(f"The run {folder} is damaged ({first_line(error)}). Copy it again.") from error


def _read_classifier(folder: Path, manifest: RunManifest) -> Classifier:
    names, migrate = manifest.decision.weights, with_named_blocks if manifest.format_version < 3 else dict
    heads: dict[str, Head] = {"definitions": DefinitionsHead.load(folder)} if "definitions" in names else {}
    text_heads, retriever = dict[str, Head](), None
    if "linear" in names:
        heads["linear"] = KernelRidgeHead.load(folder / "linear", migrate)
        if manifest.weighing:
            text_heads["linear"] = KernelRidgeHead.load(folder / "linear-text", migrate)
    if manifest.settings.get("retrieval.index", True):
        examples = [Meme.from_row(row) for row in read_rows(folder / EXAMPLES) if not row.get("held_out")]
        retriever = Retriever.restore(examples, (folder / _INDEX).read_bytes())
        if manifest.format_version < 3:
            manifest.label_counts = label_counts(examples, manifest.task)
    return Classifier(
        LabelSpace(manifest.task, manifest.learnt_none, manifest.scores_none),
        heads,
        manifest.decision,
        RetrievalSettings.model_validate(
            {own: manifest.settings.get(f"retrieval.{own}", 0) for own in ("examples", "votes")}
        ),
        retriever,
        manifest.familiarity_threshold,
        manifest.reasoning_sources,
        manifest.weighing,
        text_heads,
        gate=Gate.load(folder / "gate", has_cues=manifest.format_version > 5)
        if "background" in manifest.data
        else None,
        answers=manifest.answers,
        label_counts=manifest.label_counts,
    )
