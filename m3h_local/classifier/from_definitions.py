"""Predicts with no run, from a task alone."""

from collections.abc import Sequence

import numpy as np

from m3h_local.api.codebook import Codebook, representatives
from m3h_local.api.prediction.predictor import Predictor
from m3h_local.classifier.calibration import Decision
from m3h_local.classifier.definitions.head import DefinitionsHead
from m3h_local.classifier.out_of_distribution import familiarity_threshold
from m3h_local.classifier.retrieval import Retriever
from m3h_local.classifier.run.manifest import ModelRecord, RunManifest, library_versions
from m3h_local.classifier.run.seen_rows import SeenRows
from m3h_local.classifier.run.store import Run
from m3h_local.data.labels import label_counts
from m3h_local.data.prepared import KnownVectors
from m3h_local.notices import count, log
from m3h_local.records import Meme
from m3h_local.settings import Settings
from m3h_local.stages.features.blocks import Features
from m3h_local.stages.features.registry import Extractors, recorded_settings
from m3h_local.stages.features.sentence_embedding import TEXT_EMBEDDING
from m3h_local.tasks import Task, has_starter

# It flattens the scores, and changes no label. Unlike a trained run's, it was not fitted to the user's memes.
TEMPERATURE = 2.0


class DefinitionsPredictor(Predictor):
    """Its `run` is the one that made the last predictions."""

    def __init__(self, task: Task, machine: Settings, *, keep_reasoner: bool = False) -> None:
        fixed = {"classifier.head": "linear", "encoder.model": "", "retrieval.votes": 0}
        # The built-in tasks come with explanations. Any other gets them when they are asked for.
        if not has_starter(task) and "reasoner.engine" not in machine.chosen:
            fixed["reasoner.engine"] = "none"
        settings = machine.updated(fixed, chosen=False)
        log.warning(_notice(task))
        if settings.reasoner.engine != "none":
            log.info("Reasoning explains a meme but does not change these labels. --reasoner none skips it.")
        self._task, self._outputs = task, task.with_none()
        self._codebook = Codebook(self._outputs, Extractors(settings))
        self._retriever, self._familiarity = self._index(settings)
        self._prepare(self._run(self._codebook.head(), 0), settings, self._codebook.extractors, keep_reasoner)

    def features(self, memes: Sequence[Meme], known: Sequence[KnownVectors]) -> Features:
        self.extractors.prepare_for(memes)
        if self.extractors.models.keys() != self.run.manifest.models.keys():
            self._use(self._run(self._codebook.head(), 0))
        return super().features(memes, known)

    def _meet(self, memes: Sequence[Meme], known: Sequence[KnownVectors]) -> None:
        head, size = self._codebook.head(), 0
        if self.settings.definitions.adapt and len(sample := representatives(memes)) > 1:
            self._use(self._run(head, 0))
            head, size = self._codebook.adapted_to(self.features(sample, known))
        if size:
            log.info(
                f"The definitions were adapted to {count(size, 'meme')}, so a label depends on the others."
            )
        self._use(self._run(head, size))

    def _index(self, settings: Settings) -> tuple[Retriever | None, float]:
        if not (settings.retrieval.index and (starter := self._codebook.starter)):
            return None, 0.0
        features, everyone = self._codebook.extractors.embedder.extract(starter), np.ones(len(starter), bool)
        groups = np.array([meme.group for meme in starter])
        threshold = familiarity_threshold(features.blocks[TEXT_EMBEDDING], groups, everyone, everyone)
        return Retriever.build(features), threshold

    def _run(self, head: DefinitionsHead, adapted_to: int) -> Run:
        settings, models = self._codebook.extractors.settings, self._codebook.extractors.models
        thresholds = [0.5] * len(self._outputs.labels) if self._task.multi_label else None
        manifest = RunManifest(
            task=self._task,
            seed=settings.seed,
            settings=recorded_settings(settings, models, is_indexed=self._retriever is not None),
            models={role: ModelRecord(name=m.name, revision=m.revision) for role, m in models.items()},
            data={},
            label_counts=label_counts(self._codebook.starter, self._outputs),
            left_out={},
            ocr_sources=[],
            reasoning_sources=[],
            learnt_none=self._outputs != self._task,
            scores_none=self._outputs != self._task and not self._task.multi_label,
            chosen_settings=sorted(settings.chosen),
            decision=Decision(weights={"definitions": 1 / TEMPERATURE}, thresholds=thresholds),
            familiarity_threshold=self._familiarity,
            validation_macro_f1={},
            adapted_to=adapted_to,
            bart=None,
            libraries=library_versions(),
        )
        return Run(manifest, self._retriever, None, None, SeenRows(), definitions=head)


def _notice(task: Task) -> str:
    starter = " and the starter examples, which are model-written and model-labelled" * has_starter(task)
    return (
        f"No run was given, so the labels come from the task's definitions{starter}. "
        "The scores rank the labels, and are not calibrated."
    )
