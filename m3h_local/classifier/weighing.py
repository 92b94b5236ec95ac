"""How far a run trusts each source of reasoning, against what the text alone says."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
from pydantic import BaseModel, Field

from m3h_local.classifier.decision import Decision, Logits, Probabilities, log_likelihood
from m3h_local.classifier.sheets import Sheet
from m3h_local.records import Indicators, Meme

# For a source that the run never saw. docs/results.md has the rows on which it was chosen.
UNSEEN_SOURCE_WEIGHT = 0.4
Weight = Annotated[float, Field(ge=0, le=1)]


class Weighing(BaseModel):
    """A meme's logits are a weighted mean of those with its reasoning and those without."""

    text_decision: Decision
    text_validation_macro_f1: float
    by_source: dict[str, Weight]
    unseen_source: Weight = UNSEEN_SOURCE_WEIGHT

    @classmethod
    def fit(
        cls, usual: Sheet, reasoned: Probabilities, bare: Sheet, text_logits: Logits, multi_label: bool
    ) -> "Weighing":
        """The logits are those of each sheet's validation rows."""
        truth = bare.truth[bare.validation]
        decision = Decision.fit(text_logits, truth, multi_label)
        text_alone, views = decision.blend(text_logits), usual.views.take(usual.validation)
        twin_of = {text: row for row, text in enumerate(bare.views.take(bare.validation).texts)}
        memes, texts, weights = views.features.memes, views.texts, {}
        for source in sorted(
            {usual.views.features.memes[row].reasoning_source for row in usual.training} - {""}
        ):
            rows = [
                row for row, meme in enumerate(memes) if meme.reasoning_source == source and meme.ocr_text
            ]
            twins = [twin_of[texts[row]] for row in rows]
            weights[source] = _likeliest(reasoned[rows], text_alone[twins], truth[twins], multi_label)
        score = decision.macro_f1(text_logits, truth)
        return cls(text_decision=decision, text_validation_macro_f1=score, by_source=weights)

    def of_source(self, source: str, forced: float | None) -> float:
        return self.by_source.get(source, self.unseen_source) if forced is None else forced

    def of_memes(self, memes: Sequence[Meme], forced: float | None) -> Probabilities:
        def weight(meme: Meme) -> float:
            if meme.ocr_text and any(meme.sections):
                return self.of_source(meme.reasoning_source, forced)
            return 0.0 if meme.ocr_text else 1.0

        return np.array(list(map(weight, memes)))


def _likeliest(
    reasoned: Probabilities, text_alone: Probabilities, truth: Indicators, multi_label: bool
) -> float:
    """With few rows or none, the weight stays near 1."""

    def merit(weight: float) -> float:
        mixed = weight * reasoned + (1 - weight) * text_alone
        return log_likelihood(mixed, truth, multi_label) - (1 - weight) ** 2

    return max((tenths / 10 for tenths in range(11)), key=merit)
