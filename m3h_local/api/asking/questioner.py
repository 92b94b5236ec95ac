"""Puts a codebook's questions to the reasoner, if the settings want that and it can be had."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, cached_property
from typing import TypeVar

import numpy as np

from m3h_local.analysis.metrics import Numbers
from m3h_local.classifier.answers import AnswerTerm
from m3h_local.classifier.classifier import Classifier
from m3h_local.classifier.definitions.wording import is_code, sentences
from m3h_local.errors import M3HError, ModelAbsentError, ModelUnavailableError
from m3h_local.notices import log
from m3h_local.records import Meme
from m3h_local.runtime.models.store import find_model
from m3h_local.runtime.ranks import Ranks
from m3h_local.settings import Settings
from m3h_local.stages.answers.questions import CONTROL, question_of
from m3h_local.stages.pipeline import Pipeline
from m3h_local.stages.reasoning.teacher_client import NoLogProbabilities
from m3h_local.tasks import Task

Result = TypeVar("Result")
MOST_LISTED = 12


def wants_answers(settings: Settings) -> bool:
    """A job that has no reasoning to write still asks, unless it was given `--reasoner none`."""
    engine, chosen = settings.reasoner.engine, settings.chosen
    if engine == "openai":
        return settings.answers.ask != "never" and settings.teacher.answers
    is_implied = engine == "local" or "reasoner.engine" not in chosen
    return settings.answers.ask != "never" and (is_implied or "answers.ask" in chosen)


class Questioner:
    """Unless it `waits`, it only looks answers up in the cache."""

    def __init__(self, outputs: Task, pipeline: Pipeline, *, waits: bool = True) -> None:
        self.outputs, self.pipeline, self.waits = outputs, pipeline, waits
        self.settings, self.asks_all = pipeline.settings, pipeline.settings.answers.ask == "always"
        self.questions = {
            label: " ".join(outputs.questions.get(label, "").split())
            or question_of("" if is_code(label) else label, definition)
            for label, definition in sentences(outputs.defined_labels).items()
        }
        self._answered: Callable[[Sequence[Meme]], list[Meme]] = pipeline.answered
        # Whether an answer that would have been asked for was not in the cache.
        self.has_gaps, self.warn_once = False, cache(log.warning)

    def announce(self) -> None:
        if self.waits:
            lines = [f"\n  {label}: {question}" for label, question in self.questions.items()]
            rest = f"\n  and {len(lines) - MOST_LISTED:,} more" * (len(lines) > MOST_LISTED)
            log.info(f"The reasoner is asked:{''.join(lines[:MOST_LISTED])}{rest}")

    def can_ask(self, meme: Meme) -> bool:
        """By default a meme needs a picture, so that a table of captions never waits for a vision model."""
        return not meme.error and bool(meme.image_hash or (self.asks_all and meme.ocr_text))

    def is_ready_for(self, memes: Sequence[Meme]) -> bool:
        return any(map(self.can_ask, memes)) and self._is_ready

    def checked(self, classifier: Classifier, memes: Sequence[Meme]) -> Classifier:
        """A run is asked the questions that it has weighed, and only by the model that it has weighed."""
        if not ((term := classifier.answers) and term.weight):
            return classifier
        engine, _, model = term.source.partition(":")
        is_same = self._answers_as(term)
        if not any(map(self.can_ask, memes)):
            cause, fix = "no meme has a picture", "--set answers.ask=always"
        elif is_same and wants_answers(self.settings) and self._is_ready:
            self.questions = term.questions
            return classifier
        elif engine == "local":
            cause = "these settings do not ask that model"
            fix = f"--set reasoner.model={model} " * (not is_same) + "--set answers.ask=auto"
        else:
            cause = "each is a paid request"
            fix = f"--reasoner openai --set teacher.model={model} --set teacher.answers=true"
        if self.waits:
            log.warning(
                f"The run weighs the answers of {model}, but goes without, since {cause}. To ask, pass {fix}."
            )
        return replace(classifier, answers=None)

    def led(self, ranks: Ranks, work: Callable[[], Result]) -> Result | None:
        """The first rank does the work, and the others share whatever it asks. Every rank must call this."""

        def with_others(hand_out: Callable[[Sequence[Meme]], list[Meme]]) -> Result:
            self._answered = self.pipeline.answered if self.pipeline.answering.is_remote else hand_out
            try:
                return work()
            finally:
                self._answered = self.pipeline.answered

        return ranks.lead(with_others, lambda memes: self.pipeline.answered(memes, ranks))

    def ask(self, memes: Sequence[Meme], scores: Numbers) -> list[Meme]:
        """About each meme's likeliest labels, by `scores`, so that a long codebook costs no more."""
        most = len(self.questions) if self.asks_all else self.settings.answers.most_labels
        questions, likeliest = list(self.questions.values()), np.argsort(-scores, kind="stable")[:, :most]
        asked = self._asked(memes, [[questions[column] for column in sorted(own)] for own in likeliest])
        self.has_gaps |= any(len(meme.answers) <= min(most, len(set(questions))) for meme in asked)
        return _without_bare_controls(asked)

    def ask_everything(self, memes: Sequence[Meme]) -> list[Meme]:
        return _without_bare_controls(self._asked(memes, [list(self.questions.values())] * len(memes)))

    def cached(self, memes: Sequence[Meme]) -> list[Meme]:
        """With whatever answers an earlier job has left."""
        if not self.is_ready_for(memes):
            return list(memes)
        tried = self._asked(memes, [[]] * len(memes))
        found = iter(self.ask_everything([meme for meme in tried if meme.answers]))
        return [next(found) if meme.answers else meme for meme in tried]

    def _asked(self, memes: Sequence[Meme], questions: Sequence[Sequence[str]]) -> list[Meme]:
        pairs = zip(memes, questions, strict=True)
        asked = [replace(meme, answers=dict.fromkeys([*own, CONTROL])) for meme, own in pairs]
        # A picture that is gone may still have its answers in the cache.
        rows = [row for row, m in enumerate(asked) if not m.image_hash or (m.image and not m.image_error)]
        answered = {}
        try:
            if rows and self.waits and self._is_ready:
                answered = dict(zip(rows, self._answered([asked[row] for row in rows]), strict=True))
        except NoLogProbabilities as error:
            log.warning(f"{error} The labels go without its answers.")
            self._is_ready = False
        except M3HError as error:
            raise type(error)(f"{error} To go without the answers, pass --set answers.ask=never.") from error
        filled = self.pipeline.answering.known([answered.get(row, meme) for row, meme in enumerate(asked)])
        return [
            replace(m, answers={q: own for q, own in m.answers.items() if own is not None}) for m in filled
        ]

    @cached_property
    def _is_ready(self) -> bool:
        settings = self.settings
        if not self.waits:
            return wants_answers(settings) and self._is_at_hand
        if not wants_answers(settings):
            if self.pipeline.answering.is_remote and settings.answers.ask != "never":
                log.info(
                    "The teacher is not asked the codebook's questions, since each is a paid request. "
                    "To ask them, pass --set teacher.answers=true."
                )
            return False
        try:
            return bool(self.pipeline.answering.model)
        except ModelAbsentError as error:
            if settings.chosen & {"reasoner.model", "reasoner.engine", "answers.ask"}:
                raise
            log.warning(f"The codebook's questions are not asked. {error}")
            return False

    @property
    def _is_at_hand(self) -> bool:
        try:
            return self.pipeline.answering.is_remote or bool(
                find_model("reasoner.model", self.settings, download=False)
            )
        except ModelUnavailableError:
            return False

    def _answers_as(self, term: AnswerTerm) -> bool:
        """No model is downloaded just to find that it is another."""
        stage = self.pipeline.answering
        if not stage.is_remote and term.source == f"local:{self.settings.reasoner.model}":
            return True
        return self._is_at_hand and not {term.source, term.revision}.isdisjoint(stage.model)


def _without_bare_controls(memes: Sequence[Meme]) -> list[Meme]:
    """The cache may have it from another codebook, and alone it says nothing."""
    return [replace(meme, answers={}) if meme.answers.keys() == {CONTROL} else meme for meme in memes]
