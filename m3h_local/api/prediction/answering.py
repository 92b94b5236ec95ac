"""Asks the reasoner about the memes whose label its answers could change."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import expit

from m3h_local.api.asking.pilot import SIZES, Pilot
from m3h_local.api.asking.questioner import Questioner
from m3h_local.api.prediction.checks import features_for
from m3h_local.classifier.answers import defined_columns
from m3h_local.classifier.classifier import Classifier
from m3h_local.classifier.run.store import Run
from m3h_local.classifier.verdicts import Verdicts
from m3h_local.notices import count, log
from m3h_local.records import Indicators, Meme
from m3h_local.stages.cache.chunks import Progress, in_chunks

# In standard deviations, the answers that are likely to give a meme a label, and to take or change one.
REACH_WITHOUT_LABEL, REACH_WITH_LABEL = 2.7, 1.8


@dataclass(frozen=True)
class Answered:
    classifier: Classifier
    # With the answers that count.
    memes: list[Meme]
    questions: Mapping[str, str] = field(default_factory=dict)
    # By picture and caption, the answers of a pilot. They are shown, but a saved run would not ask for them.
    tried: Mapping[tuple[str, str], Mapping[str, float | None]] = field(default_factory=dict)

    def probabilities(self, meme: Meme) -> dict[str, float | None] | None:
        answers = meme.answers or self.tried.get((meme.image_hash, meme.ocr_text), {})
        log_odds = {label: answers.get(question) for label, question in self.questions.items()}
        found = {
            label: None if own is None else round(float(expit(own)), 4) for label, own in log_odds.items()
        }
        return found if answers else None


def answered(questioner: Questioner, classifier: Classifier, run: Run | None, memes: list[Meme]) -> Answered:
    """A run brings the answers' weight with it. Definitions learn it from a pilot."""
    is_of_use = run is None or questioner.asks_all or classifier.weighs_answers
    if not (is_of_use and questioner.is_ready_for(memes)):
        return Answered(classifier, memes)
    tried: Sequence[Meme] = ()
    if run is None and (definitions := classifier.definitions):
        pilot = Pilot(questioner, definitions)
        # What is not adapted to a collection takes no weight from it either.
        finding = pilot.without_labels(memes if definitions.adapted_to else ())
        classifier, tried = replace(classifier, answers=finding.term), finding.tried
        if finding.term and not tried:
            tried = pilot.answered(list(filter(questioner.can_ask, memes))[: SIZES[0]])
    if questioner.asks_all or classifier.weighs_answers:
        memes = _with_answers(questioner, classifier, run, memes)
    return Answered(
        classifier, memes, questioner.questions, {(m.image_hash, m.ocr_text): m.answers for m in tried}
    )


def _with_answers(
    questioner: Questioner, classifier: Classifier, run: Run | None, memes: Sequence[Meme]
) -> list[Meme]:
    askable = [row for row, meme in enumerate(memes) if questioner.can_ask(meme)]
    filled, progress, done = list(memes), Progress("Considered", len(askable)), 0
    for part in in_chunks(askable):
        seen = features_for(classifier, run, questioner.pipeline, [memes[row] for row in part])
        verdicts = classifier.predict(seen)
        is_open = np.ones(len(part), bool) if questioner.asks_all else _could_change(classifier, verdicts)
        scores = verdicts.scores[is_open][:, defined_columns(classifier.labels.scored)]
        rows = np.array(part)[is_open].tolist()
        for row, meme in zip(rows, questioner.ask([memes[row] for row in rows], scores), strict=True):
            filled[row] = meme
        progress.report(done := done + len(part))
    asked = f"{sum(bool(meme.answers) for meme in filled):,} of {count(len(memes), 'meme')}"
    rest = " The others have a clear label, or no picture."
    if classifier.weighs_answers:
        log.info(f"Answers count for {asked}." + rest * (not (questioner.asks_all or questioner.has_gaps)))
    else:
        log.info(f"Answers are shown for {asked}, but they have no weight in the labels.")
    return filled


def _could_change(classifier: Classifier, verdicts: Verdicts) -> Indicators:
    assert classifier.answers
    task = classifier.labels.scored
    reach = np.where(
        verdicts.chosen[:, defined_columns(task)].any(axis=1), REACH_WITH_LABEL, REACH_WITHOUT_LABEL
    )
    logits = classifier.answer_scale * classifier.answers.weight * classifier.answers.logits_a_deviation
    return np.asarray(verdicts.margins(task.multi_label) < reach * logits)
