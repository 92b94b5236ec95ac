"""Joins a scraper's table of posts to the folder in which their pictures were saved."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from m3h_local.data.images.find import ImageFolder
from m3h_local.data.images.links import is_link
from m3h_local.data.sidecars import INDEX, Sidecars
from m3h_local.data.tables.cells import Table, is_missing
from m3h_local.data.tables.columns import Columns
from m3h_local.data.tables.guesses import is_picture
from m3h_local.errors import M3HError
from m3h_local.files import printable
from m3h_local.notices import count, log, some
from m3h_local.records import Meme
from m3h_local.tasks import fold

MemeRow = tuple[Meme, dict[str, Any]]
_LINK_COLUMN = re.compile(r"((image|media|display)_)?(url|link)")
_POST_COLUMN = re.compile(rf"title|body|selftext|author|username|subreddit|permalink|{_LINK_COLUMN.pattern}")
# gallery-dl saves `ID Title`, `ID 01 Title` or `ID_1`.
_NAMED_AFTER_POST = re.compile(r"(\S+?)(?: .*|_\d+)", re.DOTALL)


def holds_posts(names: Collection[str], images: ImageFolder) -> bool:
    """A list of memes promises a picture for each row. A scrape does not."""
    return _is_indexed(images) or any(_POST_COLUMN.fullmatch(fold(name)) for name in names)


def _is_indexed(images: ImageFolder) -> bool:
    return any(path.name == INDEX for path in images.others)


def joined_posts(
    table: Table, rows: Sequence[MemeRow], columns: Columns, images: ImageFolder
) -> list[MemeRow]:
    """A row for each picture of each post. A post with none stays only if the table has its meme's words."""
    by_id = _by_post({meme.id for meme, _ in rows}, images)
    links = [name for name in table.columns if _LINK_COLUMN.fullmatch(fold(name))]
    is_guessed, is_indexed = "image" in columns.guesses, _is_indexed(images)
    joined, bare = list[MemeRow](), list[str]()
    for meme, row in rows:
        cell = row.get(columns.holding("image", row) or "")
        is_local = not is_missing(cell) and not is_link(str(cell).strip())
        # 4CAT's tables have the names under which pictures were uploaded, not saved.
        names_file = is_local and (not is_guessed or (is_picture(cell) and not is_indexed))
        if meme.image and (names_file or (not is_guessed and not is_missing(cell))):
            found = [meme.image]
        else:
            found = by_id.get(meme.id) or ([meme.image] if meme.image else _linked(row, links, images))
        for number, path in enumerate(found, start=1):
            name = f"{meme.id}_{number}" if len(found) > 1 else meme.id
            joined.append((replace(meme, id=name, image=path, image_error=""), row))
        if not found and (names_file or meme.ocr_source or meme.reasoning_source):
            joined.append((meme, row))
        elif not found:
            bare.append(meme.id)
    _announce(table.name, bare, {meme.image for meme, _ in joined if meme.image}, images)
    return joined


def _by_post(ids: Collection[str], images: ImageFolder) -> dict[str, list[str]]:
    """By id. A file that was saved in two folders counts once."""
    found, sidecars = defaultdict[str, dict[str, str]](dict), Sidecars(images.others)
    listed = defaultdict[Path, list[str]](list)
    for path, entry in sidecars.indexed():
        listed[path] += entry["post_ids"]
    sidecars.announce()
    for path in images.pictures:
        named = None if path.stem in ids else _NAMED_AFTER_POST.fullmatch(path.stem)
        for post in listed.get(path) or [named[1] if named else path.stem]:
            found[post].setdefault(path.name, str(path))
    return {post: list(files.values()) for post, files in found.items()}


def _linked(row: dict[str, Any], links: Sequence[str], images: ImageFolder) -> list[str]:
    """Reddit lists a gallery's pictures by the names of their files."""
    if isinstance(gallery := row.get("media_metadata"), dict):
        return [str(path) for name in gallery if (path := images.find(str(name)))]
    paths = (images.find(own) for name in links if is_link(own := str(row.get(name)).strip()))
    return next(([str(path)] for path in paths if path), [])


def _announce(table: str, bare: Sequence[str], used: Collection[str], images: ImageFolder) -> None:
    if bare and not used:
        raise M3HError(
            f"No post of {table}, such as {some(bare, 3)}, has its picture in {images.folder}. Nothing is "
            "downloaded. Give --images the folder where they are saved, named after their ids or links."
        )
    if bare:
        log.warning(f"Left out {count(len(bare), 'post')} with no picture in {images.folder}: {some(bare)}.")
    if strays := [printable(path.name) for path in images.pictures if str(path) not in used]:
        log.warning(
            f"Left out {count(len(strays), 'picture')} that no post of {table} names: {some(strays)}."
        )
