"""Reads all that a training is given, before any long work: tables, and a run to go on from."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from m3h_local.classifier.run.continuation import advice_on_unkept, unkept_data
from m3h_local.classifier.run.store import Run
from m3h_local.classifier.run.training_data import TrainingData
from m3h_local.classifier.styles import WritingStyle, attributed, styles_of
from m3h_local.data.labelled import check_labels, matched, trainable_memes
from m3h_local.data.labels import LeftOut
from m3h_local.data.loaded import Data, Loaded, Source
from m3h_local.data.posts import require_post_text
from m3h_local.data.relocation import relocated
from m3h_local.data.sources import load
from m3h_local.errors import M3HError
from m3h_local.label_space import LabelSpace
from m3h_local.notices import count, log
from m3h_local.records import STARTER, Meme, VectorKey
from m3h_local.settings import Settings
from m3h_local.stages.reasoning.sections import parse_sections
from m3h_local.tasks import Task, background_table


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

    def read(self, task: Task, settings: Settings, left_out: LeftOut) -> TrainingData:
        data = self.kept()
        tables = _Tables(task, settings, dict(self.earlier.styles) if self.earlier else {})

        def trainable(given: Data | Source | None, otherwise: Sequence[Meme]) -> list[Meme]:
            source = Loaded("The run", list(otherwise)) if given is None else tables.read(given)
            return trainable_memes(source, task, left_out)

        data = replace(
            data,
            labelled=trainable(self.data, data.labelled),
            validation=trainable(self.validation, data.validation),
        )
        for addition in map(tables.read, self.add):
            data, contests = data.with_added(rows := trainable_memes(addition, task, left_out))
            known = count(len(contests), "meme")
            log.info(f"{addition.name} has {count(len(rows), 'row')}, and labels {known} again.")
            for loser, winner in (pair for pair in contests if pair[0].labels != pair[1].labels):
                before, after = (", ".join(own.labels) for own in (loser, winner))
                log.info(f"  {winner.id} is {after}, which was decided later than {before}.")
        check_labels(data.labelled, next(iter(tables.names), "the run"))
        memes = [*data.labelled, *data.validation]
        views = [
            view for own in self.views for view in matched(tables.read(own, with_labels=False), memes).memes
        ]
        background = (
            data.background if self.background is None else _background(self.background, task, settings)
        )
        return replace(data, views=[*views, *data.views], background=background)

    def kept(self) -> TrainingData:
        """The parts of the earlier run's data that nothing replaces."""
        if self.earlier is None:
            if self.data is None:
                raise M3HError("There is nothing to train on. Pass --train DATA, or --from RUN.")
            return TrainingData()
        given = {"--train": self.data, "--background": self.background, "--view": self.views or None}
        if missing := {flag: own for flag, own in unkept_data(self.earlier).items() if given[flag] is None}:
            raise M3HError(advice_on_unkept(self.earlier, missing))
        stored = self.earlier.training_data or TrainingData()
        kept = TrainingData(
            labelled=self._with_pictures(stored.labelled) if self.data is None else (),
            validation=self._with_pictures(stored.validation) if self.validation is None else (),
            views=() if self.views else stored.views,
            background=self._with_pictures(stored.background) if self.background is None else (),
        )
        log.info(_summary(kept))
        return kept

    def _with_pictures(self, memes: Sequence[Meme]) -> list[Meme]:
        """A picture that is gone costs nothing, since the run has its text and its features."""
        assert self.earlier
        model, stored = self.earlier.manifest.models.get("picture"), self.earlier.training_data
        pictured, found = iter(relocated([meme for meme in memes if meme.image_hash], self.images)), []
        for meme in memes:
            meme = next(pictured) if meme.image_hash else meme
            if model and stored and (vector := stored.pictures.get(meme.image_hash)) is not None:
                meme = replace(meme, vectors={VectorKey("picture", model.revision, meme.image_hash): vector})
            found.append(replace(meme, image=None, image_error="") if meme.image_error else meme)
        return found


def _background(data: Data | Source, task: Task, settings: Settings) -> list[Meme]:
    if not LabelSpace.with_none(task).outputs.catch_all:
        raise M3HError(f"The task '{task.name}' ignores none. Take it out of `ignore`, or drop --background.")
    if isinstance(data, str | Path) and str(data) == STARTER and not Path(data).exists():
        log.info("The background is invented: its captions are model-written.")
        data = background_table()
    return load(data, task, settings, with_labels=False).memes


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
    return f"Kept from the run: {listed or 'its task, as its rows come from the flags'}.{absent * bool(gone)}"


@dataclass
class _Tables:
    """Tables with the same columns may hold different models' reasoning, which then gets other names."""

    task: Task
    settings: Settings
    styles: dict[str, WritingStyle]
    names: list[str] = field(default_factory=list)

    def read(self, data: Data | Source, *, with_labels: bool = True) -> Loaded:
        loaded = load(data, self.task, self.settings, with_labels=with_labels)
        require_post_text(loaded.memes, self.settings.post_text if with_labels else (), loaded.name)
        self.names.append(loaded.name)
        parsed = [
            replace(m, sections=parse_sections(m.unparsed_reasoning)) if m.unparsed_reasoning else m
            for m in loaded.memes
        ]
        named = attributed(parsed, self.styles)
        self.styles = styles_of(named) | self.styles
        pairs = zip(loaded.memes, named, strict=True)
        return replace(loaded, memes=[replace(m, reasoning_source=own.reasoning_source) for m, own in pairs])
