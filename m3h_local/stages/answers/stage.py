"""The stage that answers the questions which are open on a meme."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from m3h_local.errors import RowError
from m3h_local.notices import log
from m3h_local.records import Meme
from m3h_local.runtime.ranks import ALONE, Ranks
from m3h_local.stages.answers.local import local_answers
from m3h_local.stages.answers.questions import Asked
from m3h_local.stages.answers.teacher import TeacherAnswers
from m3h_local.stages.cache.row_store import Result
from m3h_local.stages.stage import Stage
from m3h_local.stages.vlm.model import VisionModel


class Answering(Stage[Asked]):
    def __init__(self, vision: VisionModel) -> None:
        super().__init__(vision.settings, vision.pool)
        self._vision, self._causes = vision, set[str]()
        self.is_remote = self.settings.reasoner.engine == "openai"

    @cached_property
    def _teacher(self) -> TeacherAnswers:
        return TeacherAnswers(self.settings)

    @property
    def model(self) -> tuple[str, str]:
        """What answers, named as a source of reasoning is, and its revision."""
        if self.is_remote:
            return self._teacher.source, self._teacher.source
        return f"local:{self._vision.stored.title}", self._vision.stored.revision

    def inputs(self, meme: Meme) -> list[Asked]:
        return [Asked(meme, question) for question, answer in meme.answers.items() if answer is None]

    def prepare(self, memes: Sequence[Meme], ranks: Ranks) -> None:
        self.function = self._teacher if self.is_remote else local_answers(self._vision)
        if memes and self.is_remote:
            self._teacher.consult([own for meme in memes for own in self.inputs(meme)], ranks)

    def known(self, memes: Sequence[Meme]) -> list[Meme]:
        """With those of the answers that the cache has. No model is loaded."""
        self.prepare((), ALONE)
        asked = [(row, item) for row, meme in enumerate(memes) for item in self.inputs(meme)]
        found, filled = self.function.look_up([item for _, item in asked], self.settings.cache), list(memes)
        for (row, item), result in zip(asked, found, strict=True):
            if not isinstance(result, RowError):
                filled[row] = self.fill(filled[row], item, result)
        return filled

    def fill(self, meme: Meme, item: Asked, result: Result) -> Meme:
        return replace(meme, answers={**meme.answers, item.question: float(result["log_odds"])})

    def fail(self, meme: Meme, error: RowError) -> Meme:
        """It can be labelled all the same."""
        if str(error) not in self._causes:
            self._causes.add(str(error))
            log.warning(f"A question about {meme.reference} has no answer ({error}).")
        return meme
