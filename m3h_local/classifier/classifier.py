"""The classifier: features and labels go in, and scores come out. It knows no file, cache or rank."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any, Literal

import numpy as np
from scipy.special import expit

from m3h_local.analysis.metrics import Numbers
from m3h_local.classifier.answers import AnswerTerm, rise_of_best
from m3h_local.classifier.calibration import Decision
from m3h_local.classifier.definitions.head import DefinitionsHead
from m3h_local.classifier.gate import Gate
from m3h_local.classifier.heads import Head, Learner
from m3h_local.classifier.retrieval import Retriever, familiarity, familiarity_threshold, with_neighbors
from m3h_local.classifier.ridge.head import KernelRidgeHead
from m3h_local.classifier.source_weights import SourceWeights
from m3h_local.classifier.training_set import TrainingSet
from m3h_local.classifier.tuning import ENOUGH_VALIDATION, Tuner, Validation
from m3h_local.classifier.verdicts import Verdicts, ViewLogits
from m3h_local.data.labels import label_counts
from m3h_local.errors import RowError
from m3h_local.label_space import LabelSpace
from m3h_local.records import Floats, Meme
from m3h_local.settings import RetrievalSettings, Settings
from m3h_local.stages.features.blocks import BOTH, EMBEDDINGS, TEXT, TEXT_EMBEDDING, Features, Parts

# Invented examples are far easier than real memes, so logits that are calibrated on them are too large.
STARTER_CONFIDENCE = 0.4
# It flattens the definitions' scores, and changes no label. It was not fitted to the user's memes.
DEFINITIONS_TEMPERATURE = 2.0


@dataclass(frozen=True)
class Classifier:
    """A meme's logits are a weighted mean of those for two views: with its reasoning, and without."""

    labels: LabelSpace
    heads: Mapping[str, Head]
    decision: Decision
    retrieval: RetrievalSettings
    retriever: Retriever | None = None
    familiarity_threshold: float = 0.0
    # The sources of the reasoning that it learnt from. With none, it reads no reasoning.
    reasoning_sources: Sequence[str] = ()
    # If it weighs its sources: the heads that differ for the text alone, and the user's own weight.
    weighing: SourceWeights | None = None
    text_heads: Mapping[str, Head] = field(default_factory=dict)
    reasoning_weight: float | None = None
    # It tells relevant memes from those of a background.
    gate: Gate | None = None
    # What the reasoner's answers add to the heads' blend.
    answers: AnswerTerm | None = None
    # Of the rows that its index was built from.
    label_counts: Mapping[str, int] = field(default_factory=dict)
    # Only straight after `fit`.
    validation: Validation | None = None

    @classmethod
    def fit(
        cls,
        given: TrainingSet,
        settings: Settings,
        linear: Learner[Any],
        bart: Learner[Any] | None = None,
        searches_by: Parts = BOTH,
        *,
        definitions: DefinitionsHead | None = None,
        answers: AnswerTerm | None = None,
    ) -> "Classifier":
        """The gate may use the `definitions`. The rows choose the weight of the `answers`."""
        rows, retriever = as_learnt(given, settings, searches_by)
        learners = {"linear": None if settings.classifier.head == "bart" else linear, "bart": bart}
        fits = {name: learner.fit(rows) for name, learner in learners.items() if learner}
        tuner, own = Tuner(rows, settings.training.balanced).weighing(answers, fits), given.own
        blend, validation = tuner.tune_blend(fits, settings.classifier.head)
        decision, weighing = blend.decision, tuner.weigh_sources(fits, blend)
        if not given.labels.task.multi_label:  # With several labels a meme, this did not help.
            confidence = STARTER_CONFIDENCE ** fmean(meme.is_invented for meme in own.memes)
            decision, weighing = decision.tempered(confidence), weighing and weighing.tempered(confidence)
        validates = own.split == "validation"
        # Too few validation rows with text are joined by the training rows.
        judged = validates | (own.features.have("text")[validates].sum() < ENOUGH_VALIDATION)
        return cls(
            labels=given.labels.gated() if given.background else given.labels,
            heads={name: fit.head for name, fit in fits.items()},
            decision=decision,
            retrieval=settings.retrieval,
            retriever=retriever,
            familiarity_threshold=familiarity_threshold(own.features, ~validates, judged),
            reasoning_sources=sorted({meme.reasoning_source for meme in given.training.memes} - {""}),
            weighing=weighing,
            text_heads={name: fit.text_head for name, fit in fits.items() if fit.text_head},
            reasoning_weight=settings.reasoning_weight,
            gate=Gate.fit(own, given.background, definitions) if given.background else None,
            answers=tuner.answers,
            label_counts=label_counts(given.training.own.memes, given.labels.outputs),
            validation=validation,
        )

    @classmethod
    def of_definitions(
        cls, labels: LabelSpace, head: DefinitionsHead, settings: Settings, examples: Features | None = None
    ) -> "Classifier":
        """One that has seen no label. The `examples` serve as neighbours."""
        thresholds = [0.5] * len(labels.outputs.labels) if labels.task.multi_label else None
        decision = Decision(weights={"definitions": 1 / DEFINITIONS_TEMPERATURE}, thresholds=thresholds)
        plain = cls(labels, {"definitions": head}, decision, settings.retrieval)
        if examples is None:
            return plain
        everyone = np.ones(len(examples.memes), bool)
        return replace(
            plain,
            retriever=Retriever.build(examples),
            familiarity_threshold=familiarity_threshold(examples, everyone, everyone),
            label_counts=label_counts(examples.memes, labels.outputs),
        )

    @property
    def weighs_answers(self) -> bool:
        return bool(self.answers and self.answers.weight)

    @property
    def answer_scale(self) -> float:
        """The definitions' temperature flattens the answers too."""
        return self.decision.weights.get("definitions", 1.0)

    @property
    def basis(self) -> Literal["labels", "definitions"]:
        return "definitions" if "definitions" in self.heads else "labels"

    @property
    def examples(self) -> list[Meme]:
        return self.retriever.examples if self.retriever else []

    @property
    def definitions(self) -> DefinitionsHead | None:
        """Its only head, or its linear head's prior."""
        head = self.heads.get("definitions") or self.heads.get("linear")
        if isinstance(head, KernelRidgeHead):
            return head.prior.definitions if head.prior else None
        return head if isinstance(head, DefinitionsHead) else None

    def view_of(self, meme: Meme) -> Meme:
        """What it is to be shown of a meme."""
        if isinstance(head := self.heads.get("definitions"), DefinitionsHead):
            return head.view_of(meme)
        return meme if self.reasoning_sources else TEXT.of(meme)

    def predict(self, features: Features, neighbors: int = 0) -> Verdicts:
        """A meme that already has an error is not read. Each view holds at least so many `neighbors`."""
        failures = {row: RowError(meme.error) for row, meme in enumerate(features.memes) if meme.error}
        views = list(self._views(features, neighbors, failures))
        blended, cutoffs = np.zeros((2, len(features.memes), len(self.labels.outputs.labels)))
        for view in views:
            blended[view.rows] += view.weights * view.decision.blend(view.logits)
            cutoffs[view.rows] += view.weights * view.decision.cutoffs
        outputs, passes = self.labels.outputs, np.full(len(blended), np.nan)
        shifts, scale = np.zeros(blended.shape), self.answer_scale
        if self.answers:
            shifts = scale * self.answers.shifts(blended / scale, features.memes, outputs)
        rise = rise_of_best(blended, shifts, outputs)
        if self.gate and views:
            passes = expit(self.gate.log_odds(features) + rise)
        verdicts = Verdicts.of(self.labels, self.decision, blended + shifts, cutoffs, passes)
        return replace(verdicts, views=views, failures=failures, answer_shifts=shifts, answer_rise=rise)

    def reasoning_weights(self, memes: Sequence[Meme]) -> Numbers:
        return self.weighing.of_memes(memes, self.reasoning_weight) if self.weighing else np.ones(len(memes))

    def unfamiliar(self, features: Features) -> list[bool | None]:
        """It judges the text, so it has nothing to say of a meme that is known by its picture."""
        captions, known = features.blocks[TEXT_EMBEDDING], np.zeros(len(features.memes), dtype=bool)
        if self.retriever is None:
            return [None] * len(known)
        if captions.any():
            known = familiarity(captions, self.retriever.vectors[:, 0]) >= self.familiarity_threshold
        by_picture = features.have("picture") & ~features.have("text")
        return [
            None if is_seen else not is_known for is_seen, is_known in zip(by_picture, known, strict=True)
        ]

    def _views(
        self, features: Features, neighbors: int, failures: dict[int, RowError]
    ) -> Iterator[ViewLogits]:
        weights, usable = self.reasoning_weights(features.memes), [not meme.error for meme in features.memes]
        ways = [(weights, features, self.heads, self.decision)]
        if self.weighing:
            heads = {**self.heads, **self.text_heads}
            ways.append((1 - weights, features.without_reasoning(), heads, self.weighing.text_decision))
        depth = max(neighbors, self.retrieval.examples * ("bart" in self.heads), self.retrieval.votes)
        for shares, seen, own_heads, decision in ways:
            if rows := np.flatnonzero((shares > 0) & usable).tolist():
                seen = seen.take(rows)
                nearest = self.retriever.search(seen, depth) if self.retriever and depth else [[]] * len(rows)
                seen = with_neighbors(seen, nearest, self.labels.outputs, self.retrieval.votes)
                logits = {name: self._logits(head, seen, rows, failures) for name, head in own_heads.items()}
                yield ViewLogits(rows, shares[rows, None], seen, own_heads, logits, decision)

    def _logits(
        self, head: Head, features: Features, rows: list[int], failures: dict[int, RowError]
    ) -> Floats:
        """A row on which the head fails gets zeros, and joins `failures`."""
        logits = np.zeros((len(rows), len(self.labels.outputs.labels)), np.float32)
        for position, outcome in enumerate(head.logits(features)):
            if isinstance(outcome, RowError):
                failures[rows[position]] = outcome
            else:
                logits[position] = outcome
        return logits


def as_learnt(
    rows: TrainingSet, settings: Settings, searches_by: Parts = BOTH
) -> tuple[TrainingSet, Retriever | None]:
    """The rows as the heads get them, with text views and neighbours; and the index of those neighbours."""
    retrieval, own, training = settings.retrieval, rows.own, rows.training.own.features
    is_indexed = retrieval.index and any(training.blocks[block].any() for block in EMBEDDINGS)
    retriever = Retriever.build(training, searches_by) if is_indexed else None
    if settings.training.any_source and rows.training.has_reasoning.any():
        more = rows.with_text_views()
        rows = more if len(set(more.split[more.view == "text"])) == 2 else rows
    rows = rows.where(np.argsort(rows.split, kind="stable"))
    depth = max(retrieval.examples * (settings.classifier.head != "linear"), retrieval.votes)
    meme_of = dict(zip(own.origin, own.memes, strict=True))
    originals = [meme_of[origin] for origin in rows.origin]
    nearest = retriever.search(rows.features, depth, originals) if retriever and depth else [[]] * len(rows)
    features = with_neighbors(rows.features, nearest, rows.labels.outputs, retrieval.votes)
    return replace(rows, features=features), retriever
