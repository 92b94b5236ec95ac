"""Fits one row of a table and labels the scored memes. Each fit's labels are kept, so a grid resumes."""

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from m3h_local.classifier.features import FeatureExtractor, Features
from m3h_local.classifier.fitting import RunFitter
from m3h_local.classifier.scoring import Scorer
from m3h_local.devices import choose_hardware
from m3h_local.errors import M3HError
from m3h_local.experiments.corpus import Corpus, Partition
from m3h_local.experiments.grids import Arm
from m3h_local.models.store import find_model
from m3h_local.notices import log
from m3h_local.ranks import ALONE
from m3h_local.records import Indicators
from m3h_local.settings import SOURCE_SETTINGS, Settings
from m3h_local.stages.picture_features import PictureEncoder
from m3h_local.stages.row_store import RowStore
from m3h_local.storage import digest
from m3h_local.tasks import Task

if TYPE_CHECKING:
    from m3h_local.classifier.bart_head import BartHead

# Raise it when the same rows and settings would give other labels.
TRIAL_VERSION = 2


class Trial:
    """Building one finds its models, and raises if one cannot be had or the memes lack what it reads."""

    def __init__(self, arm: Arm, corpus: Corpus, task: Task, settings: Settings) -> None:
        self.arm, self.corpus, self.task = arm, corpus, task
        self.settings = settings.updated(arm.overrides)
        self.memes = [arm.reads.of(meme) for meme in corpus.memes]
        if arm.reads.reasoning and not arm.allows_gaps:
            corpus.require("reasoning", [any(meme.sections) for meme in self.memes])
        if arm.sees_picture:
            corpus.require("image", [bool(meme.image_hash) for meme in self.memes])
        self.pictures = PictureEncoder(self.settings) if arm.sees_picture else None
        is_tuned = self.settings.classifier.head != "linear"
        self.backbone = find_model("classifier.model", self.settings) if is_tuned else None
        self.extractor = FeatureExtractor(self.settings)

    def predicted(self, seed: int, folds: int) -> Indicators:
        """The labels given to the corpus's scored rows."""
        return self.predicted_on([self], seed, folds)[0]

    def predicted_on(self, others: Sequence["Trial"], seed: int, folds: int) -> list[Indicators]:
        """The labels that this trial's fits give to the scored rows, as each of the others reads them."""
        settings, store = (
            self.settings.updated({"seed": seed}),
            RowStore(self.settings.cache / "ablation" / "rows.sqlite"),
        )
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
        models = [*self.extractor.models.values(), self.backbone, self.pictures and self.pictures.stored]
        return {model.title: model.revision for model in models if model}

    @cached_property
    def _identity(self) -> str:
        recipe = self.settings.model_dump(
            include={"classifier", "encoder", "retrieval", "training"},
            exclude={"classifier": {"model"}, "encoder": {"model"}, "training": set(SOURCE_SETTINGS)},
        )
        if self.settings.training.any_source and self.arm.reads.reasoning:
            # Two sources may agree word for word, and still be weighed apart.
            weighing = self.settings.training.reasoning_dropout, self.settings.reasoning_weight
            recipe["weighing"] = [self.arm.source, *weighing]
        rows = [[m.id, m.labels, m.group, m.image_hash, m.ocr_text, m.sections] for m in self.memes]
        revisions, precision = list(self.revisions.values()), choose_hardware(self.settings).precision
        return digest(
            [TRIAL_VERSION, self.task.model_dump(), recipe, self.arm.searches_by, revisions, precision, rows]
        )

    @cached_property
    def _features(self) -> Features:
        features = self.extractor.extract(self.memes, self.corpus.known)
        self.extractor.unload()
        _stop_at_failure([meme.error for meme in features.memes])
        if self.pictures:
            features = replace(features, states=self.pictures.encode(self.memes)[:, None])
        return replace(features, searches_by=self.arm.searches_by)

    def _head(self, settings: Settings) -> "BartHead | None":
        if self.backbone is None:
            return None
        from m3h_local.experiments.backbones import BackboneHead

        return BackboneHead(self.backbone, self.task, settings)

    def _fit(self, partition: Partition, settings: Settings, others: Sequence["Trial"]) -> list[Indicators]:
        fitter = RunFitter(self.task, settings, ALONE, bart=self._head(settings))
        training, validation = map(self._features.take, (partition.training, partition.validation))
        run = fitter.fit(
            training, validation, self.extractor.models, self.corpus.left_out, refit=partition.is_held_out
        )
        assert run is not None
        scorer = Scorer(run, fitter.bart, settings)
        verdicts = [scorer.score(other._features.take(partition.scored)) for other in others]
        _stop_at_failure([cause for own in verdicts for cause in own.failures.values()])
        return [own.chosen for own in verdicts]


def _stop_at_failure(errors: list[str]) -> None:
    """Leaving a row out of one fit would make the table's rows incomparable."""
    if error := next(filter(None, errors), None):
        raise M3HError(
            f"A row cannot be scored ({error}). Mend that and repeat the command; finished fits are kept."
        )
