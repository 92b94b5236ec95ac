"""Fits a run to a training set: the index, the heads, and the decision that joins them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import TYPE_CHECKING, Any

import numpy as np

from m3h_local.classifier.calibration import Decision
from m3h_local.classifier.heads import Learner
from m3h_local.classifier.out_of_distribution import familiarity_threshold
from m3h_local.classifier.relevance import fit_gate
from m3h_local.classifier.retrieval import Retriever, with_neighbors
from m3h_local.classifier.ridge.learner import LinearLearner
from m3h_local.classifier.run.manifest import DataRecord, ModelRecord, RunManifest, library_versions
from m3h_local.classifier.run.seen_rows import SeenRows
from m3h_local.classifier.run.store import Run
from m3h_local.classifier.source_weights import SourceWeights
from m3h_local.classifier.styles import styles_of
from m3h_local.classifier.training_set import TrainingSet
from m3h_local.classifier.tuning import ENOUGH_VALIDATION, Tuner
from m3h_local.data.labels import LeftOut, label_counts
from m3h_local.files import digest
from m3h_local.records import Meme
from m3h_local.runtime.models.store import StoredModel
from m3h_local.runtime.ranks import ALONE, Ranks
from m3h_local.settings import Settings
from m3h_local.stages.features.blocks import BOTH, Features, Parts
from m3h_local.stages.features.registry import recorded_settings
from m3h_local.stages.features.sentence_embedding import EMBEDDINGS, TEXT_EMBEDDING
from m3h_local.tasks import Task

if TYPE_CHECKING:
    from m3h_local.classifier.bart.backbone import Backbone

# Invented examples are far easier than real memes, so logits that are calibrated on them are too large.
STARTER_CONFIDENCE = 0.4


def learners(
    settings: Settings,
    linear: LinearLearner,
    backbone: "Backbone | None",
    ranks: Ranks = ALONE,
    zero_config: dict[str, Any] | None = None,
) -> dict[str, Learner[Any]]:
    """By name, those of the heads that the settings ask for."""
    wanted: dict[str, Learner[Any]] = {} if settings.classifier.head == "bart" else {"linear": linear}
    if backbone:
        from m3h_local.classifier.bart.learner import BartLearner

        wanted["bart"] = BartLearner(backbone, ranks, zero_config)
    return wanted


@dataclass(frozen=True)
class RunFitter:
    task: Task
    # The task with `none`, if the heads are to learn that too.
    outputs: Task
    settings: Settings
    learners: Mapping[str, Learner[Any]]
    # By role, the pretrained models behind the features and the heads.
    models: Mapping[str, StoredModel]
    searches_by: Parts = BOTH
    # The unlabelled memes to which the linear head's prior was adapted.
    adapted_to: int = 0

    def fit(self, given: TrainingSet, left_out: LeftOut, background: Features | None = None) -> Run | None:
        """Every rank must call this; only the first gets the run."""
        training, validation = given.training.own.features, given.validation.own.features
        is_indexed = self.settings.retrieval.index and any(training.blocks[own].any() for own in EMBEDDINGS)
        retriever = Retriever.build(training, self.searches_by) if is_indexed else None
        rows = self._with_neighbors(self._with_text_views(given), retriever)
        fits = {name: fit for name, learner in self.learners.items() if (fit := learner.fit(rows))}
        if not fits:
            return None
        outputs = self.outputs
        scored = self.task if self.task.multi_label else outputs
        tuner = Tuner(rows, outputs.multi_label, self.settings.training.balanced, len(scored.labels))
        members = {name: {name: fit} for name, fit in fits.items()} | {self.settings.classifier.head: fits}
        tuned = {name: tuner.tune(own, tuner.usual) for name, own in members.items()}
        whole, validating = tuned[self.settings.classifier.head], tuner.usual & (rows.split == "validation")
        is_given = whole.predicted[whole.judged & tuner.usual].sum(axis=0)
        is_cross_validated = "linear" in tuned and tuned["linear"].judged.all()
        decision, weighing = self._for_real_memes(whole.decision, tuner.weigh_sources(fits, whole), given.own)
        gate = None
        if background:
            relevant = given.own.where([meme.labels != (outputs.catch_all,) for meme in given.own.memes])
            is_invented = all(meme.is_invented for meme in background.memes)
            gate = fit_gate(relevant.features, background, is_invented=is_invented)

        seen, views = given.training.memes, given.where(given.view == "extra")
        data = {"training": training.memes, "validation": validation.memes, "views": views.memes}
        data["background"] = background.memes if background else ()
        linear, bart = fits.get("linear"), fits.get("bart")
        manifest = RunManifest(
            task=self.task,
            seed=self.settings.seed,
            settings=recorded_settings(self.settings, self.models, is_indexed=is_indexed),
            models={role: ModelRecord(name=m.name, revision=m.revision) for role, m in self.models.items()},
            data={name: _record(memes) for name, memes in data.items() if memes},
            label_counts=label_counts(training.memes, outputs),
            left_out=left_out.counts,
            left_out_rows=left_out.rows,
            ocr_sources=sorted({meme.ocr_source for meme in seen} - {""}),
            reasoning_sources=sorted({meme.reasoning_source for meme in seen} - {""}),
            learnt_none=outputs != self.task,
            scores_none=(scored.with_none() if gate else scored) != self.task and not self.task.multi_label,
            chosen_settings=sorted(self.settings.chosen),
            decision=decision,
            weighing=weighing,
            familiarity_threshold=self._familiarity_threshold(given.own),
            validation_macro_f1={name: tuner.macro_f1(own, validating) for name, own in tuned.items()},
            cross_validated_macro_f1=tuner.macro_f1(tuned["linear"], tuner.usual)
            if is_cross_validated
            else None,
            never_predicted=[
                label for label, is_seen in zip(scored.labels, is_given, strict=False) if not is_seen
            ],
            adapted_to=self.adapted_to,
            bart=bart.head.record if bart else None,
            libraries=library_versions(),
            styles=styles_of(seen),
        )
        return Run(
            manifest,
            retriever,
            linear=linear.head if linear else None,
            text_linear=linear.text_head if linear else None,
            bart_folder=bart.head.folder if bart else None,
            tuned_on=SeenRows.of(given.validation.memes),
            viewed=SeenRows.of(views.training.memes if retriever else seen) | SeenRows.of(data["background"]),
            gate=gate,
        )

    def _for_real_memes(
        self, decision: Decision, weighing: SourceWeights | None, own: TrainingSet
    ) -> tuple[Decision, SourceWeights | None]:
        """Less sure, by the starter's share of the rows. With several labels a meme, that did not help."""
        if self.task.multi_label:
            return decision, weighing
        factor = STARTER_CONFIDENCE ** fmean(meme.is_invented for meme in own.memes)
        if weighing:
            weighing = weighing.model_copy(update={"text_decision": weighing.text_decision.tempered(factor)})
        return decision.tempered(factor), weighing

    def _with_text_views(self, rows: TrainingSet) -> TrainingSet:
        """They are added if the run is to weigh its sources. The training rows come first."""
        if self.settings.training.any_source and rows.training.has_reasoning.any():
            more = rows.with_text_views()
            rows = more if len(set(more.split[more.view == "text"])) == 2 else rows
        return rows.where(np.argsort(rows.split, kind="stable"))

    def _with_neighbors(self, rows: TrainingSet, retriever: Retriever | None) -> TrainingSet:
        retrieval, own = self.settings.retrieval, rows.own
        depth = max(retrieval.examples if "bart" in self.learners else 0, retrieval.votes)
        meme_of = dict(zip(own.origin, own.memes, strict=True))
        originals = [meme_of[origin] for origin in rows.origin]
        nearest = retriever.search(rows.features, depth, originals) if retriever else [[]] * len(rows)
        return replace(rows, features=with_neighbors(rows.features, nearest, self.outputs, retrieval.votes))

    def _familiarity_threshold(self, own: TrainingSet) -> float:
        """Too few validation rows with text are joined by the training rows."""
        captions, validates = own.features.blocks[TEXT_EMBEDDING], own.split == "validation"
        are_few = captions[validates].any(axis=1).sum() < ENOUGH_VALIDATION
        return familiarity_threshold(captions, own.group, ~validates, validates | are_few)


def _record(memes: Sequence[Meme]) -> DataRecord:
    content = [[meme.id, meme.labels, meme.ocr_text, meme.sections] for meme in memes]
    return DataRecord(rows=len(memes), digest=digest(content))
