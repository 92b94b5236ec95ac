"""The term that the reasoner's answers add to a classifier's logits, and how far it is to be trusted."""

from collections.abc import Mapping, Sequence
from statistics import fmean

import numpy as np
from pydantic import BaseModel, ConfigDict

from m3h_local.analysis.metrics import Numbers
from m3h_local.classifier.calibration import log_likelihood
from m3h_local.records import Indicators, Meme
from m3h_local.tasks import Task

# At a weight of 1, the logits for one standard deviation; and the deviation that speaks for neither side.
LOGITS_A_DEVIATION, MIDPOINT = 1.5, 0.3
# No answer counts for more standard deviations.
LARGEST_DEVIATION = 5.0
# In standard errors, the agreements with the definitions between which answers go from no trust to full.
AGREEMENTS = (1.5, 3.0)
# One question whose agreement is below this is taken to ask for the opposite of its label.
CONTRARY = -2.0
# A head that has learnt from so many rows is expected to need the answers half as much.
HALF_WEIGHT_ROWS = 200
# How firmly the weight and the midpoint are held at their defaults, and the least weight worth asking for.
WEIGHT_PULL, MIDPOINT_PULL, LEAST_WEIGHT = 16.0, 2.0, 0.15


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
    weight: float = 0.0
    logits_a_deviation: float = LOGITS_A_DEVIATION
    midpoint: float = MIDPOINT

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
        products = answered * matched
        slope = max(0.0, products.sum() / ((matched**2).sum() + 1e-9))
        is_contrary = [_t(own[asked]) < CONTRARY for own, asked in zip(products.T, is_asked.T, strict=True)]
        freedom = max(1, (counts - 1).clip(0).sum())
        spread = np.sqrt(((answered - slope * matched) ** 2).sum() / freedom)
        term = cls(
            source=model[0],
            revision=model[1],
            questions=dict(questions),
            usual=(mean_answers - slope * mean_matches).tolist(),
            # A question that was seldom asked has an uncertain usual answer, and counts for less.
            scales=np.where(is_contrary, 0, counts / (counts + 2) / max(spread, 1e-3)).tolist(),
        )
        # A meme's questions are not independent of each other, so each meme is one observation.
        return term, _t(products.sum(axis=1)[is_asked.any(axis=1)])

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
            pulls = WEIGHT_PULL * (values[0] - usual) ** 2 + MIDPOINT_PULL * (values[1] - MIDPOINT) ** 2
            return float(pulls - log_likelihood(shifted, truth, outputs.multi_label))

        best = candidate(minimize(cost, [usual, MIDPOINT], bounds=[(0, 3), (None, None)]).x)
        return best if best.weight >= LEAST_WEIGHT else self.with_weight(0)

    def _deviations(self, memes: Sequence[Meme]) -> Numbers:
        deviations = (centred_answers(memes, self.questions) - self.usual) * self.scales
        deviations[:, np.equal(self.scales, 0)] = np.nan
        return np.asarray(deviations.clip(-LARGEST_DEVIATION, LARGEST_DEVIATION))

    def _shifts(self, logits: Numbers, deviations: Numbers, outputs: Task) -> Numbers:
        shifts, is_defined = np.zeros(logits.shape), defined_columns(outputs)
        shifts[:, is_defined] = (
            self.weight * self.logits_a_deviation * np.nan_to_num(deviations - self.midpoint)
        )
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


def _t(values: Numbers) -> float:
    return float(values.sum() / (np.sqrt(len(values)) * values.std() + 1e-9)) if len(values) > 2 else 0.0


def trust_of(agreement: float) -> float:
    return float(np.interp(agreement, AGREEMENTS, (0, 1)))
