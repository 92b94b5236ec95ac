"""Chooses the engine that reads memes, and makes a stage of it."""

from collections.abc import Sequence
from itertools import islice
from typing import Protocol

from datasets import Value
from PIL import Image

from m3h_local.caching.row_store import Result
from m3h_local.caching.stage import RowStage, Stage
from m3h_local.data.images.decode import picture_of
from m3h_local.data.images.resize import strips
from m3h_local.errors import ModelAbsentError, ModelUnavailableError
from m3h_local.notices import log
from m3h_local.ocr.paddle import PaddleReader, is_installed
from m3h_local.ocr.vlm import VlmReader
from m3h_local.records import Meme
from m3h_local.runtime.distributed import Ranks
from m3h_local.settings import Settings
from m3h_local.vlm.model import VisionModel


class TextReader(Protocol):
    source: str
    identity: dict[str, object]
    batch_size: int

    def read(self, images: Sequence[Image.Image]) -> list[str]: ...


def choose_reader(settings: Settings, vision: VisionModel, ranks: Ranks) -> TextReader:
    """The first rank chooses for all, so that one job's text never comes from two engines."""
    if settings.ocr.engine == "vlm":
        return VlmReader(vision)
    cause = ranks.from_first(lambda: _why_not_paddle(settings)) if settings.ocr.may_fall_back else ""
    if not cause:
        return PaddleReader(settings)
    reader = VlmReader(vision)
    log.warning(
        f"PaddleOCR is not used ({cause}), so {vision.stored.title} transcribes, less accurately. "
        "Pass --ocr paddle to see how to get it, or --ocr vlm to skip this notice."
    )
    return reader


def _why_not_paddle(settings: Settings) -> str:
    try:
        PaddleReader(settings)
    except ModelAbsentError:
        return "its weights cannot be had" if is_installed() else "it is not installed"
    except ModelUnavailableError as error:
        raise ModelUnavailableError(f"{error} To go without PaddleOCR, pass --ocr vlm.") from error
    return ""


def ocr_stage(reader: TextReader) -> RowStage[Meme]:
    def compute(memes: Sequence[Meme]) -> list[Result]:
        cut = [strips(picture_of(meme)) for meme in memes]
        pieces = [strip for own in cut for strip in own]
        size = len(memes)
        texts = (text for at in range(0, len(pieces), size) for text in reader.read(pieces[at : at + size]))
        return [{"ocr_text": "\n".join(filter(None, islice(texts, len(own))))} for own in cut]

    stage = Stage("ocr", 1, reader.identity, {"ocr_text": Value("string")}, reader.batch_size)
    return RowStage(stage, lambda meme: meme.image_hash, compute)
