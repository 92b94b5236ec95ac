"""Remembers which memes a run learned from, so that a score on them is not taken for a test."""

from collections.abc import Sequence

from pydantic import BaseModel

from m3h_local.data.groups import identity_marks, repost_keys
from m3h_local.files import digest
from m3h_local.records import Meme


class SeenRows(BaseModel):
    """Digests of some memes, and none of their text."""

    rows: set[str] = set()
    reposts: set[str] = set()

    @classmethod
    def of(cls, memes: Sequence[Meme]) -> "SeenRows":
        return cls(
            rows={digest(mark) for meme in memes for mark in identity_marks(meme)},
            reposts={key for meme in memes for key in repost_keys(meme)},
        )

    def __or__(self, other: "SeenRows") -> "SeenRows":
        return SeenRows(rows=self.rows | other.rows, reposts=self.reposts | other.reposts)

    def holds(self, meme: Meme) -> bool:
        return any(digest(mark) in self.rows for mark in identity_marks(meme))

    def holds_repost_of(self, meme: Meme) -> bool:
        return self.holds(meme) or not self.reposts.isdisjoint(repost_keys(meme))

    def as_json(self) -> dict[str, list[str]]:
        return {"rows": sorted(self.rows), "reposts": sorted(self.reposts)}
