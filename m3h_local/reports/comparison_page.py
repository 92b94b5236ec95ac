"""The page of a comparison between sources of reasoning."""

import random
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from m3h_local.records import Meme
from m3h_local.reports.pages import write_page
from m3h_local.reports.posts import post
from m3h_local.reports.thumbnails import thumbnails
from m3h_local.tasks import NO_LABEL

MOST_SHOWN = 300


def write_comparison_page(
    path: Path,
    result: object,
    disagreements: Mapping[str, Mapping[str, Sequence[str]]],
    by_source: Mapping[str, Sequence[Meme]],
    seed: int,
) -> None:
    """`disagreements` has the labels that each source led to, by id. Each source lists the same memes."""
    memes = next(iter(by_source.values()))
    right = {
        row: tuple(name for name, labels in given.items() if {*labels, NO_LABEL} == {*meme.labels, NO_LABEL})
        for row, meme in enumerate(memes)
        if (given := disagreements.get(meme.id))
    }
    drawn = sorted(random.Random(seed).sample(list(right), min(len(right), MOST_SHOWN)))
    pictures = thumbnails([memes[row] for row in drawn], path)

    def shown(row: int) -> tuple[object, object]:
        meme, given = memes[row], disagreements[memes[row].id]
        sides = {
            name: (by_source[name][row].sections, own, name in right[row]) for name, own in given.items()
        }
        return post(meme, pictures.get(meme.image_hash)) | {"labels": meme.labels}, sides

    outcomes = [
        {
            "title": " and ".join(names) + " alone" * (len(names) == 1) if names else "no source",
            "memes": number,
            "shown": [shown(row) for row in drawn if right[row] == names],
        }
        for names, number in Counter(right.values()).most_common()
    ]
    write_page(path, "comparison.html", result=result, outcomes=outcomes, shown=len(drawn))
