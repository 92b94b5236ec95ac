"""Fits the page's classifier as `train` would, and measures what more labels would bring."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from m3h_local.analysis.metrics import f1_scores
from m3h_local.api.asking.pilot import Finding, Pilot
from m3h_local.api.asking.questioner import Questioner
from m3h_local.api.basis import classifier_of
from m3h_local.api.codebook import Codebook
from m3h_local.api.training.inputs import TrainingInputs
from m3h_local.api.training.rows import training_set
from m3h_local.api.training.start import Start, labels_for, prior_for
from m3h_local.app.decisions import Decisions
from m3h_local.app.entries import Labels
from m3h_local.app.saving import why_unsaveable
from m3h_local.classifier.answers import AnswerTerm
from m3h_local.classifier.classifier import Classifier
from m3h_local.classifier.definitions.head import DefinitionsHead
from m3h_local.classifier.run.recording import run_of, with_rows
from m3h_local.classifier.run.store import Run
from m3h_local.classifier.run.training_data import TrainingData
from m3h_local.classifier.training_set import TrainingSet
from m3h_local.data.groups import assign_groups
from m3h_local.data.labelled import labelled_memes
from m3h_local.data.labels import LeftOut
from m3h_local.data.sources import load
from m3h_local.data.splits import deal_folds
from m3h_local.errors import M3HError
from m3h_local.label_space import LabelSpace
from m3h_local.records import Meme
from m3h_local.stages.supplied import as_supplied
from m3h_local.tasks import Task

FEWEST_ROWS = 5
CURVE_SHARES, FOLDS = (0, 0.25, 0.5, 1), 5


def identity(meme: Meme) -> tuple[str, ...]:
    return meme.id, meme.image_hash, meme.ocr_text


@dataclass(frozen=True)
class Lesson:
    classifier: Classifier
    # None if they were too few, and the definitions stand alone.
    rows: TrainingSet | None
    decided: Sequence[Meme]
    left_out: LeftOut


class Learning:
    """With an `earlier` run, the decisions are added to its rows. It writes no reasoning for them."""

    def __init__(self, task: Task, decisions: Decisions, questioner: Questioner, earlier: Run | None) -> None:
        self.task, self.decisions, self.questioner, self.earlier = task, decisions, questioner, earlier
        self.pipeline, self._answers = questioner.pipeline, dict[bool, AnswerTerm | None]()
        self._collection: Sequence[Meme] = ()
        self._priors: dict[bool, DefinitionsHead | None] = {}
        self._strays: tuple[object, list[Meme]] = ([], [])

    def adapt_to(self, collection: Sequence[Meme]) -> None:
        """An earlier run's definitions stay as they are."""
        self._collection, self._answers = assign_groups(collection), {}
        self._priors = self._priors if self.earlier else {}

    @cached_property
    def earlier_classifier(self) -> Classifier:
        assert self.earlier
        return self.questioner.checked(classifier_of(self.earlier, self.pipeline), self.decisions.pool.memes)

    def learn(self, labelled: Mapping[int, Labels]) -> Lesson:
        memes = [self.decisions.as_meme(row, own) for row, own in labelled.items()]
        decided = as_supplied([*self._decided_elsewhere(), *memes], self.pipeline.settings.reasoner.engine)
        decided = [replace(meme, error="") if meme.ocr_text else meme for meme in decided]
        data = self._kept.with_added(decided)[0] if self.earlier else TrainingData(decided)
        labels = LabelSpace.with_none(self.task)
        if self.earlier:
            labels = labels_for(self.task, data, self.earlier)
        self.pipeline.find_models(data.labelled)
        left_out = LeftOut()
        rows = training_set(
            replace(data, labelled=self.questioner.cached(data.labelled)), labels, self.pipeline, left_out
        )
        return Lesson(*self._fit(rows), decided, left_out)

    def run(self, lesson: Lesson) -> Run:
        """Of the very classifier that makes the suggestions."""
        if obstacle := why_unsaveable(self.earlier, self.decisions.path):
            raise M3HError(obstacle)
        if lesson.rows is None:
            raise M3HError(f"Label {FEWEST_ROWS} memes first, of two labels at least.")
        run = run_of(lesson.classifier, self.pipeline.settings, self.pipeline.models)
        return with_rows(run, lesson.rows, lesson.left_out, self.pipeline.settings)

    def curve(self, lesson: Lesson) -> Iterator[dict[int, float] | None]:
        """Macro-F1 on the decided memes by how many were learnt, after a None for each fit that it takes.

        The other rows are always learnt. Every point scores the same memes in the same folds, so the slope is
        fair even where the memes were picked for being hard.
        """
        if (rows := lesson.rows) is None:
            yield {}
            return
        known, curve = set(map(identity, lesson.decided)), dict[int, float]()
        own = rows.own.where([identity(meme) in known for meme in rows.own.memes])
        folds = np.array(deal_folds(own.memes, min(FOLDS, len(set(own.group))), 0))
        order = np.random.default_rng(0).permutation(len(own))
        truth = rows.labels.scored.indicators(meme.labels for meme in own.memes)
        for share in CURVE_SHARES:
            predicted = np.zeros_like(truth)
            for fold in np.unique(folds):
                others, held = order[folds[order] != fold], np.flatnonzero(folds == fold)
                unlearnt = np.isin(rows.origin, own.origin[others[round(share * len(others)) :]])
                classifier = self._fit(rows.where(~unlearnt & ~np.isin(rows.group, own.group[held])))[0]
                chosen = classifier.predict(own.features.take(held).without_reasoning()).chosen
                predicted[held] = chosen[:, : truth.shape[1]]
                yield None
            curve[round(share * len(own) * (1 - 1 / FOLDS))] = f1_scores(truth, predicted).macro_f1
        yield curve

    def _fit(self, rows: TrainingSet) -> tuple[Classifier, TrainingSet | None]:
        """With too few rows, or only one label among them, the definitions stand alone."""
        settings, prior = self.pipeline.settings, self._prior(rows.labels)
        answers = self._term(rows.labels, prior) if prior else None
        if len(rows.own) < FEWEST_ROWS or len(np.unique(rows.truth, axis=0)) < 2 or len(set(rows.group)) < 2:
            head = prior or Codebook(rows.labels, self.pipeline).head()
            return replace(Classifier.of_definitions(rows.labels, head, settings), answers=answers), None
        rows = rows.held_out(settings)
        return Start(rows, prior, prior, answers).fit(settings), rows

    def _term(self, labels: LabelSpace, prior: DefinitionsHead) -> AnswerTerm | None:
        """From the answers that the cache has for the collection."""
        if labels.learns_none not in self._answers:
            has_some = any(meme.answers for meme in self._collection)
            finding = (
                Pilot(self.questioner, prior).without_labels(self._collection) if has_some else Finding()
            )
            self._answers[labels.learns_none] = finding.term
        return self._answers[labels.learns_none]

    def _prior(self, labels: LabelSpace) -> DefinitionsHead | None:
        if labels.learns_none not in self._priors:
            collection = () if self.earlier else self._collection
            prior = prior_for(self._kept.labelled, labels, self.pipeline, collection, self.earlier)
            self._priors[labels.learns_none] = prior
        return self._priors[labels.learns_none]

    @cached_property
    def _kept(self) -> TrainingData:
        """A run that has not kept all its data still lends the rows that it has."""
        with suppress(M3HError):
            return TrainingInputs(earlier=self.earlier).kept()
        return TrainingData(self.earlier.labelled if self.earlier else ())

    def _decided_elsewhere(self) -> list[Meme]:
        """The file's rows for memes that this input lacks."""
        if (entries := self.decisions.usable_strays()) != self._strays[0]:
            loaded = load(entries, self.task, self.pipeline.settings) if entries else None
            memes = labelled_memes(loaded, self.task, LeftOut()) if loaded else []
            self._strays = entries, self.pipeline.read(memes, text_only=True, redo=False, quiet=True)
        return self._strays[1]
