"""Chooses the engine that reads memes, and makes a stage of it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from difflib import get_close_matches
from functools import cached_property
from operator import attrgetter
from typing import Protocol

from PIL import Image

from m3h_local.data.images.decode import frames_of
from m3h_local.data.images.resize import strips
from m3h_local.data.languages import ENGLISH, language_of
from m3h_local.errors import Miss, ModelAbsentError, ModelUnavailableError
from m3h_local.notices import log
from m3h_local.records import Meme
from m3h_local.runtime.ranks import ALONE, Ranks
from m3h_local.settings import Settings
from m3h_local.stages.cache.function import CachedFunction, Earlier
from m3h_local.stages.cache.row_store import Result
from m3h_local.stages.ocr.legibility import Transcript
from m3h_local.stages.ocr.paddle import PaddleReader, ScriptReader, is_installed
from m3h_local.stages.ocr.scripts import recognisers_at_hand
from m3h_local.stages.ocr.vlm import VlmReader
from m3h_local.stages.stage import Stage
from m3h_local.stages.vlm.model import VisionModel

BATCH_PIXELS = 24_000_000
# A part of a picture, after the numbers of its meme and its frame.
Piece = tuple[int, int, Image.Image]


class TextReader(Protocol):
    source: str
    identity: dict[str, object]
    earlier_identity: dict[str, object]
    batch_size: int

    def read(self, images: Sequence[Image.Image]) -> list[Transcript]: ...


class Ocr(Stage[Meme]):
    def __init__(self, vision: VisionModel) -> None:
        super().__init__(vision.settings, vision.pool)
        self._vision = vision
        self._reader: TextReader | None = None

    @property
    def is_on_cpu(self) -> bool:
        return isinstance(self._reader, PaddleReader)

    @property
    def has_own_copy(self) -> bool:
        """Of the reasoner's model, in another precision."""
        return isinstance(self._reader, VlmReader) and self._reader.vision.is_int8 != self._vision.is_int8

    def inputs(self, meme: Meme) -> list[Meme]:
        # Predictions and prepared data bring their unread rows along.
        is_retried = meme.unread_text and self.settings.ocr.languages and not meme.image_error
        return [meme] if meme.image and not meme.error and (is_retried or not meme.ocr_source) else []

    def prepare(self, memes: Sequence[Meme], ranks: Ranks) -> None:
        self._reader = self._reader or _choose_reader(self.settings, self._vision, ranks)
        self.function = cached_reading(self._reader)
        if self.settings.ocr.languages:  # A missing recogniser fails before the long work.
            ranks.from_first(lambda: bool(self._second))

    def fill(self, meme: Meme, item: Meme, result: Result) -> Meme:
        assert self._reader
        return _with_text(meme, result, self._reader.source)

    def apply(self, memes: Sequence[Meme], ranks: Ranks = ALONE) -> list[Meme]:
        done = super().apply(memes, ranks)
        return self._second.apply(done, ranks) if _has_unread(done) and self._second else done

    def look_up(self, memes: Sequence[Meme]) -> list[Meme | Miss]:
        found = super().look_up(memes)
        if not (_has_unread(hits := [own for own in found if isinstance(own, Meme)]) and self._second):
            return found
        again = iter(self._second.look_up(hits))
        return [next(again) if isinstance(own, Meme) else own for own in found]

    @cached_property
    def _second(self) -> "ScriptOcr | None":
        """Its recognisers are looked for only once some picture needs them."""
        if isinstance(self._reader, PaddleReader) and (models := recognisers_at_hand(self.settings)):
            return ScriptOcr(ScriptReader(self._reader, models))
        return None


class ScriptOcr(Stage[Meme]):
    def __init__(self, reader: ScriptReader) -> None:
        super().__init__(reader.settings)
        self.function, self._source = replace(cached_reading(reader), earlier=()), reader.source

    def inputs(self, meme: Meme) -> list[Meme]:
        return [meme] if meme.unread_text and meme.image and not (meme.error or meme.image_error) else []

    def fill(self, meme: Meme, item: Meme, result: Result) -> Meme:
        return meme if result["unread"] else _with_text(meme, result, self._source)


def _has_unread(memes: Sequence[Meme]) -> bool:
    return any(meme.unread_text for meme in memes)


def _with_text(meme: Meme, result: Result, source: str) -> Meme:
    return replace(
        meme, ocr_text=str(result["ocr_text"]), ocr_source=source, unread_text=bool(result.get("unread"))
    )


def _choose_reader(settings: Settings, vision: VisionModel, ranks: Ranks) -> TextReader:
    """The first rank chooses for all, so that one job's text never comes from two engines."""
    if settings.ocr.engine == "vlm":
        return VlmReader(vision)
    cause = ranks.from_first(lambda: _why_not_paddle(settings)) if settings.ocr.may_fall_back else ""
    if not cause:
        return PaddleReader(settings, vision.pool)
    reader = VlmReader(vision)
    log.warning(
        f"PaddleOCR is not used ({cause}), so {vision.stored.title} transcribes, less accurately. "
        "It cannot tell when writing is in a script that it does not know. "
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


def cached_reading(reader: TextReader) -> CachedFunction[Meme]:
    def compute(memes: Sequence[Meme]) -> list[Result]:
        pieces = (
            (row, frame, strip)
            for row, meme in enumerate(memes)
            for frame, picture in enumerate(frames_of(meme))
            for strip in strips(picture)
        )
        texts: list[dict[int, list[str]]] = [defaultdict(list) for _ in memes]
        # By meme, whether each piece with writing was unread. One blurred frame of many does not count.
        unread: list[list[bool]] = [[] for _ in memes]
        for batch in _batches(pieces, len(memes)):
            for (row, frame, _), own in zip(batch, reader.read([strip for *_, strip in batch]), strict=True):
                texts[row][frame] += own.text.splitlines()
                unread[row] += [own.is_unread] * any(own)
        return [
            {
                "ocr_text": "\n".join(_without_repeats(own.values())),
                "unread": "yes" * (2 * sum(lost) > len(lost)),
            }
            for own, lost in zip(texts, unread, strict=True)
        ]

    def serves(result: Result) -> bool:
        """Earlier releases did not look for unread writing. English text shows there was none."""
        return isinstance(reader, VlmReader) or language_of(str(result["ocr_text"])) == ENGLISH

    # The release that first read as version 2 does still called it 1. Only its rows have checksums.
    earlier = [Earlier(1, reader.earlier_identity, formats=[2], serves=serves)]
    if isinstance(reader, PaddleReader):
        earlier.append(Earlier(2, reader.earlier_identity, serves=serves))
    columns, content = {"ocr_text": "string", "unread": "string"}, attrgetter("image_hash")
    return CachedFunction("ocr", 2, reader.identity, columns, reader.batch_size, content, compute, earlier)


def _batches(pieces: Iterable[Piece], size: int) -> Iterator[list[Piece]]:
    """Large photographs are decoded a few at a time."""
    batch: list[Piece] = []
    for piece in pieces:
        batch.append(piece)
        if len(batch) == size or sum(image.width * image.height for *_, image in batch) >= BATCH_PIXELS:
            yield batch
            batch = []
    yield from filter(None, [batch])


def _without_repeats(frames: Iterable[list[str]]) -> list[str]:
    """A caption stays on screen over many frames, and may grow as it is spoken."""
    kept: list[str] = []
    for lines in frames:
        earlier = kept.copy()
        for line in filter(None, lines):
            if grown := next(
                (own for own in earlier if own in kept and own != line and line.startswith(own)), None
            ):
                kept[kept.index(grown)] = line
            elif not any(line in own for own in earlier) and not get_close_matches(
                line, earlier, cutoff=0.85
            ):
                kept.append(line)
    return kept
