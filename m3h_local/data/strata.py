"""The columns by which a report sorts its posts: their own fields, or what is known of them."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from itertools import chain, compress, takewhile

from m3h_local.data.exports import FIELD_TYPES
from m3h_local.data.languages import language_name
from m3h_local.data.tables.cells import is_blank
from m3h_local.errors import M3HError, suggestion
from m3h_local.files import printable
from m3h_local.notices import some
from m3h_local.records import POST_PREFIX, Post
from m3h_local.tasks import fold

SUBFOLDER, LANGUAGE, BLANK = "subfolder", "language", "(blank)"
MOST_STRATA = 50
# The fields that name an account or a post.
_PERSONAL = re.compile(
    r"(author|owner|user|account|screen|full)_?(name|fullname|id)?|(\w*_)?(url|link|permalink|shortcode)|title|id"
)


class PostColumns:
    def __init__(self, posts: Sequence[Post], *, hides_names: bool = False) -> None:
        self.posts, self._hides_names = posts, hides_names

    @cached_property
    def fields(self) -> list[str]:
        return list(dict.fromkeys(chain.from_iterable(own.post or () for own in self.posts)))

    def field(self, name: str) -> str | None:
        """The posts' field of that name, in any letter case."""
        spellings = (name, name.removeprefix(POST_PREFIX))
        exact = (own for own in spellings if own in self.fields)
        return next(chain(exact, (own for own in self.fields if fold(own) in map(fold, spellings))), None)

    def cells(self, name: str, flag: str) -> Sequence[object]:
        """A field of the posts comes before anything of ours."""
        if (field := self.field(name)) is not None:
            cells = [own.post.get(field) if own.post else None for own in self.posts]
            if self._hides_names and flag != "--cluster" and _PERSONAL.fullmatch(fold(field)):
                ranks = {own: at for at, (own, _) in enumerate(Counter(cells).most_common(), start=1)}
                return [None if is_blank(own) else f"{field} {ranks[own]}" for own in cells]
            return cells
        if fold(name) == SUBFOLDER:
            return subfolders(self.posts)
        if fold(name) == LANGUAGE:
            return list(map(language_name, self.posts))
        if fold(name) in FIELD_TYPES.keys() - {"post", "scores"}:
            return [getattr(own, fold(name), None) for own in self.posts]
        known = [*self.fields, SUBFOLDER, LANGUAGE]
        advice = "" if self.fields else " To bring in a table's columns, give it to `predict`, or as --data."
        raise M3HError(
            f"The posts have no column '{name}'.{suggestion(name, known)} Give {flag} one of "
            f"{some(known, most=40)}.{advice}"
        )

    def parts(self, by: str) -> list[str]:
        """`by` names a column, or several with commas between them."""
        names = [by] if self.field(by) else [own.strip() for own in by.split(",")]
        columns = [map(as_name, self.cells(name, "--by")) for name in names]
        return list(map(" / ".join, zip(*columns, strict=True)))


def subfolders(posts: Sequence[Post]) -> list[str]:
    """Each row's first folder below the one that holds them all."""
    in_ids = any("/" in own.id for own in posts)
    paths = [own.id if in_ids else printable(own.image or "") for own in posts]
    folders = [path.replace("\\", "/").split("/")[:-1] for path in paths]
    levels = zip(*compress(folders, paths), strict=False)
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    return [own[shared] if len(own) > shared else "(no subfolder)" for own in folders]


def with_rare_joined(strata: Sequence[str], fewest: int = 1, most: int = MOST_STRATA) -> list[str]:
    sizes = Counter(strata)
    kept = {name for name, size in sizes.most_common(most + (len(sizes) == most + 1)) if size >= fewest}
    rest = f"({len(sizes) - len(kept):,} others)"
    return [name if name in kept else rest for name in strata]


def as_name(cell: object) -> str:
    if isinstance(cell, int) or (isinstance(cell, str) and cell.isascii()):
        return str(cell).strip() or BLANK
    if isinstance(cell, list | tuple):
        cell = "; ".join(map(str, cell))
    if is_blank(cell):
        return BLANK
    return printable(str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).strip())
