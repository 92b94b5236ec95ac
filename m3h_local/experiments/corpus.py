"""The memes of an experiment, the same in every row of its table, and how they are divided."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress

from m3h_local.api.training.rows import usable_splits
from m3h_local.data.groups import by_id
from m3h_local.data.labelled import check_labels, scorable_memes, trainable_memes
from m3h_local.data.labels import LeftOut
from m3h_local.data.loaded import Data, Loaded, Source
from m3h_local.data.posts import require_post_text
from m3h_local.data.sources import load
from m3h_local.data.splits import deal_folds, split_validation
from m3h_local.errors import M3HError
from m3h_local.label_space import LabelSpace, describe_average
from m3h_local.notices import log, some
from m3h_local.records import Meme
from m3h_local.settings import Settings
from m3h_local.stages.pipeline import Pipeline
from m3h_local.stages.reposts import grouped
from m3h_local.stages.supplied import as_supplied
from m3h_local.tasks import Task

# A row of the table is run only if this share of each split has what it reads.
LEAST_COVERAGE = 0.95
_PROTOCOLS = {
    "test": "the test set",
    "validation": "the validation set, each of {folds} folds tuned on the others",
    "training": "{folds}-fold cross-validation by group",
}


class NotRun(Exception):
    """Why a row of the table cannot be filled."""


def memes_for(split: str, source: Loaded, task: Task, left_out: LeftOut) -> list[Meme]:
    """Only test rows are never learnt from, so only they may be a blind sample."""
    return (scorable_memes if split == "test" else trainable_memes)(source, task, left_out)


@dataclass(frozen=True)
class Partition:
    """Row numbers in the corpus."""

    training: list[int]
    validation: list[int]
    scored: list[int]
    is_held_out: bool


@dataclass(frozen=True)
class Corpus:
    memes: list[Meme]
    # Row numbers by split: training, and validation and test if given.
    splits: dict[str, list[int]]
    left_out: LeftOut

    @classmethod
    def read(cls, given: dict[str, Data | Source], task: Task, settings: Settings) -> "Corpus":
        left_out = LeftOut()
        sources = {split: load(data, task, settings) for split, data in given.items()}
        for source in sources.values():
            require_post_text(source.memes, settings.post_text, source.name)
        labelled = {split: memes_for(split, source, task, left_out) for split, source in sources.items()}
        pipeline = Pipeline(settings)
        read = iter(pipeline.read([meme for part in labelled.values() for meme in part]))
        parts = usable_splits(
            {split: [next(read) for _ in own] for split, own in labelled.items()}, pipeline, left_out
        )
        left_out.announce()
        check_labels(parts["training"], sources["training"].name)
        memes: list[Meme] = []
        splits = {}
        for split, part in parts.items():
            if not part:
                raise M3HError(f"No row of {sources[split].name} can be used. Check it with `m3h inspect`.")
            splits[split] = list(range(len(memes), len(memes) + len(part)))
            memes += part
        return cls(memes, splits, left_out)

    @property
    def scored_split(self) -> str:
        return next(split for split in ("test", "validation", "training") if split in self.splits)

    @property
    def scored(self) -> list[int]:
        return self.splits[self.scored_split]

    def labels(self, task: Task) -> LabelSpace:
        return LabelSpace.of(task, (meme.labels for meme in self.memes))

    def protocol(self, task: Task, folds: int) -> str:
        """How the rows are scored, and which labels the average covers."""
        labels, way = self.labels(task), _PROTOCOLS[self.scored_split].format(folds=folds)
        averaged = labels.averaged(self.memes[row].labels for row in self.scored)
        return f"{way}, {describe_average(averaged, labels.scored.labels)}"

    def scored_groups(self, settings: Settings) -> list[str]:
        """Those that `evaluate` would give the scored rows, so that both draw the same bootstrap samples."""
        memes = (self.memes[row] for row in self.scored)
        # Without its picture, a meme's copies can be known only from the group that it has.
        scored = [meme if meme.image_error else replace(meme, group="") for meme in memes]
        return [meme.group for meme in grouped(scored, settings.cache)]

    def partitions(self, folds: int, settings: Settings) -> Iterator[Partition]:
        """Between them they score each row of the last split once, by a fit that it had no part in."""
        if self.scored_split == "test":
            parts = [self.scored]
        else:
            numbers = deal_folds([self.memes[row] for row in self.scored], folds, settings.seed)
            parts = [list(compress(self.scored, [n == fold for n in numbers])) for fold in range(folds)]
        for scored in parts:
            training, validation = (
                sorted(set(self.splits.get(split, ())) - set(scored)) for split in ("training", "validation")
            )
            if validation:
                yield Partition(training, validation, scored, is_held_out=False)
                continue
            memes = [self.memes[row] for row in training]
            _, held = split_validation(memes, settings.training.validation_share, settings.seed)
            groups = {meme.group for meme in held}
            validation = [row for row in training if self.memes[row].group in groups]
            yield Partition(sorted(set(training) - set(validation)), validation, scored, is_held_out=True)

    def with_reasoning(
        self, name: str, tables: Sequence[Data | Source], task: Task, settings: Settings
    ) -> "Corpus":
        """The same memes with another source's reasoning, joined by id."""
        loaded = [load(table, task, settings, with_labels=False) for table in tables]
        ours = by_id(self.memes, "The labelled data")
        supplied = as_supplied([meme for table in loaded for meme in table.memes])
        theirs = by_id(
            [meme for meme in supplied if meme.id in ours and any(meme.sections)], f"--source {name}"
        )
        if unmatched := [meme.id for meme in self.memes if meme.id not in theirs]:
            log.warning(f"--source {name} has no reasoning for {some(unmatched)}.")
        pairs = ((meme, theirs.get(meme.id, Meme(meme.id))) for meme in self.memes)
        memes = [
            replace(
                meme, sections=own.sections, reasoning_source=name, vectors={**own.vectors, **meme.vectors}
            )
            for meme, own in pairs
        ]
        return replace(self, memes=memes)

    def require(self, what: str, has: Sequence[bool]) -> None:
        for split, rows in self.splits.items():
            lacking = sum(not has[row] for row in rows)
            if lacking > (1 - LEAST_COVERAGE) * len(rows):
                raise NotRun(f"{lacking:,} of {len(rows):,} {split} rows have no {what}")
