"""Groups memes with their reposts, among them copies of a picture that were resized or compressed again.

An index of thumbnails proposes a few pairs for each picture. Each pair is then compared in enough detail to
tell one template's captions apart.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

# It loads the system's C++ library. If usearch's own copy came first, onnxruntime would crash the process.
import scipy.special  # noqa: F401
from numpy.typing import NDArray
from PIL import Image, ImageFilter
from scipy.cluster.hierarchy import DisjointSet
from usearch.index import Index

from m3h_local.data.groups import assign_groups
from m3h_local.data.images.decode import picture_of, whole_picture
from m3h_local.data.images.resize import WHOLE_SIDE, shrunk
from m3h_local.errors import RowError
from m3h_local.records import Meme
from m3h_local.settings import Settings
from m3h_local.stages.cache.function import CachedFunction, Earlier
from m3h_local.stages.cache.row_store import Result, as_bytes
from m3h_local.stages.stage import Stage

# A thumbnail is grey, since compression keeps tone better than colour, but for a few pixels at its end.
THUMBNAIL_SIDE, COLOUR_SIDE, DETAIL_SIDE = 24, 2, 512
# It is halved from one of this side, which earlier releases cached.
DRAFT_SIDE = 2 * THUMBNAIL_SIDE
CANDIDATES = 8
# In levels of 255: the most that copies differ at any pixel of their thumbnails, and in detail.
THUMBNAIL_GAP, DETAIL_GAP = 20, 30
Levels = dict[Meme, NDArray[np.int8]]


class Thumbnails(Stage[Meme]):
    """It leaves the meme as it is. `grouped` takes its results from the cache."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.function = _cached_thumbnails()

    def inputs(self, meme: Meme) -> list[Meme]:
        return [meme] if meme.image_hash else []

    def fill(self, meme: Meme, item: Meme, result: Result) -> Meme:
        return meme


def grouped(memes: Sequence[Meme], cache: Path) -> list[Meme]:
    pictures = list({meme.image_hash: meme for meme in memes if meme.image_hash}.values())
    thumbnails = _vectors(pictures, cache) if len(pictures) > 1 else {}
    copies, searched = DisjointSet(thumbnails), list(thumbnails)
    while len(searched) > 1:
        near, sets = _neighbours(searched, thumbnails), copies.n_subsets
        # The nearest come first, which leaves few of the others to compare.
        for ranks in (slice(2), slice(2, None)):
            _join(((meme, other) for meme in searched for other in near[meme][ranks]), copies, cache)
        if copies.n_subsets == sets:
            break
        # A picture with many copies finds only those most like it, so one of each such set searches again.
        crowded = {copies[meme] for meme in searched if len(near[meme]) >= CANDIDATES}
        searched = [_most_typical(copies.subset(meme), thumbnails) for meme in crowded]
    return assign_groups(memes, (_hashes((meme, copies[meme])) for meme in thumbnails))


def _cached_thumbnails() -> CachedFunction[Meme]:
    identity = {"sides": [THUMBNAIL_SIDE, COLOUR_SIDE]}
    drafts = Earlier(
        1, {"sides": [DRAFT_SIDE, COLOUR_SIDE]}, converted=lambda row: _halved(as_bytes(row["pixels"]))
    )
    return CachedFunction("reposts", 1, identity, {"pixels": "binary"}, 64, _hash, _thumbnails, [drafts])


def _vectors(pictures: Sequence[Meme], cache: Path) -> Levels:
    read = zip(pictures, _cached_thumbnails().run(pictures, cache), strict=True)
    levels = {meme: _levels(own["pixels"]) for meme, own in read if not isinstance(own, RowError)}
    # Two blank pictures show nothing by which to know them for one.
    shown = {meme: own for meme, own in levels.items() if np.ptp(own[: THUMBNAIL_SIDE**2]) > 2}
    return {meme: (own.astype(np.int16) - 128).astype(np.int8) for meme, own in shown.items()}


def _neighbours(pictures: Iterable[Meme], thumbnails: Levels) -> dict[Meme, list[Meme]]:
    """For each, the few others that may be its copies, the nearest first."""
    memes = sorted(pictures, key=_hash)
    vectors = np.array([thumbnails[meme] for meme in memes])
    index = Index(ndim=vectors.shape[1], metric="l2sq", dtype="i8")
    index.add(np.arange(len(memes)), vectors, threads=1)
    return {
        meme: [
            memes[key]
            for key in index.search(vector, CANDIDATES + 1).keys
            if memes[key] is not meme and _largest_difference(vector, vectors[key]) <= THUMBNAIL_GAP
        ]
        for meme, vector in zip(memes, vectors, strict=True)
    }


def _join(candidates: Iterable[tuple[Meme, Meme]], copies: DisjointSet, cache: Path) -> None:
    apart = (pair for pair in candidates if not copies.connected(*pair))
    pairs = sorted({(min(pair, key=_hash), max(pair, key=_hash)) for pair in apart}, key=_hashes)
    gaps = CachedFunction("reposts", 1, {"detail": DETAIL_SIDE}, {"gap": "string"}, 64, _hashes, _gaps)
    for pair, found in zip(pairs, gaps.run(pairs, cache), strict=True):
        if not isinstance(found, RowError) and int(found["gap"]) <= DETAIL_GAP:
            copies.merge(*pair)


def _most_typical(copies: Iterable[Meme], thumbnails: Levels) -> Meme:
    """The one nearest to their mean, which has suffered least."""
    memes = sorted(copies, key=_hash)
    vectors = np.array([thumbnails[meme] for meme in memes], np.float32)
    return memes[int(np.linalg.norm(vectors - vectors.mean(axis=0), axis=1).argmin())]


def _thumbnails(memes: Sequence[Meme]) -> list[Result]:
    return [_halved(_draft(whole_picture(meme))) for meme in memes]


def _draft(picture: Image.Image) -> bytes:
    small = shrunk(picture, WHOLE_SIDE).resize((DRAFT_SIDE, DRAFT_SIDE), Image.Resampling.BILINEAR)
    return small.convert("L").tobytes() + small.reduce(DRAFT_SIDE // COLOUR_SIDE).tobytes()


def _halved(draft: bytes) -> Result:
    grey = Image.frombytes("L", (DRAFT_SIDE, DRAFT_SIDE), draft)
    return {"pixels": grey.reduce(2).tobytes() + draft[DRAFT_SIDE**2 :]}


def _levels(pixels: str | bytes) -> NDArray[np.uint8]:
    return np.frombuffer(as_bytes(pixels), np.uint8)


def _gaps(pairs: Sequence[tuple[Meme, Meme]]) -> list[Result]:
    return [{"gap": str(_gap(*pair))} for pair in pairs]


def _gap(one: Meme, other: Meme) -> int:
    """The largest difference in tone, once a slight blur has taken out the traces of compression."""
    pictures = picture_of(one), picture_of(other)
    # Halving hides faint differences, and so would the blur.
    if _largest_difference(*(_levels(_draft(own)) for own in pictures)) > THUMBNAIL_GAP:
        return 255
    small, large = sorted((own.convert("L") for own in pictures), key=lambda own: own.width)
    scale = min(1, DETAIL_SIDE / max(small.size))
    size = (max(1, round(small.width * scale)), max(1, round(small.height * scale)))
    tones = [
        own.resize(size, Image.Resampling.LANCZOS).filter(ImageFilter.GaussianBlur(1))
        for own in (small, large)
    ]
    return _largest_difference(*map(np.asarray, tones))


def _largest_difference(one: NDArray[np.integer], other: NDArray[np.integer]) -> int:
    return int(np.abs(one.astype(np.int16) - other).max())


def _hash(meme: Meme) -> str:
    return meme.image_hash


def _hashes(pair: tuple[Meme, Meme]) -> tuple[str, str]:
    return pair[0].image_hash, pair[1].image_hash
