"""Our reader against PaddleOCR as its tutorial starts it."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from statistics import fmean

from benchmarks.ocr_quality import f1, texts_by_image
from benchmarks.speed.measuring import Timing, apart, as_command, timed
from m3h_local.data.groups import normalised_words
from m3h_local.records import Meme
from m3h_local.settings import Settings
from m3h_local.stages.ocr.engines import cached_reading
from m3h_local.stages.ocr.paddle import PaddleReader


def compare(memes: Sequence[Meme], reference: Path | None, settings: Settings) -> Iterator[str]:
    timings = {"stock": apart(_stock, memes, settings), "m3h": as_command(_ours, memes, settings)}
    for name, timing in timings.items():
        yield timing.describe(name, "meme")
    yield f"{timings['stock'].typical / timings['m3h'].typical:.2f} times as fast"
    if reference:
        by_image = texts_by_image(reference, "text")
        wanted = [by_image[Path(str(meme.image)).name] for meme in memes]
        for name, timing in timings.items():
            both = list(zip(map(normalised_words, timing.output), wanted, strict=True))
            words = fmean(f1(found, true) for found, true in both)
            pairs = fmean(f1(pairwise(found), pairwise(true)) for found, true in both)
            yield f"{name}: word F1 {words:.3f}, word-pair F1 {pairs:.3f}"


def _stock(memes: Sequence[Meme], settings: Settings) -> Timing[list[str]]:
    pipeline = PaddleReader(settings).start()

    def read(memes: Sequence[Meme]) -> list[str]:
        return [" ".join(pipeline.predict(str(meme.image))[0]["rec_texts"]) for meme in memes]

    read(memes[:1])
    return timed(lambda: read(memes), len(memes))


def _ours(memes: Sequence[Meme], settings: Settings) -> Timing[list[str]]:
    stage = cached_reading(PaddleReader(settings))
    size = stage.batch_size

    def read(memes: Sequence[Meme]) -> list[str]:
        batches = (stage.compute(memes[start : start + size]) for start in range(0, len(memes), size))
        return [str(row["ocr_text"]) for batch in batches for row in batch]

    read(memes[:1])
    return timed(lambda: read(memes), len(memes))
