"""The page on which a person rates reasoning blind, and the file that it saves."""

import base64
import json
import random
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from m3h_local.files import digest
from m3h_local.records import Meme
from m3h_local.reports.pages import write_page
from m3h_local.reports.posts import post
from m3h_local.reports.thumbnails import thumbnails

KIND = "m3h-ratings"


class Rating(BaseModel):
    id: str
    source: str
    section: Literal["cause_effect", "figurative_understanding", "mental_state"]
    rating: int = Field(ge=1, le=5)


class SavedRatings(BaseModel):
    format: Literal["m3h-ratings"] = "m3h-ratings"
    format_version: int = 2
    # Digests of the data that was compared, and of the page's memes and order.
    comparison: str
    sample: str
    rater: str = ""
    # A name for one browser's ratings, of which a later save replaces an earlier one whole.
    draft: str = ""
    saved_at: str = ""
    ratings: list[Rating] = []


def write_rating_page(
    path: Path, by_source: Mapping[str, Sequence[Meme]], size: int, seed: int, comparison: str
) -> None:
    """Each source lists the same memes. Those are drawn that all of them explain, one of a group."""
    rows = [dict(zip(by_source, row, strict=True)) for row in zip(*by_source.values(), strict=True)]
    first, draws = next(iter(by_source)), random.Random(seed)
    explained = {row[first].group: row for row in rows if all(any(meme.sections) for meme in row.values())}
    drawn = draws.sample(list(explained.values()), min(size, len(explained)))
    orders = [(row, draws.sample(list(row), len(row))) for row in drawn]
    key = [{"id": row[first].id, "sources": order} for row, order in orders]
    memes = [row[first] for row in drawn]
    pictures = thumbnails(memes, path)
    posts = [post(meme, pictures.get(meme.image_hash)) for meme in memes]
    write_page(
        path,
        "ratings.html",
        memes=[
            (own, [row[name].sections for name in order])
            for own, (row, order) in zip(posts, orders, strict=True)
        ],
        header=SavedRatings(comparison=comparison, sample=digest(key)).model_dump(),
        key=base64.b64encode(json.dumps(key).encode()).decode(),
    )
