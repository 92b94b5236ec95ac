"""Reads what scrapers write beside the pictures that they download."""

import json
import lzma
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

from m3h_local import limits
from m3h_local.data.posts import PostFields
from m3h_local.files import printable
from m3h_local.notices import count, log, some
from m3h_local.records import PostValue

# 4CAT's list of the files in a folder, with the posts that each belongs to.
INDEX = ".metadata.json"
# Where instaloader keeps each field. It depends on how the post was fetched.
_INSTALOADER: dict[str, list[tuple[str | int, ...]]] = {
    "id": [("id",)],
    "shortcode": [("shortcode",), ("code",)],
    "taken_at_timestamp": [("taken_at_timestamp",), ("date",)],
    "username": [("owner", "username")],
    "caption": [("edge_media_to_caption", "edges", 0, "node", "text"), ("caption",)],
    "likes": [("edge_media_preview_like", "count"), ("edge_liked_by", "count")],
    "comments": [
        ("edge_media_to_comment", "count"),
        ("edge_media_to_parent_comment", "count"),
        ("comments",),
    ],
}


class Sidecars:
    """`files` are all that lie among the pictures."""

    def __init__(self, files: Collection[Path]) -> None:
        self._files = files
        self.opened: set[Path] = set()
        self._damaged: set[Path] = set()

    def posts(self, pictures: Sequence[Path], fields: PostFields) -> dict[Path, dict[str, PostValue]]:
        posts = {picture: fields.plain(entry) for picture, entry in self.indexed()}
        for picture in pictures:
            # Instaloader numbers a post's pictures, and writes one file for them all.
            stem = re.sub(r"(?<=UTC)_\d+$", "", picture.stem)
            names = (f"{picture.name}.json", f"{stem}.json.xz", f"{stem}.json")
            if path := next((own for own in map(picture.with_name, names) if own in self._files), None):
                posts[picture] = fields.plain(_flattened(self._read(path, limits.SIDECAR_BYTES)))
        return posts

    def indexed(self) -> Iterator[tuple[Path, dict[str, Any]]]:
        """Each file that 4CAT lists, with its link and the ids of its posts."""
        for path in sorted(own for own in self._files if own.name == INDEX):
            for link, entry in self._read(path, limits.INDEX_BYTES).items():
                try:
                    post = {"url": link, "post_ids": list(map(str, entry["post_ids"]))}
                    # One link may lead to several videos.
                    names = [own.get("filename") for own in entry.get("files") or [entry]]
                    yield from ((path.parent / name, post) for name in names if name)
                except (TypeError, KeyError, AttributeError):
                    self._damaged.add(path)

    def announce(self) -> None:
        if damaged := sorted(printable(str(path)) for path in self._damaged):
            log.warning(
                f"Could not read {count(len(damaged), 'sidecar')}, damaged or too large: {some(damaged, 3)}. "
                "Their pictures go without their posts."
            )

    def _read(self, path: Path, limit: int) -> dict[str, Any]:
        self.opened.add(path)
        with suppress(OSError, EOFError, ValueError, RecursionError, lzma.LZMAError):
            if path.is_file():  # Reading a pipe would never end.
                with lzma.open(path) if path.suffix == ".xz" else path.open("rb") as file:
                    content = file.read(limit + 1)
                if len(content) <= limit and isinstance(fields := json.loads(content), dict):
                    return fields
        self._damaged.add(path)
        return {}


def _flattened(sidecar: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(node := sidecar.get("node"), dict):
        return sidecar
    post = dict.fromkeys(_INSTALOADER)
    for name, places in _INSTALOADER.items():
        for place in reversed(places):
            with suppress(LookupError, TypeError):
                post[name] = reduce(getitem, place, node)
    return post
