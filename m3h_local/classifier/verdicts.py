"""What a classifier makes of some memes, as arrays with a row for each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import logit

from m3h_local.analysis.metrics import Numbers
from m3h_local.classifier.calibration import Decision, Logits
from m3h_local.classifier.heads import Head
from m3h_local.errors import RowError
from m3h_local.label_space import LabelSpace
from m3h_local.records import Indicators
from m3h_local.stages.features.blocks import Features


@dataclass(frozen=True)
class ViewLogits:
    """Some rows with their reasoning or without it, and that view's weight in each row's verdict."""

    rows: list[int]
    weights: Numbers
    features: Features
    heads: Mapping[str, Head]
    logits: Logits
    decision: Decision


@dataclass(frozen=True)
class Verdicts:
    # With a column for each scored label. A cutoff is a threshold or, with one label a meme, an offset.
    scores: Numbers
    chosen: Indicators
    cutoffs: Numbers
    # The probability that any label applies; NaN where the classifier cannot say.
    relevance: Numbers
    # What the heads chose among their own outputs, and the memes that the gate turned away all the same.
    chosen_outputs: Indicators
    is_turned_away: Indicators
    views: Sequence[ViewLogits] = ()
    failures: Mapping[int, RowError] = field(default_factory=dict)
    # What the answers added to each of the heads' outputs, and to the gate's log-odds.
    answer_shifts: Numbers = field(default_factory=lambda: np.zeros((0, 0)))
    answer_rise: Numbers = field(default_factory=lambda: np.zeros(0))

    @classmethod
    def of(
        cls, labels: LabelSpace, decision: Decision, blended: Numbers, cutoffs: Numbers, passes: Numbers
    ) -> "Verdicts":
        """`passes` is each meme's chance of passing the gate, or NaN."""
        probabilities, task = decision.squash(blended), labels.scored
        chosen_outputs, gate = decision.choose(probabilities, cutoffs), np.nan_to_num(passes, nan=1)
        relevance = passes
        if catch_all := labels.outputs.catch_all:
            relevance = gate * (1 - probabilities[:, list(labels.outputs.labels).index(catch_all)])
        # The heads' own `none` is no label where a meme can have several, and the gate's may be a new one.
        scores, chosen, cutoffs = (
            widened(own, len(task.labels)) for own in (probabilities, chosen_outputs, cutoffs)
        )
        is_none, is_passed = np.array([own == task.catch_all for own in task.labels]), gate[:, None] >= 0.5
        scores = scores * gate[:, None] + is_none * (1 - gate[:, None])
        if task.multi_label:
            relevance = np.maximum(relevance, scores[:, ~is_none].max(axis=1))
            # The gate scales a score and its threshold alike. A meme that it turns away passes none.
            cutoffs = np.where(is_passed, cutoffs * gate[:, None], 0.5)
        return cls(
            scores, np.where(is_passed, chosen, is_none), cutoffs, relevance, chosen_outputs, gate < 0.5
        )

    def margins(self, multi_label: bool) -> Numbers:
        """In log-odds, how far each meme is from getting other labels."""
        scores, cutoffs = (own.clip(1e-6, 1 - 1e-6) for own in (self.scores, self.cutoffs))
        if multi_label:
            return np.asarray(np.abs(logit(scores) - logit(cutoffs)).min(axis=1))
        return np.asarray(np.log((scores * self.chosen).max(axis=1) / (scores * ~self.chosen).max(axis=1)))


def widened(columns: NDArray[Any], width: int) -> NDArray[Any]:
    """With a last column of zeros for `none` if that is lacking, and without one that is too many."""
    return np.pad(columns, ((0, 0), (0, 1)))[:, :width]
