"""Reasoning by a vision-language model in this process."""

import re
from collections.abc import Sequence
from dataclasses import astuple

from datasets import Value

from m3h_local.data.images import open_image
from m3h_local.data.transcripts import plain_lines
from m3h_local.records import Meme, Sections
from m3h_local.stages.mapping import RowStage, Stage
from m3h_local.stages.reasoning.prompt import QUESTIONS, context
from m3h_local.stages.row_store import Result
from m3h_local.stages.vision_model import Style, VisionModel

ENOUGH_WORDS = 16
_SENTENCE_END = re.compile(r"""(?<!\bMr)(?<!\bMrs)(?<!\bDr)(?<!\bvs)(?<![ .][A-Za-z])[.!?]["”’']?(?=\s|$)""")


class LocalReasoner:
    def __init__(self, vision: VisionModel) -> None:
        self.vision = vision

    @property
    def source(self) -> str:
        return f"local:{self.vision.stored.title}"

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
        images = [open_image(str(meme.image)) for meme in memes]
        style = Style(
            max_tokens=self.vision.settings.reasoner.section_tokens,
            is_complete=is_complete,
            min_tokens=4,
            repetition_penalty=1.1,
            no_repeat_ngram=4,
        )
        answers = self.vision.answer(images, [context(meme.ocr_text) for meme in memes], QUESTIONS, style)
        return [
            {
                name: whole_sentences(question.opening + answer)
                for name, question, answer in zip(Sections._fields, QUESTIONS, row, strict=True)
            }
            for row in answers
        ]


def is_complete(answer: str) -> bool:
    return len(answer.split()) >= ENOUGH_WORDS and len(answer) in _sentence_ends(answer)


def whole_sentences(text: str) -> str:
    """Drop a last sentence that the token limit cut short, unless it is the only one."""
    text = " ".join(plain_lines(text))
    if ends := _sentence_ends(text):
        return text[: ends[-1]]
    return text if text.endswith((".", '."')) else text.rstrip(",;: ") + "…"


def _sentence_ends(text: str) -> list[int]:
    """A full stop inside a quoted caption ends no sentence."""
    return [match.end() for match in _SENTENCE_END.finditer(text) if text.count('"', 0, match.end()) % 2 == 0]
