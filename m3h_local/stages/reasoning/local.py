"""Reasoning by a vision-language model in this process."""

from collections.abc import Sequence
from dataclasses import astuple

from datasets import Value

from m3h_local.data.framing import shrunk
from m3h_local.data.pictures import picture_of
from m3h_local.records import Meme, Sections
from m3h_local.stages.mapping import RowStage, Stage
from m3h_local.stages.reasoning.prompt import EFFECT, QUESTIONS, context
from m3h_local.stages.reasoning.sentences import is_complete, repeats, sentences
from m3h_local.stages.row_store import Result
from m3h_local.stages.vision_model import Style, VisionModel


class LocalReasoner:
    def __init__(self, vision: VisionModel) -> None:
        self.vision = vision
        self.source = f"local:{vision.stored.title}"

    def stage(self) -> RowStage[Meme]:
        settings = self.vision.settings.reasoner
        stage = Stage(
            name="reasoning",
            version=1,
            identity=self.vision.identity
            | {"questions": [astuple(question) for question in QUESTIONS], "tokens": settings.section_tokens},
            columns={name: Value("string") for name in Sections._fields},
            batch_size=settings.batch_size,
        )
        return RowStage(stage, lambda meme: [meme.image_hash, context(meme.ocr_text)], self._reason)

    def _reason(self, memes: Sequence[Meme]) -> list[Result]:
        images = [shrunk(picture_of(meme)) for meme in memes]
        style = Style(
            max_tokens=self.vision.settings.reasoner.section_tokens,
            is_complete=is_complete,
            min_tokens=6,
            repetition_penalty=1.1,
            no_repeat_ngram=4,
        )
        answers = self.vision.answer(images, [context(meme.ocr_text) for meme in memes], QUESTIONS, style)
        return [dict(_sections(row)._asdict()) for row in answers]


def _sections(answers: Sequence[str]) -> Sections:
    cause, effect, figurative, mental_state = (
        sentences(question.opening + answer) for question, answer in zip(QUESTIONS, answers, strict=True)
    )
    new = [sentence for sentence in effect if not repeats(sentence.removeprefix(EFFECT.opening), cause[0])]
    return Sections(" ".join([cause[0], *new[:1]]), " ".join(figurative), " ".join(mental_state))
