"""Chooses the engine that reads memes, and makes a stage of it."""

from collections.abc import Sequence
from typing import Protocol

from datasets import Value
from PIL import Image

from m3h_local.data.images import open_image
from m3h_local.errors import ModelUnavailableError, first_line
from m3h_local.notices import log
from m3h_local.records import Meme
from m3h_local.settings import OcrSettings, Settings
from m3h_local.stages.mapping import RowStage, Stage
from m3h_local.stages.ocr.paddle import PaddleReader
from m3h_local.stages.ocr.vlm import VlmReader
from m3h_local.stages.row_store import Result
from m3h_local.stages.vision_model import VisionModel


class TextReader(Protocol):
    source: str
    identity: dict[str, object]
    batch_size: int

    def read(self, images: Sequence[Image.Image]) -> list[str]: ...


def choose_reader(settings: Settings, vision: VisionModel) -> TextReader:
    ocr, default = settings.ocr, OcrSettings()
    if ocr.engine == "vlm":
        return VlmReader(vision)
    try:
        return PaddleReader(settings)
    except ModelUnavailableError as error:
        models = (ocr.detection_model, ocr.recognition_model)
        # Weights that the user named are wanted: a typo there must not change the engine.
        if ocr.engine == "paddle" or models != (default.detection_model, default.recognition_model):
            raise
        cause = "its weights cannot be had" if error.__cause__ else first_line(error)
        reader = VlmReader(vision)
        log.warning(
            f"PaddleOCR is not used ({cause}), so {vision.stored.title} transcribes, less accurately. "
            "Pass --ocr paddle to see how to get it, or --ocr vlm to skip this notice."
        )
        return reader


def ocr_stage(reader: TextReader) -> RowStage[Meme]:
    def compute(memes: Sequence[Meme]) -> list[Result]:
        return [{"ocr_text": text} for text in reader.read([open_image(str(meme.image)) for meme in memes])]

    stage = Stage("ocr", 1, reader.identity, {"ocr_text": Value("string")}, reader.batch_size)
    return RowStage(stage, lambda meme: meme.image_hash, compute)
