"""What a run keeps of the rows that it learnt from: the rows themselves to go on with, and their digests."""

import json
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from pydantic import BaseModel
from safetensors.numpy import load_file, save_file

from m3h_local.classifier.training_set import TrainingSet
from m3h_local.data.groups import identity_marks, repost_keys
from m3h_local.data.labelled import same_memes
from m3h_local.files import digest, read_rows
from m3h_local.records import Floats, Meme, now
from m3h_local.stages.features.blocks import PICTURE

EXAMPLES, PICTURES = "examples.jsonl", "pictures.safetensors"
_TABLES = {name: f"{name}.jsonl" for name in ("validation", "views", "background")}
FILES = (EXAMPLES, PICTURES, *_TABLES.values())


@dataclass(frozen=True)
class TrainingData:
    # With those that were held out.
    labelled: Sequence[Meme] = ()
    # Only those that were given as a table of their own.
    validation: Sequence[Meme] = ()
    views: Sequence[Meme] = ()
    background: Sequence[Meme] = ()
    # By hash, each picture's features. They serve when the file is gone.
    pictures: Mapping[str, Floats] = field(default_factory=dict)

    @classmethod
    def of(cls, rows: TrainingSet) -> "TrainingData":
        everything = rows.features + rows.background if rows.background else rows.features
        pictures = zip(everything.memes, everything.blocks.get(PICTURE, ()), strict=False)
        return cls(
            labelled=(rows if rows.is_held_out else rows.training).own.memes,
            validation=() if rows.is_held_out else rows.validation.own.memes,
            views=rows.where(rows.view == "extra").memes,
            background=rows.background.memes if rows.background else (),
            pictures={meme.image_hash: vector for meme, vector in pictures if vector.any()},
        )

    def with_added(self, memes: Sequence[Meme]) -> tuple["TrainingData", list[tuple[Meme, Meme]]]:
        """Of two rows for one meme, the later decision stands. Also gives each such loser beside its winner.

        A file of decisions grows from round to round, and its old rows must not undo what came after them.
        """
        # A table of the user's own has no times, and is meant to count from now.
        added = [replace(m, added=True, decided_at=m.decided_at if m.review else now()) for m in memes]
        pairs = same_memes([*self.labelled, *self.validation], added)
        contests = [(new, old) if old.decided_at > new.decided_at else (old, new) for old, new in pairs]
        losers = {id(loser) for loser, _ in contests}
        labelled, validation = (
            [meme for meme in part if id(meme) not in losers]
            for part in ([*self.labelled, *added], self.validation)
        )
        return replace(self, labelled=labelled, validation=validation), contests

    def save(self, draft: Path, folder: Path, indexed_groups: Collection[str]) -> None:
        """Writes into a `draft` that will become `folder`."""
        rows = (_as_row(m, folder) | {"held_out": m.group not in indexed_groups} for m in self.labelled)
        write_rows(draft / EXAMPLES, rows)
        for name, file in _TABLES.items():
            write_rows(draft / file, (_as_row(meme, folder) for meme in getattr(self, name)))
        save_file(dict(self.pictures), draft / PICTURES)

    @classmethod
    def load(cls, folder: Path) -> "TrainingData":
        def memes(file: str) -> list[Meme]:
            rows = read_rows(folder / file)
            return [
                Meme.from_row(row, image=row["image"] and os.path.normpath(folder / row["image"]))
                for row in rows
            ]

        tables = {name: memes(file) for name, file in _TABLES.items()}
        return cls(memes(EXAMPLES), **tables, pictures=load_file(folder / PICTURES))


def _as_row(meme: Meme, folder: Path) -> dict[str, object]:
    """A picture's path starts at the run's folder, so that a study can be moved whole."""
    return meme.as_row() | {
        "image": meme.image and os.path.relpath(Path(meme.image).resolve(), folder.resolve())
    }


def write_rows(path: Path, rows: Iterable[Mapping[str, object]]) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)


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
