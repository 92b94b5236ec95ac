"""Small copies of a page's pictures: inside it, or in a folder beside it when they are many."""

import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from PIL import Image
from tqdm import tqdm

from m3h_local.data.images.decode import data_url, jpeg, picture_of
from m3h_local.errors import RowError
from m3h_local.notices import log
from m3h_local.records import Meme
from m3h_local.runtime.storage.atomic import writing_in

MOST_INLINE = 500
# By area, so that a long comic or a banner keeps its type legible.
PIXELS, MOST_PIXELS, SHORT_SIDE, QUALITY = 640**2, 1600**2, 480, 70
LONGEST_JPEG_SIDE = 65_500
_OURS = re.compile(r"[0-9a-f]{64}(-2)?\.(jpg|part)")


def thumbnails(memes: Sequence[Meme], page: Path) -> dict[str, str]:
    """The address of each readable picture, by its hash."""
    # Of a picture's copies, one that was found comes last, and stays.
    distinct = {m.image_hash: m for m in sorted(memes, key=lambda m: not m.image_error) if m.image_hash}
    folder = page.with_name(f"{page.stem}_files")
    if len(distinct) <= MOST_INLINE:
        addresses = _each(distinct, lambda meme: data_url(*_fitted(meme), QUALITY))
        _remove_others(folder, keep=set())
        return addresses
    folder.mkdir(parents=True, exist_ok=True)
    with writing_in(folder):
        addresses = _each(distinct, lambda meme: _saved(meme, folder))
    _remove_others(folder, keep={f"{name}-2.jpg" for name in addresses})
    log.info(f"Its {len(addresses):,} pictures are in {folder}. Keep that folder beside the page.")
    return addresses


def legible_side(size: tuple[int, int], pixels: int) -> int:
    """The longest side at which a picture has about so many pixels, or more if it is long and narrow."""
    area, short = size[0] * size[1], min(size)
    scale = max((pixels / area) ** 0.5, min(SHORT_SIDE / short, (MOST_PIXELS / area) ** 0.5))
    return min(round(scale * max(size)), LONGEST_JPEG_SIDE)


def _fitted(meme: Meme) -> tuple[Image.Image, int]:
    picture = picture_of(meme)
    return picture, legible_side(picture.size, PIXELS)


def _each(distinct: dict[str, Meme], make: Callable[[Meme], str]) -> dict[str, str]:
    def attempt(meme: Meme) -> str:
        with suppress(RowError):
            return make(meme)
        return ""

    with ThreadPoolExecutor(4) as pool:
        made = tqdm(pool.map(attempt, distinct.values()), "thumbnails", len(distinct), unit="meme", delay=5)
        return {name: address for address, name in zip(made, distinct, strict=True) if address}


def _saved(meme: Meme, folder: Path) -> str:
    path = folder / f"{meme.image_hash}-2.jpg"
    if not path.exists():
        path.with_suffix(".part").write_bytes(jpeg(*_fitted(meme), QUALITY))
        path.with_suffix(".part").replace(path)
    return quote(f"{folder.name}/{path.name}", errors="surrogateescape")


def _remove_others(folder: Path, keep: set[str]) -> None:
    """Pictures of an earlier page must not travel with this one."""
    for path in folder.glob("*"):
        if _OURS.fullmatch(path.name) and path.name not in keep:
            path.unlink()
    with suppress(OSError):
        folder.rmdir()
