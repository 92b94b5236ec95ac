"""One decision as a row of the page's file: how it is made, what it means now, and which meme it is about."""

import os
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from m3h_local.app.pool import Pool
from m3h_local.data.images.decode import content_hash, read_image_file
from m3h_local.data.labels import split_label_cell
from m3h_local.errors import RowError
from m3h_local.files import digest
from m3h_local.records import CORRECTIONS_VERSION, UNSETTLED, Meme, now
from m3h_local.stages.reasoning.sections import parse_sections
from m3h_local.tasks import Task

# Once made, it is never changed in place.
Entry = dict[str, Any]
Labels = tuple[str, ...]


class Coding:
    """Reads and makes decisions under one version of a codebook."""

    def __init__(self, task: Task) -> None:
        self.task, self.version = task, digest(sorted(task.labels.items()))[:8]
        self._names = cache(
            lambda cell: tuple(task.named(own) or own for own in split_label_cell(cell, task))
        )

    def names(self, cell: object) -> Labels:
        """Renamed and merged labels follow the task's aliases. One that it does not know stays as it is."""
        return tuple(
            dict.fromkeys(self._names(tuple(map(str, cell)) if isinstance(cell, list) else str(cell or "")))
        )

    def unknown(self, entry: Entry) -> list[str]:
        return [name for name in self.names(entry["labels"]) if not self.task.named(name)]

    def labels(self, entry: Entry) -> Labels | None:
        """None if the meme must be decided again before it can count."""
        known = tuple(label for label in self.task.labels if label in self.names(entry["labels"]))
        is_too_many = len(known) > 1 and not self.task.multi_label
        return None if entry["review"] == UNSETTLED or self.unknown(entry) or is_too_many else known

    def is_outdated(self, entry: Entry) -> bool:
        """Whether one of its labels has been dropped, or has had its definition changed."""
        then = own if isinstance(own := entry.get("definitions"), dict) else {}
        changed = (
            self.task.labels.get(self.task.named(name) or "", "").split() != str(text).split()
            for name, text in then.items()
        )
        return any(changed) or any(name not in self.task.labels for name in self.names(entry["labels"]))

    def decided(self, earlier: Entry, meme: Meme, labels: Labels, review: str) -> Entry:
        sections = parse_sections(meme.unparsed_reasoning) if meme.unparsed_reasoning else meme.sections
        entry = dict.fromkeys(("id", "image", "image_hash")) | earlier
        if (earlier.get("labels"), earlier.get("codebook")) != (list(labels), self.version):
            entry |= former_labels(earlier)
        return entry | {
            "labels": list(labels),
            "review": review,
            "decided_at": now(),
            "codebook": self.version,
            "definitions": {label: self.task.labels[label] for label in labels},
            "ocr_text": meme.ocr_text or earlier.get("ocr_text") or "",
            "ocr_source": meme.ocr_source or earlier.get("ocr_source"),
            **({"post_text": meme.post_text} if meme.post_text else {}),
            **sections._asdict(),
            "reasoning_source": meme.reasoning_source or None,
            "format_version": CORRECTIONS_VERSION,
        }


def former_labels(replaced: Entry) -> Entry:
    """What its successor keeps of an entry."""
    then = {name: replaced.get(name) for name in ("labels", "codebook", "coder", "decided_at")}
    trail = [*(replaced.get("earlier") or ()), *[then] * bool(then["labels"])]
    return {"earlier": trail} if trail else {}


class Places:
    """Joins the entries of one file to the pool's memes. Paths start at the file, so a study can be moved."""

    def __init__(self, pool: Pool, file: Path) -> None:
        self.pool, self.folder = pool, file.resolve().parent
        self._route = cache(lambda folder: os.path.relpath(os.path.realpath(folder), self.folder))

    def path(self, entry: Entry) -> str | None:
        return os.path.normpath(self.folder / str(entry["image"])) if entry.get("image") else None

    def of(self, meme: Meme) -> Entry:
        """A picture that is not at hand leaves what the entry knew of it as it is."""
        place: Entry = {"id": meme.id}
        if meme.image and not meme.image_error:
            folder, name = os.path.split(meme.image)
            place["image"] = Path(self._route(folder), name).as_posix()
            place |= {"image_hash": meme.image_hash, "image_bytes": _size(meme)} if meme.image_hash else {}
        return place

    def row_of(self, entry: Entry, taken: Container[int]) -> int | None:
        return next(
            (
                row
                for row, is_likely in self._candidates(entry)
                if row not in taken and self._is_same(entry, row, is_likely)
            ),
            None,
        )

    def _candidates(self, entry: Entry) -> Iterator[tuple[int, bool]]:
        """Each with whether it is likely to be the meme."""
        yield from ((row, True) for row in self._rows.get(("id", str(entry["id"])), ()))
        yield from ((row, False) for row in self._rows.get(("text", str(entry.get("ocr_text"))), ()))
        namesakes: Sequence[int] = self._rows.get(("name", str(entry.get("image")).rpartition("/")[2]), ())
        yield from ((row, True) for row in namesakes if len(namesakes) == 1 and entry.get("image_hash"))

    @cached_property
    def _rows(self) -> dict[tuple[str, str], list[int]]:
        rows = defaultdict(list)
        for row, meme in enumerate(self.pool.memes):
            rows["id", meme.id].append(row)
            if meme.image:
                rows["name", os.path.split(meme.image)[1]].append(row)
            elif meme.ocr_text:
                rows["text", meme.ocr_text].append(row)
        return rows

    def _is_same(self, entry: Entry, row: int, is_likely: bool) -> bool:
        """Two folders, or two versions of a table, may use one id for two memes."""
        meme = self.pool.memes[row]
        # Thousands of pictures cannot be read before the page opens. `Decisions.adopt` checks each later.
        if is_likely and entry.get("image_bytes") and not meme.image_hash and (size := _size(meme)):
            return bool(size == entry["image_bytes"])
        meme, known = self.pool.identified(row), entry.get("image_hash")
        if not known and (path := self.path(entry)):
            with suppress(RowError):
                known = content_hash(read_image_file(path))
        if known and meme.image_hash:
            return bool(known == meme.image_hash)
        return not (entry.get("ocr_text") and meme.ocr_text) or entry["ocr_text"] == meme.ocr_text


def _size(meme: Meme) -> int | None:
    with suppress(OSError):
        return Path(meme.image).stat().st_size if meme.image else None
    return None
