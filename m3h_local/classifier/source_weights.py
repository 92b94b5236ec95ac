"""How far a run trusts each source of reasoning, against what the text alone says."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
from pydantic import BaseModel, Field

from m3h_local.classifier.calibration import Decision, Probabilities, log_likelihood
from m3h_local.records import Indicators, Meme

# For a source that the run never saw. Chosen on AxiOM's validation rows, with SmolVLM's reasoning.
UNSEEN_SOURCE_WEIGHT = 0.4
Weight = Annotated[float, Field(ge=0, le=1)]


class SourceWeights(BaseModel):
    """A meme's logits are a weighted mean of those with its reasoning and those without."""

    text_decision: Decision
    text_validation_macro_f1: float
    by_source: dict[str, Weight]
    unseen_source: Weight = UNSEEN_SOURCE_WEIGHT

    def tempered(self, factor: float) -> "SourceWeights":
        return self.model_copy(update={"text_decision": self.text_decision.tempered(factor)})

    def of_source(self, source: str, forced: float | None) -> float:
        return self.by_source.get(source, self.unseen_source) if forced is None else forced

    def of_memes(self, memes: Sequence[Meme], forced: float | None) -> Probabilities:
        def weight(meme: Meme) -> float:
            if meme.text and any(meme.sections):
                return self.of_source(meme.reasoning_source, forced)
            return 0.0 if meme.text else 1.0

        return np.array(list(map(weight, memes)))


def likeliest_weight(
    reasoned: Probabilities, text_alone: Probabilities, truth: Indicators, multi_label: bool, usual: float
) -> float:
    """With few rows or none, the weight stays near the usual one."""

    def merit(weight: float) -> float:
        mixed = weight * reasoned + (1 - weight) * text_alone
        return log_likelihood(mixed, truth, multi_label) - (usual - weight) ** 2

    return max((tenths / 10 for tenths in range(11)), key=merit)
