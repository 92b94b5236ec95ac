"""Transcription by the vision-language model, for machines without PaddleOCR's weights."""

import re
from collections.abc import Sequence
from dataclasses import astuple

from PIL import Image

from m3h_local.data.transcripts import plain_lines, unquote
from m3h_local.stages.ocr.legibility import Transcript
from m3h_local.stages.vlm.model import VisionModel
from m3h_local.stages.vlm.prompts import Question
from m3h_local.stages.vlm.rules import Decoding

# Without the opening, a small model describes the picture instead.
QUESTION = Question("Transcribe the text in this image.", "Text:")
_COMMENTARY = re.compile(
    r"^\s*(?:Th(?:e|is) (?:image|picture|meme) (?:shows|contains|depicts|features)"
    r"|The text is (?:in|written) |There is no (?:\w+ )?text|No text\b)",
    re.MULTILINE,
)


class VlmReader:
    def __init__(self, vision: VisionModel) -> None:
        # In eight bits it loses words.
        self.vision = vision = VisionModel(vision.settings, vision.pool, in_floats=True)
        self.max_tokens = vision.settings.ocr.max_tokens
        self.batch_size = vision.settings.reasoner.batch_size
        self.source = f"vlm:{vision.stored.title}"
        asked = {"question": astuple(QUESTION), "tokens": self.max_tokens}
        self.identity, self.earlier_identity = vision.identity | asked, vision.earlier_identity | asked

    def read(self, images: Sequence[Image.Image]) -> list[Transcript]:
        decoding = Decoding(self.max_tokens, lambda text: bool(_COMMENTARY.search(text)), no_repeat_ngram=8)
        answers = self.vision.answer(images, [""] * len(images), [QUESTION], decoding)
        return [Transcript(transcribed(answer)) for (answer,) in answers]


def transcribed(answer: str) -> str:
    """The meme's text, up to where the model starts to talk about it."""
    return "\n".join(filter(None, map(unquote, plain_lines(_COMMENTARY.split(answer)[0]))))
