"""Groups memes with their reposts, among them copies of a picture that were resized or compressed again.

An index of thumbnails proposes a few pairs for each picture. Each pair is then compared in enough detail to
tell one template's captions apart.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

# It loads the system's C++ library. If usearch's own copy came first, onnxruntime would crash the process.
import scipy.special  # noqa: F401
from numpy.typing import NDArray
from PIL import Image, ImageFilter
from usearch.index import Index

from m3h_local.caching.retry import Outcome
from m3h_local.caching.row_store import Result
from m3h_local.caching.stage import RowStage, Stage
from m3h_local.data.groups import assign_groups
from m3h_local.data.images.decode import picture_of, whole_picture
from m3h_local.errors import RowError
from m3h_local.records import Meme

# A thumbnail is grey, since compression keeps tone better than colour, but for a few pixels at its end.
THUMBNAIL_SIDE, COLOUR_SIDE, DETAIL_SIDE = 48, 2, 512
CANDIDATES = 8
# In levels of 255: the most that copies differ at any pixel of their thumbnails, and in detail.
THUMBNAIL_GAP, DETAIL_GAP = 20, 30
_THUMBNAILS = Stage("reposts", 1, {"sides": [THUMBNAIL_SIDE, COLOUR_SIDE]}, {"pixels": "binary"}, 64)
_GAPS = Stage("reposts", 1, {"detail": DETAIL_SIDE}, {"gap": "string"}, 64)


def grouped(memes: Sequence[Meme], cache: Path) -> list[Meme]:
    pictures = list({meme.image_hash: meme for meme in memes if meme.image_hash}.values())
    pairs = sorted(set(_candidates(pictures, cache)), key=_hashes) if len(pictures) > 1 else []
    gaps = RowStage(_GAPS, _hashes, lambda batch: [{"gap": str(_gap(*own))} for own in batch]).run(
        pairs, cache
    )
    copies = [
        _hashes(pair)
        for pair, found in zip(pairs, gaps, strict=True)
        if not isinstance(found, RowError) and int(found["gap"]) <= DETAIL_GAP
    ]
    return assign_groups(memes, copies)


def thumbnails_of(pictures: Sequence[Meme], cache: Path) -> list[Outcome]:
    return RowStage(_THUMBNAILS, lambda meme: meme.image_hash, _thumbnails).run(pictures, cache)


def _candidates(pictures: Sequence[Meme], cache: Path) -> Iterator[tuple[Meme, Meme]]:
    read = zip(pictures, thumbnails_of(pictures, cache), strict=True)
    thumbnails = {meme: _levels(own["pixels"]) for meme, own in read if not isinstance(own, RowError)}
    # Two blank pictures show nothing by which to know them for one.
    thumbnails = {meme: own for meme, own in thumbnails.items() if np.ptp(own[: THUMBNAIL_SIDE**2]) > 2}
    if len(memes := sorted(thumbnails, key=lambda meme: meme.image_hash)) < 2:
        return
    vectors = np.array([(thumbnails[meme].astype(np.int16) - 128).astype(np.int8) for meme in memes])
    index = Index(ndim=vectors.shape[1], metric="l2sq", dtype="i8")
    index.add(np.arange(len(memes)), vectors, threads=1)
    for meme, vector in zip(memes, vectors, strict=True):
        for key in index.search(vector, CANDIDATES + 1).keys:
            other = memes[key]
            if other is not meme and np.abs(vector.astype(np.int16) - vectors[key]).max() <= THUMBNAIL_GAP:
                yield (meme, other) if meme.image_hash < other.image_hash else (other, meme)


def _thumbnails(memes: Sequence[Meme]) -> list[Result]:
    def pixels(picture: Image.Image) -> bytes:
        small = picture.resize((THUMBNAIL_SIDE, THUMBNAIL_SIDE), Image.Resampling.BILINEAR)
        return small.convert("L").tobytes() + small.reduce(THUMBNAIL_SIDE // COLOUR_SIDE).tobytes()

    return [{"pixels": pixels(whole_picture(meme))} for meme in memes]


def _levels(pixels: str | bytes) -> NDArray[np.uint8]:
    assert isinstance(pixels, bytes)
    return np.frombuffer(pixels, np.uint8)


def _gap(one: Meme, other: Meme) -> int:
    """The largest difference in tone, once a slight blur has taken out the traces of compression."""
    small, large = sorted((picture_of(meme).convert("L") for meme in (one, other)), key=lambda own: own.width)
    scale = min(1, DETAIL_SIDE / max(small.size))
    size = (max(1, round(small.width * scale)), max(1, round(small.height * scale)))
    tones = [
        own.resize(size, Image.Resampling.LANCZOS).filter(ImageFilter.GaussianBlur(1))
        for own in (small, large)
    ]
    return int(np.abs(np.subtract(*(np.asarray(own, dtype=np.int16) for own in tones))).max())


def _hashes(pair: tuple[Meme, Meme]) -> tuple[str, str]:
    return pair[0].image_hash, pair[1].image_hash
