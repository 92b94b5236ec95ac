"""Reads all that a training is given, before any long work: tables, and a run to go on from."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from m3h_local.classifier.background import load_background
from m3h_local.classifier.run.continuation import advice_on_unkept, unkept_data
from m3h_local.classifier.run.store import Run
from m3h_local.classifier.run.training_data import TrainingData
from m3h_local.classifier.styles import WritingStyle, attributed, styles_of
from m3h_local.data.labelled import check_labels, matched, not_replaced, trainable_memes
from m3h_local.data.labels import LeftOut
from m3h_local.data.loaded import Data, Loaded, Source
from m3h_local.data.prepared import KnownVectors
from m3h_local.data.relocation import relocated
from m3h_local.data.sources import load
from m3h_local.errors import M3HError
from m3h_local.notices import count, log
from m3h_local.records import Meme
from m3h_local.settings import Settings
from m3h_local.stages.reasoning.sections import parse_sections
from m3h_local.tasks import Task


@dataclass(frozen=True)
class TrainingInputs:
    """The arguments of `train` that name data. Each replaces its part of the `earlier` run's."""

    data: Data | Source | None = None
    validation: Data | Source | None = None
    views: Sequence[Data | Source] = ()
    add: Sequence[Data | Source] = ()
    background: Data | Source | None = None
    unlabelled: Data | Source | None = None
    earlier: Run | None = None
    # Where the earlier run's pictures are, if they have moved.
    images: str | Path | None = None

    def read(
        self, task: Task, settings: Settings, left_out: LeftOut
    ) -> tuple[TrainingData, list[KnownVectors]]:
        kept = self._kept()
        tables = _Tables(task, settings, dict(self.earlier.styles) if self.earlier else {})

        def trainable(given: Data | Source | None, otherwise: Sequence[Meme]) -> list[Meme]:
            source = Loaded("The run", list(otherwise)) if given is None else tables.read(given)
            return trainable_memes(source, task, left_out)

        first_added = len(kept.labelled) - kept.added
        labelled = trainable(self.data, kept.labelled[:first_added])
        added, validation = (
            trainable(None, kept.labelled[first_added:]),
            trainable(self.validation, kept.validation),
        )
        for addition in map(tables.read, self.add):
            rows, before = (
                trainable_memes(addition, task, left_out),
                len(labelled) + len(added) + len(validation),
            )
            labelled, added, validation = (not_replaced(own, rows) for own in (labelled, added, validation))
            replaced = before - len(labelled) - len(added) - len(validation)
            log.info(f"{addition.name} adds {count(len(rows), 'row')}, and replaces {replaced:,}.")
            added += rows
        check_labels(labelled + added, task, tables.loaded[0].name if tables.loaded else "the run")
        memes = labelled + added + validation
        views = [
            view for own in self.views for view in matched(tables.read(own, with_labels=False), memes).memes
        ]
        ids = {meme.id for meme in memes}
        views += [view for view in kept.views if view.id in ids]
        background = kept.background
        if self.background is not None:
            tables.loaded.append(load_background(self.background, task, settings))
            background = tables.loaded[-1].memes
        known = [vectors for table in tables.loaded for vectors in table.vectors]
        if self.earlier and kept.pictures:
            known.append(
                KnownVectors("picture", self.earlier.manifest.models["picture"].revision, kept.pictures)
            )
        return TrainingData(labelled + added, len(added), validation, views, background), known

    def _kept(self) -> TrainingData:
        """The parts of the earlier run's data that nothing replaces."""
        if self.earlier is None:
            if self.data is None:
                raise M3HError("There is nothing to train on. Pass --train DATA, or --from RUN.")
            return TrainingData()
        given = {
            "--train": self.data is not None,
            "--background": self.background is not None,
            "--view": self.views,
        }
        if missing := {flag: own for flag, own in unkept_data(self.earlier).items() if not given[flag]}:
            raise M3HError(advice_on_unkept(self.earlier, missing))
        all_of = self.earlier.training_data or TrainingData()
        kept = replace(
            all_of,
            labelled=() if given["--train"] else self._with_pictures(all_of.labelled),
            added=0 if given["--train"] else all_of.added,
            validation=self._with_pictures(all_of.validation) if self.validation is None else (),
            views=() if self.views else all_of.views,
            background=() if given["--background"] else self._with_pictures(all_of.background),
        )
        log.info(_summary(kept))
        return kept

    def _with_pictures(self, memes: Sequence[Meme]) -> list[Meme]:
        """A picture that is gone costs nothing, since the run has its text and its features."""
        pictured = iter(relocated([meme for meme in memes if meme.image_hash], self.images))
        found = [next(pictured) if meme.image_hash else meme for meme in memes]
        return [replace(meme, image=None, image_error="") if meme.image_error else meme for meme in found]


def _summary(kept: TrainingData) -> str:
    pictured = [meme for meme in kept.labelled if meme.image_hash]
    parts = {
        "labelled row": kept.labelled,
        "picture": pictured,
        "validation row": kept.validation,
        "view": kept.views,
        "background meme": kept.background,
    }
    listed = ", ".join(count(len(memes), noun) for noun, memes in parts.items() if memes)
    gone = sum(not meme.image for meme in pictured)
    absent = f" The files of {count(gone, 'picture')} were not found, so their stored features are used."
    return f"Kept from the run: {listed or 'no row'}.{absent * bool(gone)}"


@dataclass
class _Tables:
    """Tables with the same columns may hold different models' reasoning, which then gets other names."""

    task: Task
    settings: Settings
    styles: dict[str, WritingStyle]
    loaded: list[Loaded] = field(default_factory=list)

    def read(self, data: Data | Source, *, with_labels: bool = True) -> Loaded:
        loaded = load(data, self.task, self.settings, with_labels=with_labels)
        self.loaded.append(loaded)
        parsed = [
            replace(m, sections=parse_sections(m.unparsed_reasoning)) if m.unparsed_reasoning else m
            for m in loaded.memes
        ]
        named = attributed(parsed, self.styles)
        self.styles = styles_of(named) | self.styles
        pairs = zip(loaded.memes, named, strict=True)
        return replace(loaded, memes=[replace(m, reasoning_source=own.reasoning_source) for m, own in pairs])
