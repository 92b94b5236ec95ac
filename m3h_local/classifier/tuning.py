"""Makes the choices that follow the heads' fits: their blend, its cutoffs, and the weight of each source."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np

from m3h_local.analysis.metrics import f1_scores
from m3h_local.classifier.answers import AnswerTerm
from m3h_local.classifier.calibration import Decision, Probabilities
from m3h_local.classifier.heads import Fitted
from m3h_local.classifier.source_weights import UNSEEN_SOURCE_WEIGHT, SourceWeights, likeliest_weight
from m3h_local.classifier.training_set import TrainingSet
from m3h_local.classifier.verdicts import Verdicts
from m3h_local.records import Indicators, Meme

# A validation table of this size speaks for itself, since its labels may be mixed otherwise than training's.
ENOUGH_VALIDATION = 50


@dataclass(frozen=True)
class Tuned:
    decision: Decision
    # For each row, logits from heads that had not learnt it; and the rows that have such logits.
    blended: Probabilities
    judged: Indicators

    @property
    def predicted(self) -> Indicators:
        return self.decision.choose(self.decision.squash(self.blended))


@dataclass(frozen=True)
class Validation:
    """How a classifier did on rows that its heads had not learnt."""

    # By head. These rows also chose the epoch, the weights and the thresholds, so the scores run high.
    macro_f1: dict[str, float]
    # Of the linear head on all the labelled rows, each from a fit without its group.
    cross_validated_macro_f1: float | None
    never_predicted: list[str]
    memes: Sequence[Meme]
    verdicts: Verdicts


@dataclass(frozen=True)
class Tuner:
    # The training rows come first.
    rows: TrainingSet
    balanced: bool
    answers: AnswerTerm | None = None

    @property
    def multi_label(self) -> bool:
        return self.rows.labels.task.multi_label

    @cached_property
    def usual(self) -> Indicators:
        """The views to tune on. Extra ones would let a poor source blunt a good one."""
        has_reasoning = self.rows.validation.own.has_reasoning.any()
        return np.asarray(self.rows.view == "own" if has_reasoning else self.rows.view != "text")

    def weighing(self, answers: AnswerTerm | None, fits: Mapping[str, Fitted[Any]]) -> "Tuner":
        """One that adds the answers to every blend, with the weight that they earn beside the heads."""
        if answers is None:
            return self
        plain = self.tune(fits, self.usual)
        own = self.rows.where(judged := plain.judged & (self.rows.view == "own"))
        outputs, size = own.labels.outputs, len(self.rows.own)
        return replace(
            self, answers=answers.fitted(plain.blended[judged], own.memes, own.truth, outputs, size)
        )

    def tune_blend(self, fits: Mapping[str, Fitted[Any]], name: str) -> tuple[Tuned, Validation]:
        """Each head is tuned alone too, for its own score."""
        rows, members = self.rows, {head: {head: fit} for head, fit in fits.items()} | {name: fits}
        tuned = {head: self.tune(own, self.usual) for head, own in members.items()}
        blend, linear = tuned[name], tuned.get("linear")
        is_given = blend.predicted[blend.judged & self.usual].sum(axis=0)
        logits = blend.blended[rows.view == "own"]
        cutoffs = np.broadcast_to(blend.decision.cutoffs, logits.shape)
        return blend, Validation(
            {
                head: self.macro_f1(own, self.usual & (rows.split == "validation"))
                for head, own in tuned.items()
            },
            self.macro_f1(linear, self.usual) if linear and linear.judged.all() else None,
            list(compress(rows.labels.scored.labels, is_given == 0)),
            rows.own.memes,
            Verdicts.of(rows.labels, blend.decision, logits, cutoffs, np.full(len(logits), np.nan)),
        )

    def tune(self, fits: Mapping[str, Fitted[Any]], views: Indicators) -> Tuned:
        """A head that gives logits for its training rows lends them, where validation rows are few."""
        rows, validates = self.rows, self.rows.split == "validation"
        logits = {name: fit.validation_logits for name, fit in fits.items()}
        lent = {name: fit.training_logits for name, fit in fits.items() if fit.training_logits is not None}
        is_pooled = bool(lent) and (rows.is_held_out or len(rows.validation.own) < ENOUGH_VALIDATION)
        tuning = {name: own[views[validates]] for name, own in logits.items()}
        decision = Decision.fit(tuning, rows.truth[views & validates], self.multi_label, next(iter(lent), ""))
        if is_pooled and len(fits) == 1:
            decision = decision.model_copy(update={"weights": dict.fromkeys(fits, 1.0)})
        blended, judged = np.zeros(rows.truth.shape), validates | is_pooled
        blended[validates], blended[~validates] = decision.blend(logits), next(iter(lent.values()), 0)
        if self.answers:
            blended += self.answers.shifts(blended, rows.memes, rows.labels.outputs)
        decision = decision.tuned(blended[judged & views], rows.truth[judged & views], balanced=self.balanced)
        for name, fit in fits.items():
            if fit.prior_bias is not None:
                neutral = decision.weights[name] * fit.prior_bias.astype(np.float64)
                decision = decision.held_near(neutral, rows.truth[judged & views])
        return Tuned(decision, blended, judged)

    def macro_f1(self, tuned: Tuned, chosen: Indicators) -> float:
        scored = slice(len(self.rows.labels.scored.labels))
        return f1_scores(self.rows.truth[chosen, scored], tuned.predicted[chosen, scored]).macro_f1

    def weigh_sources(self, fits: Mapping[str, Fitted[Any]], reasoned: Tuned) -> SourceWeights | None:
        """Compares each source's rows with their text views."""
        rows, texts = self.rows, self.rows.texts
        if not (is_text := rows.view == "text").any():
            return None
        bare, twin_of = self.tune(fits, is_text), {texts[row]: row for row in np.flatnonzero(is_text)}
        sources, weights = Counter(meme.reasoning_source for meme in rows.training.memes), {}
        for source in sorted(sources.keys() - {""}):
            is_its = [meme.reasoning_source == source and bool(meme.text) for meme in rows.memes]
            own = np.flatnonzero(reasoned.judged & is_its)
            twins = [twin_of[texts[row]] for row in own]
            if rows.is_one_label_minority(np.array(is_its)):
                weights[source] = 0.0
                continue
            # A source that the heads have hardly met is trusted no more than a new one.
            usual = 1.0 if 2 * sources[source] >= len(rows.training.own) else UNSEEN_SOURCE_WEIGHT
            weights[source] = likeliest_weight(
                reasoned.blended[own], bare.blended[twins], rows.truth[own], self.multi_label, usual
            )
        score = self.macro_f1(bare, is_text & (rows.split == "validation"))
        return SourceWeights(text_decision=bare.decision, text_validation_macro_f1=score, by_source=weights)
