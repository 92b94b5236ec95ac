"""The term that the reasoner's answers add to a classifier's logits, and how far it is to be trusted."""

from collections.abc import Mapping, Sequence
from statistics import fmean

import numpy as np
from pydantic import BaseModel, ConfigDict

from m3h_local.analysis.metrics import Numbers
from m3h_local.classifier.calibration import log_likelihood
from m3h_local.records import Indicators, Meme
from m3h_local.tasks import Task

# The logits that one standard deviation of a trusted answer adds to the definitions' own.
FULL_WEIGHT = 1.1
# No answer counts for more standard deviations.
LARGEST_DEVIATION = 5.0
# In standard errors, the agreements with the definitions between which answers go from no trust to full.
AGREEMENTS = (1.5, 3.0)
# A head that has learnt from so many rows is expected to need the answers half as much.
HALF_WEIGHT_ROWS = 200
# How firmly the weight and the midpoint are held at their defaults, and the least weight worth asking for.
WEIGHT_PULL, MIDPOINT_PULL, LEAST_WEIGHT = 4.0, 2.0, 0.2


class AnswerTerm(BaseModel):
    """Its lists have an entry for each defined label."""

    model_config = ConfigDict(frozen=True)

    # The model that answered. Another's answers have other usual values.
    source: str
    revision: str
    questions: dict[str, str]
    # The answer for a meme that the label does not suit, and the standard deviations in a unit above that.
    usual: list[float]
    scales: list[float]
    # The logits for one standard deviation, and the deviation that speaks neither for a label nor against it.
    weight: float = 0.0
    midpoint: float = 0.0

    @classmethod
    def calibrated(
        cls, model: tuple[str, str], questions: Mapping[str, str], memes: Sequence[Meme], matches: Numbers
    ) -> tuple["AnswerTerm", float]:
        """By regression on the definitions' `matches`. Also gives their agreement, as a t statistic."""
        answers = centred_answers(memes, questions)
        is_asked = ~np.isnan(answers)
        counts = is_asked.sum(axis=0)
        answers, matches = np.nan_to_num(answers), matches * is_asked
        mean_answers, mean_matches = (own.sum(axis=0) / counts.clip(1) for own in (answers, matches))
        answered, matched = (answers - mean_answers) * is_asked, (matches - mean_matches) * is_asked
        # A meme's questions are not independent of each other, so each meme is one observation.
        products = (answered * matched).sum(axis=1)[is_asked.any(axis=1)]
        agreement = (
            products.sum() / (np.sqrt(len(products)) * products.std() + 1e-9) if len(products) > 2 else 0
        )
        slope = max(0.0, products.sum() / ((matched**2).sum() + 1e-9))
        freedom = max(1, (counts - 1).clip(0).sum())
        spread = np.sqrt(((answered - slope * matched) ** 2).sum() / freedom)
        term = cls(
            source=model[0],
            revision=model[1],
            questions=dict(questions),
            usual=(mean_answers - slope * mean_matches).tolist(),
            # A question that was seldom asked has an uncertain usual answer, and counts for less.
            scales=(counts / (counts + 2) / max(spread, 1e-3)).tolist(),
        )
        return term, float(agreement)

    def with_weight(self, weight: float) -> "AnswerTerm":
        return self.model_copy(update={"weight": weight})

    def shifts(self, logits: Numbers, memes: Sequence[Meme], outputs: Task) -> Numbers:
        """What it adds to these logits. It is nothing where a question was not asked."""
        return self._shifts(logits, self._deviations(memes), outputs)

    def fitted(
        self, logits: Numbers, memes: Sequence[Meme], truth: Indicators, outputs: Task, rows: int
    ) -> "AnswerTerm":
        """With the weight that best adds to `logits`, from heads that had not learnt these memes."""
        from scipy.optimize import minimize

        deviations = self._deviations(memes)
        usual = self.weight * HALF_WEIGHT_ROWS / (HALF_WEIGHT_ROWS + rows)

        def candidate(values: Numbers) -> "AnswerTerm":
            return self.model_copy(update={"weight": float(values[0]), "midpoint": float(values[1])})

        def cost(values: Numbers) -> float:
            shifted = logits + candidate(values)._shifts(logits, deviations, outputs)
            pulls = WEIGHT_PULL * (values[0] - usual) ** 2 + MIDPOINT_PULL * values[1] ** 2
            return float(pulls - log_likelihood(shifted, truth, outputs.multi_label))

        best = candidate(minimize(cost, [usual, 0], bounds=[(0, 3 * FULL_WEIGHT), (None, None)]).x)
        return best if best.weight >= LEAST_WEIGHT else self.with_weight(0)

    def _deviations(self, memes: Sequence[Meme]) -> Numbers:
        deviations = (centred_answers(memes, self.questions) - self.usual) * self.scales
        return np.asarray(deviations.clip(-LARGEST_DEVIATION, LARGEST_DEVIATION))

    def _shifts(self, logits: Numbers, deviations: Numbers, outputs: Task) -> Numbers:
        shifts, is_defined = np.zeros(logits.shape), defined_columns(outputs)
        shifts[:, is_defined] = self.weight * np.nan_to_num(deviations - self.midpoint)
        if outputs.multi_label:  # There `none` does not compete with the labels, so it must give way itself.
            shifts[:, ~is_defined] = -rise_of_best(logits, shifts, outputs)[:, None]
        return shifts


def defined_columns(outputs: Task) -> Indicators:
    return np.array([label != outputs.catch_all for label in outputs.labels])


def rise_of_best(logits: Numbers, shifts: Numbers, outputs: Task) -> Numbers:
    """How far the shifts raise the highest of a meme's labels, and so the odds that it has any."""
    before, after = (own[:, defined_columns(outputs)].max(axis=1) for own in (logits, logits + shifts))
    return np.asarray(after - before)


def centred_answers(memes: Sequence[Meme], questions: Mapping[str, str]) -> Numbers:
    """Each meme's log-odds less their mean, so that saying Yes to everything says nothing. NaN if unasked."""
    answers = np.full((len(memes), len(questions)), np.nan)
    for row, meme in enumerate(memes):
        if given := [own for own in meme.answers.values() if own is not None]:
            answers[row] = np.array(list(map(meme.answers.get, questions.values())), float) - fmean(given)
    return answers


def trust_of(agreement: float) -> float:
    return float(np.interp(agreement, AGREEMENTS, (0, 1)))
