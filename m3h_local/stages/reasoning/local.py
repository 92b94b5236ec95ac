"""Reasoning by a vision-language model in this process."""

from collections.abc import Sequence
from dataclasses import astuple, replace

from m3h_local.data.images.decode import whole_picture
from m3h_local.notices import log
from m3h_local.records import Meme, Sections
from m3h_local.stages.cache.function import CachedFunction, Earlier
from m3h_local.stages.cache.row_store import FORMATS
from m3h_local.stages.reasoning.adapter import Adapter
from m3h_local.stages.reasoning.prompt import EFFECT, QUESTIONS, context
from m3h_local.stages.reasoning.sentences import is_complete, repeats, sentences
from m3h_local.stages.reasoning.timed import timed_reasoning
from m3h_local.stages.vlm.model import VisionModel
from m3h_local.stages.vlm.rules import Decoding


class LocalReasoner:
    def __init__(self, vision: VisionModel) -> None:
        self.vision, self.settings = vision, vision.settings.reasoner
        self.source = f"local:{vision.stored.title}"
        self.adapter = Adapter.open(self.settings.adapter) if self.settings.adapter else None
        self.questions = self.adapter.manifest.questions if self.adapter else QUESTIONS
        if self.adapter:
            if mismatch := self.adapter.mismatch(vision.stored):
                log.warning(mismatch)
            self.source += f"+adapter-{self.adapter.stored.revision[:8]}"

    def function(self) -> CachedFunction[Meme]:
        asked: dict[str, object] = {
            "questions": [astuple(question) for question in self.questions],
            "tokens": self.settings.section_tokens,
        }
        if self.adapter:
            asked["adapter"] = self.adapter.stored.revision
        # Where the precision was `auto`, rows of format 2 under the name of floats may be in eight bits.
        shuns_int8 = (self.settings.quantization, self.vision.settings.precision) == ("none", "auto")
        unnamed = Earlier(1, self.vision.earlier_identity | asked, [1] if shuns_int8 else FORMATS)
        return timed_reasoning(
            self.vision.identity | asked,
            [*self.vision.exact_results(asked), unnamed],
            self.settings.batch_size,
            content=lambda meme: [meme.image_hash, context(meme.ocr_text)],
            load=lambda: self.vision.model,
            reason=self._reason,
        )

    def _reason(self, memes: Sequence[Meme]) -> list[Sections]:
        images = [whole_picture(meme) for meme in memes]
        contexts = [context(meme.ocr_text) for meme in memes]
        decoding = untuned_decoding(self.settings.section_tokens)
        if not self.adapter:
            return list(map(_sections, self.vision.answer(images, contexts, self.questions, decoding)))
        # An adapter has learned where its teacher stops.
        decoding = replace(decoding, is_complete=lambda _: False, no_repeat_ngram=6)
        answers = self.vision.answer(images, contexts, self.questions, decoding, self.adapter.stored)
        return [Sections(*(" ".join(sentences(answer)) for answer in row)) for row in answers]


def untuned_decoding(max_tokens: int) -> Decoding:
    return Decoding(max_tokens, is_complete, min_tokens=6, repetition_penalty=1.1, no_repeat_ngram=4)


def _sections(answers: Sequence[str]) -> Sections:
    cause, effect, figurative, mental_state = (
        sentences(question.opening + answer) for question, answer in zip(QUESTIONS, answers, strict=True)
    )
    new = [sentence for sentence in effect if not repeats(sentence.removeprefix(EFFECT.opening), cause[0])]
    return Sections(" ".join([cause[0], *new[:1]]), " ".join(figurative), " ".join(mental_state))
