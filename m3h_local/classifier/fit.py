"""Fits a run to a training set: the index, the heads, and the decision that joins them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from m3h_local.data.labels import LeftOut, label_counts
from m3h_local.decision.calibration import Decision, Logits
from m3h_local.decision.out_of_distribution import familiarity_threshold
from m3h_local.decision.source_weights import SourceWeights, likeliest_weight
from m3h_local.features.blocks import BOTH, Parts
from m3h_local.features.retrieval import Retriever, with_neighbors
from m3h_local.features.sentence_embedding import TEXT_EMBEDDING
from m3h_local.heads.linear.learner import LinearLearner
from m3h_local.heads.protocol import Learner
from m3h_local.heads.training_set import TrainingSet
from m3h_local.models.store import StoredModel
from m3h_local.records import Indicators, Meme
from m3h_local.run.manifest import DataRecord, ModelRecord, RunManifest, library_versions
from m3h_local.run.seen_rows import SeenRows
from m3h_local.run.store import Run
from m3h_local.runtime.distributed import ALONE, Ranks
from m3h_local.settings import Settings
from m3h_local.storage.files import digest
from m3h_local.tasks import Task

if TYPE_CHECKING:
    from m3h_local.heads.bart.backbone import Backbone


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
        from m3h_local.heads.bart.learner import BartLearner

        wanted["bart"] = BartLearner(backbone, ranks, zero_config)
    return wanted


@dataclass(frozen=True)
class RunFitter:
    task: Task
    settings: Settings
    learners: Mapping[str, Learner[Any]]
    # By role, the pretrained models behind the features and the heads.
    models: Mapping[str, StoredModel]
    searches_by: Parts = BOTH

    def fit(self, given: TrainingSet, left_out: LeftOut) -> Run | None:
        """Every rank must call this; only the first gets the run."""
        training, validation = given.training.own.features, given.validation.own.features
        retriever = Retriever.build(training, self.searches_by) if self.settings.retrieval.index else None
        rows = self._with_neighbors(self._with_text_views(given), retriever)
        fits = {name: fit for name, learner in self.learners.items() if (fit := learner.fit(rows))}
        if not fits:
            return None
        logits = {name: fit.validation_logits for name, fit in fits.items()}
        decision, scores = self._decide(rows.validation, logits)

        seen, views = given.training.memes, given.where(given.view == "extra")
        data = {"training": training.memes, "validation": validation.memes, "views": views.memes}
        linear, bart = fits.get("linear"), fits.get("bart")
        manifest = RunManifest(
            task=self.task,
            seed=self.settings.seed,
            settings=self.settings.portable(),
            models={role: ModelRecord(name=m.name, revision=m.revision) for role, m in self.models.items()},
            data={name: _record(memes) for name, memes in data.items() if memes},
            label_counts=label_counts(training.memes, self.task),
            left_out=left_out.counts,
            left_out_rows=left_out.rows,
            ocr_sources=sorted({meme.ocr_source for meme in seen} - {""}),
            reasoning_sources=sorted({meme.reasoning_source for meme in seen} - {""}),
            decision=decision,
            weighing=self._weigh_sources(rows, logits, decision),
            familiarity_threshold=familiarity_threshold(
                validation.blocks[TEXT_EMBEDDING], training.blocks[TEXT_EMBEDDING]
            ),
            validation_macro_f1=scores,
            bart=bart.head.record if bart else None,
            libraries=library_versions(),
        )
        return Run(
            manifest,
            retriever,
            linear=linear.head if linear else None,
            text_linear=linear.text_head if linear else None,
            bart_folder=bart.head.folder if bart else None,
            tuned_on=SeenRows.of(given.validation.memes),
            viewed=SeenRows.of(views.training.memes if retriever else seen),
        )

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
        return replace(rows, features=with_neighbors(rows.features, nearest, self.task, retrieval.votes))

    def _decide(self, validation: TrainingSet, logits: Logits) -> tuple[Decision, dict[str, float]]:
        """The run's decision, and the macro-F1 of each head alone and of their blend."""
        # Tuning on extra views too would let a poor source blunt a good one.
        tuning = validation.view == "own" if validation.own.has_reasoning.any() else validation.view != "text"
        truth, blend, head = validation.truth[tuning], _rows_of(logits, tuning), self.settings.classifier.head
        members = {name: {name: own} for name, own in blend.items()} | {head: blend}
        decisions = {name: Decision.fit(own, truth, self.task.multi_label) for name, own in members.items()}
        return decisions[head], {name: decisions[name].macro_f1(own, truth) for name, own in members.items()}

    def _weigh_sources(self, rows: TrainingSet, logits: Logits, decision: Decision) -> SourceWeights | None:
        """Compares each source's validation rows with their text views."""
        validation, multi_label = rows.validation, self.task.multi_label
        if not (is_text := validation.view == "text").any():
            return None
        texts, truth, text_logits = validation.texts, validation.truth, _rows_of(logits, is_text)
        text_decision = Decision.fit(text_logits, truth[is_text], multi_label)
        reasoned, bare, weights = decision.blend(logits), text_decision.blend(logits), {}
        twin_of = {texts[row]: row for row in np.flatnonzero(is_text)}
        for source in sorted({meme.reasoning_source for meme in rows.training.memes} - {""}):
            own = [
                row for row, m in enumerate(validation.memes) if m.reasoning_source == source and m.ocr_text
            ]
            twins = [twin_of[texts[row]] for row in own]
            weights[source] = likeliest_weight(reasoned[own], bare[twins], truth[own], multi_label)
        score = text_decision.macro_f1(text_logits, truth[is_text])
        return SourceWeights(text_decision=text_decision, text_validation_macro_f1=score, by_source=weights)


def _rows_of(logits: Logits, chosen: Indicators) -> dict[str, Any]:
    return {name: own[chosen] for name, own in logits.items()}


def _record(memes: Sequence[Meme]) -> DataRecord:
    content = [[meme.id, meme.labels, meme.ocr_text, meme.sections] for meme in memes]
    return DataRecord(rows=len(memes), digest=digest(content))
