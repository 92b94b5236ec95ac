"""All that a run learnt from. It is stored with the run, so that training can go on from there."""

import json
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from safetensors.numpy import load_file, save_file

from m3h_local.records import Floats, Meme, Sections

EXAMPLES, PICTURES = "examples.jsonl", "pictures.safetensors"
_TABLES = {name: f"{name}.jsonl" for name in ("validation", "views", "background")}
FILES = (EXAMPLES, PICTURES, *_TABLES.values())
_TEXTS = ("id", "group", "image_hash", "ocr_text", "ocr_source", "reasoning_source")


@dataclass(frozen=True)
class TrainingData:
    # With those that were held out. The last `added` came from tables of corrections.
    labelled: Sequence[Meme] = ()
    added: int = 0
    # Only those that were given as a table of their own.
    validation: Sequence[Meme] = ()
    views: Sequence[Meme] = ()
    background: Sequence[Meme] = ()
    # By hash, each picture's features. They serve when the file is gone.
    pictures: Mapping[str, Floats] = field(default_factory=dict)

    def save(self, draft: Path, folder: Path, indexed_groups: Collection[str]) -> None:
        """Writes into a `draft` that will become `folder`."""
        first_added = len(self.labelled) - self.added
        rows = (
            as_row(meme, folder) | {"held_out": meme.group not in indexed_groups, "added": at >= first_added}
            for at, meme in enumerate(self.labelled)
        )
        write_rows(draft / EXAMPLES, rows)
        for name, file in _TABLES.items():
            write_rows(draft / file, (as_row(meme, folder) for meme in getattr(self, name)))
        save_file(dict(self.pictures), draft / PICTURES)

    @classmethod
    def load(cls, folder: Path) -> "TrainingData":
        rows = read_rows(folder / EXAMPLES)
        return cls(
            labelled=[as_meme(row, folder) for row in rows],
            added=sum(row["added"] for row in rows),
            pictures=load_file(folder / PICTURES),
            **{
                name: [as_meme(row, folder) for row in read_rows(folder / own)]
                for name, own in _TABLES.items()
            },
        )


def as_row(meme: Meme, folder: Path) -> dict[str, object]:
    """A picture's path starts at the run's folder, so that a study can be moved whole."""
    image = meme.image and os.path.relpath(Path(meme.image).resolve(), folder.resolve())
    texts = {name: getattr(meme, name) for name in _TEXTS}
    return texts | {"labels": meme.labels, "image": image} | meme.sections._asdict()


def as_meme(row: Mapping[str, Any], folder: Path) -> Meme:
    return Meme(
        **{name: row[name] for name in _TEXTS if name in row},
        labels=tuple(row["labels"]),
        image=row.get("image") and os.path.normpath(folder / row["image"]),
        sections=Sections(*(row[name] for name in Sections._fields)),
    )


def write_rows(path: Path, rows: Iterable[Mapping[str, object]]) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)


def read_rows(path: Path) -> list[dict[str, Any]]:
    return list(map(json.loads, path.read_bytes().splitlines()))
