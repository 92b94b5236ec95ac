"""Transcription by the vision-language model, for machines without PaddleOCR's weights."""

from collections.abc import Sequence
from dataclasses import astuple

from PIL import Image

from m3h_local.stages.vision_model import Question, Style, VisionModel

# Without the opening, a small model describes the picture instead.
QUESTION = Question("Write out all the text in this image, word for word.", 'The text in the image reads: "')


class VlmReader:
    def __init__(self, vision: VisionModel) -> None:
        self.vision = vision
        self.max_tokens = vision.settings.ocr.max_tokens
        self.batch_size = vision.settings.reasoner.batch_size
        self.source = f"vlm:{vision.stored.title}"
        self.identity = vision.identity | {"question": astuple(QUESTION), "tokens": self.max_tokens}

    def read(self, images: Sequence[Image.Image]) -> list[str]:
        style = Style(self.max_tokens, is_complete=lambda text: '"' in text, no_repeat_ngram=8)
        answers = self.vision.answer(images, [""] * len(images), [QUESTION], style)
        return [answer.partition('"')[0].strip() for (answer,) in answers]
