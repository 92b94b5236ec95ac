"""A meme's post: the plain fields that came with it, and those of them that the classifier is to read."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date, time, timedelta
from decimal import Decimal

from m3h_local import limits
from m3h_local.data.images.links import holds_its_picture
from m3h_local.data.tables.cells import as_text, is_missing
from m3h_local.errors import M3HError, suggestion
from m3h_local.files import printable
from m3h_local.notices import log, some
from m3h_local.records import Meme, PostValue

# A program that reads numbers as floats would round a larger one.
LARGEST_EXACT = 2**53


class PostFields:
    """Makes the posts of one input, and remembers which of their fields it had to leave out."""

    def __init__(self) -> None:
        # All the posts share one copy of each name.
        self._names: dict[str, str] = {}
        self._left_out = defaultdict[str, dict[str, None]](dict)

    def plain(self, fields: Mapping[str, object]) -> dict[str, PostValue]:
        post = {}
        for name, cell in fields.items():
            try:
                value = _plain(cell)
            except TypeError:
                self._left_out["are nested, binary or too large"][name] = None
                continue
            if len(name) + (len(value) if isinstance(value, str) else 0) > limits.POST_CHARACTERS:
                self._left_out[f"are over {limits.POST_CHARACTERS:,} characters"][name] = None
            elif name in self._names:
                post[self._names[name]] = value
            elif len(self._names) >= limits.POST_FIELDS:
                self._left_out[f"come after the first {limits.POST_FIELDS} fields"][name] = None
            elif name.strip():
                post[self._names.setdefault(name, printable(name))] = value
        return post

    def announce(self, source: str) -> None:
        causes = [f"{cause} ({some([own[:50] for own in names])})" for cause, names in self._left_out.items()]
        if causes:
            log.warning(printable(f"The posts of {source} go without the values that {' or '.join(causes)}."))


def _plain(cell: object) -> PostValue:
    """Raises TypeError for what has no plain form."""
    if isinstance(cell, str) and not holds_its_picture(cell):
        return cell if cell.isascii() else printable(cell)
    if cell is None or isinstance(cell, int):
        return str(cell) if cell and abs(cell) > LARGEST_EXACT else cell
    if isinstance(cell, float):
        return cell if math.isfinite(cell) else None
    if isinstance(cell, date | time):
        return cell.isoformat()
    if isinstance(cell, Decimal | timedelta):
        return str(cell)
    # A list of floats is a vector.
    if isinstance(cell, list) and not any(isinstance(item, list | float) for item in cell):
        return "; ".join(str(_plain(item)) for item in cell if item is not None) or None
    raise TypeError


def with_post_text(memes: Sequence[Meme], names: Sequence[str]) -> list[Meme]:
    """The rows of a run, and those of corrections, have no post. They keep the text that was taken of it."""

    def filled(meme: Meme) -> Meme:
        if names and meme.post.keys().isdisjoint(names):
            return meme
        text = "\n".join(as_text(cell) for cell in map(meme.post.get, names) if not is_missing(cell))
        return meme if text == meme.post_text else replace(meme, post_text=text)

    return list(map(filled, memes))


def require_post_text(memes: Sequence[Meme], names: Sequence[str], source: str) -> None:
    for name in names:
        if memes and not any(name in meme.post or meme.post_text or meme.is_invented for meme in memes):
            known = list(dict.fromkeys(field for meme in memes for field in meme.post))
            raise M3HError(
                f"The classifier is to read each post's '{name}', by the setting post_text, but {source} has "
                f"no such field.{suggestion(name, known)} Its fields are: {some(known, 20) or 'none'}. "
                "Give a table with that column, blank where a post has none, or a folder with sidecars."
            )
