"""Fits one row of a table and labels the scored memes. Each fit's labels are kept, so a grid resumes."""

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from m3h_local.classifier.classifier import Classifier
from m3h_local.classifier.ridge.learner import LinearLearner
from m3h_local.classifier.training_set import TrainingSet
from m3h_local.errors import M3HError
from m3h_local.experiments.answers import CorpusAnswers
from m3h_local.experiments.arms import Arm
from m3h_local.experiments.corpus import Corpus, NotRun, Partition
from m3h_local.files import digest
from m3h_local.notices import log, some
from m3h_local.records import Indicators
from m3h_local.runtime.devices import choose_hardware
from m3h_local.runtime.models.store import find_model
from m3h_local.settings import SOURCE_SETTINGS, Settings
from m3h_local.stages.cache.row_store import RowStore
from m3h_local.stages.features.blocks import Features
from m3h_local.stages.features.registry import quantization_in_use
from m3h_local.stages.pipeline import Pipeline
from m3h_local.tasks import Task

# Raise it when the same rows and settings would give other labels.
TRIAL_VERSION = 3


class Trial:
    """Building one finds its models, and raises if one cannot be had or the memes lack what it reads."""

    def __init__(
        self, arm: Arm, corpus: Corpus, task: Task, settings: Settings, answers: CorpusAnswers | None = None
    ) -> None:
        self.arm, self.corpus, self.labels = arm, corpus, corpus.labels(task)
        self.task = self.labels.scored
        self.settings = settings.updated(arm.overrides)
        self.memes = [arm.reads.of(meme) for meme in corpus.memes]
        self.term = answers.term if answers and arm.asks else None
        if arm.asks:
            if not answers:
                raise NotRun("the reasoner's answers are turned off, or the memes have no pictures")
            self.memes = answers.added_to(self.memes)
        if arm.reads.reasoning and not arm.allows_gaps:
            corpus.require("reasoning", [any(meme.sections) for meme in self.memes])
        if arm.sees_picture:
            corpus.require("image", [bool(meme.image_hash) for meme in self.memes])
            if lacking := [meme.reference for meme in self.memes if not meme.image_hash]:
                log.warning(f"The image baseline has only the text of {some(lacking)}.")
        is_tuned = self.settings.classifier.head != "linear"
        tuned = {"classifier": find_model("classifier.model", self.settings)} if is_tuned else {}
        self.pipeline = Pipeline(self.settings)
        self.pipeline.find_models(self.memes)
        self.pipeline.choose_embedder(corpus.memes, self.task)
        self.models = self.pipeline.models | tuned
        # One learner serves every seed and fold, so that it can tell when they ask for the same fit.
        self.linear = LinearLearner(self.settings)

    def predicted(self, seed: int, folds: int) -> Indicators:
        """The labels given to the corpus's scored rows."""
        return self.predicted_on([self], seed, folds)[0]

    def predicted_on(self, others: Sequence["Trial"], seed: int, folds: int) -> list[Indicators]:
        """The labels that this trial's fits give to the scored rows, as each of the others reads them."""
        settings = self.settings.updated({"seed": seed})
        store = RowStore(settings.cache / "ablation" / "rows.sqlite")
        predicted = np.zeros((len(others), len(self.memes), len(self.task.labels)), dtype=bool)
        for number, partition in enumerate(self.corpus.partitions(folds, settings), start=1):
            key = digest([self._identity, seed, vars(partition)])
            keys = [key if other is self else digest([key, other._identity]) for other in others]
            if len(found := store.get(keys)) < len(keys):
                log.info(f"Fitting {self.arm.name} with seed {seed}, part {number}.")
                labels = zip(keys, self._fit(partition, settings, others), strict=True)
                found = store.put({own: {"labels": json.dumps(chosen.tolist())} for own, chosen in labels})
            predicted[:, partition.scored] = [json.loads(found[own]["labels"]) for own in keys]
        return list(predicted[:, self.corpus.scored])

    @cached_property
    def revisions(self) -> dict[str, str]:
        return {model.title: model.revision for model in self.models.values()}

    @cached_property
    def _identity(self) -> str:
        recipe = self.settings.model_dump(
            include={"classifier", "encoder", "retrieval", "training"},
            exclude={
                "classifier": {"model"},
                "encoder": {"model", "quantization"},
                "training": set(SOURCE_SETTINGS),
            },
        )
        if self.settings.training.any_source and self.arm.reads.reasoning:
            # Two sources may agree word for word, and still be weighed apart.
            weighing = self.settings.training.reasoning_dropout, self.settings.reasoning_weight
            recipe["weighing"] = [self.arm.source, *weighing]
        recipe |= {key: own for key, own in quantization_in_use(self.settings).items() if own != "none"}
        recipe["fixed_penalty"] = self.linear.fixed_penalty
        if self.term:
            recipe["answers"] = [self.term.model_dump(), [meme.answers for meme in self.memes]]
        rows = [[m.id, m.labels, m.group, m.image_hash, m.text, m.sections] for m in self.memes]
        revisions, precision = list(self.revisions.values()), choose_hardware(self.settings).precision
        return digest(
            [TRIAL_VERSION, self.task.model_dump(), recipe, self.arm.searches_by, revisions, precision, rows]
        )

    @cached_property
    def _features(self) -> Features:
        features = self.pipeline.features(self.memes)
        self.pipeline.pool.release()
        _stop_at_failure([meme.error for meme in features.memes])
        return features

    def _fit(self, partition: Partition, settings: Settings, others: Sequence["Trial"]) -> list[Indicators]:
        bart = None
        if "classifier" in self.models:
            from m3h_local.classifier.bart.learner import BartLearner
            from m3h_local.experiments.backbones import AnyBackbone

            bart = BartLearner(AnyBackbone(self.models["classifier"], self.labels.outputs, settings))
        features = self._features.take(partition.training + partition.validation)
        rows = replace(
            TrainingSet.of(self.labels, features, len(partition.training)), is_held_out=partition.is_held_out
        )
        classifier = Classifier.fit(
            rows, settings, self.linear, bart, self.arm.searches_by, answers=self.term
        )
        verdicts = [classifier.predict(other._features.take(partition.scored)) for other in others]
        _stop_at_failure([str(failure) for own in verdicts for failure in own.failures.values()])
        return [own.chosen for own in verdicts]


def _stop_at_failure(errors: list[str]) -> None:
    """Leaving a row out of one fit would make the table's rows incomparable."""
    if error := next(filter(None, errors), None):
        raise M3HError(
            f"A row cannot be scored ({error}). Mend that and repeat the command; finished fits are kept."
        )
