"""Transcription by the vision-language model, for machines without PaddleOCR's weights."""

import re
from collections.abc import Sequence
from dataclasses import astuple

from PIL import Image

from m3h_local.data.transcripts import bare_text
from m3h_local.stages.vision_model import Question, Style, VisionModel

# Without the opening, a small model describes the picture instead.
QUESTION = Question("Transcribe the text in this image.", "Text:")
_COMMENTARY = re.compile(r"^The (?:text|image|picture|meme) (?:is|shows|in|appears)\b", re.MULTILINE)


class VlmReader:
    def __init__(self, vision: VisionModel) -> None:
        self.vision = vision
        self.max_tokens = vision.settings.ocr.max_tokens
        self.batch_size = vision.settings.reasoner.batch_size
        self.source = f"vlm:{vision.stored.title}"
        self.identity = vision.identity | {"question": astuple(QUESTION), "tokens": self.max_tokens}

    def read(self, images: Sequence[Image.Image]) -> list[str]:
        style = Style(self.max_tokens, lambda text: bool(_COMMENTARY.search(text)), no_repeat_ngram=8)
        answers = self.vision.answer(images, [""] * len(images), [QUESTION], style)
        return [bare_text(_COMMENTARY.split(answer)[0]) for (answer,) in answers]
