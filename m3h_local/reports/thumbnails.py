"""Small copies of a page's pictures: inside it, or in a folder beside it when they are many."""

import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from tqdm import tqdm

from m3h_local.data.images.decode import data_url, jpeg, picture_of
from m3h_local.errors import RowError
from m3h_local.notices import log
from m3h_local.records import Meme
from m3h_local.storage.atomic import writing_in

MOST_INLINE = 500
SIDE, QUALITY = 512, 70
_OURS = re.compile(r"[0-9a-f]{64}\.(jpg|part)")


def thumbnails(memes: Sequence[Meme], page: Path) -> dict[str, str]:
    """The address of each readable picture, by its hash."""
    distinct = {meme.image_hash: meme for meme in memes if meme.image_hash}
    folder = page.with_name(f"{page.stem}_files")
    if len(distinct) <= MOST_INLINE:
        addresses = _each(distinct, lambda meme: data_url(picture_of(meme), SIDE, QUALITY))
        _remove_others(folder, keep=set())
        return addresses
    folder.mkdir(parents=True, exist_ok=True)
    with writing_in(folder):
        addresses = _each(distinct, lambda meme: _saved(meme, folder))
    _remove_others(folder, keep={f"{name}.jpg" for name in addresses})
    log.info(f"Its {len(addresses):,} pictures are in {folder}. Keep that folder beside the page.")
    return addresses


def _each(distinct: dict[str, Meme], make: Callable[[Meme], str]) -> dict[str, str]:
    def attempt(meme: Meme) -> str:
        with suppress(RowError):
            return make(meme)
        return ""

    with ThreadPoolExecutor(4) as pool:
        made = tqdm(pool.map(attempt, distinct.values()), "thumbnails", len(distinct), unit="meme", delay=5)
        return {name: address for address, name in zip(made, distinct, strict=True) if address}


def _saved(meme: Meme, folder: Path) -> str:
    path = folder / f"{meme.image_hash}.jpg"
    if not path.exists():
        path.with_suffix(".part").write_bytes(jpeg(picture_of(meme), SIDE, QUALITY))
        path.with_suffix(".part").replace(path)
    return quote(f"{folder.name}/{path.name}", errors="surrogateescape")


def _remove_others(folder: Path, keep: set[str]) -> None:
    """Pictures of an earlier page must not travel with this one."""
    for path in folder.glob("*"):
        if _OURS.fullmatch(path.name) and path.name not in keep:
            path.unlink()
    with suppress(OSError):
        folder.rmdir()
