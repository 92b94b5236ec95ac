"""Keeps a person's decisions in a table of corrections, which is whole on disk after each of them."""

import json
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from threading import RLock
from typing import Any

from filelock import FileLock, Timeout

from m3h_local.app.pool import Pool
from m3h_local.data.images.decode import content_hash, read_image_file
from m3h_local.data.labels import known_label, split_label_cell
from m3h_local.data.tables.read import read_table
from m3h_local.errors import M3HError, RowError
from m3h_local.records import BLIND, CORRECTIONS_VERSION, Meme, now
from m3h_local.runtime.storage.atomic import check_writable, staged, sweep
from m3h_local.stages.reasoning.sections import parse_sections
from m3h_local.tasks import Task

Entry = dict[str, Any]
Labels = tuple[str, ...]
_NO_PLACE = dict.fromkeys(("id", "image", "image_hash"))


class Decisions:
    """A row whose meme is not in the pool is kept as it is. Skipped ids lie in a file beside the table."""

    def __init__(self, path: Path, pool: Pool, task: Task, *, blind: bool) -> None:
        if path.suffix.lower() != ".jsonl" or path.is_dir():
            raise M3HError(f"Cannot keep labels in {path}. Give --out a .jsonl file.")
        check_writable(path.resolve().parent, "--out")
        path.parent.mkdir(parents=True, exist_ok=True)
        self.path, self.pool, self.task, self.blind = path, pool, task, blind
        self.lock, self.revision = RLock(), 0
        self._skips = path.with_name(f"{path.name}.skipped")
        self._owner = FileLock(path.resolve().with_name(f".{path.resolve().name}.lock"), thread_local=False)
        try:
            self._owner.acquire(timeout=0)
        except Timeout:
            raise M3HError(
                f"Another `m3h label` is writing {path}. Stop it, or choose another --out."
            ) from None
        try:
            sweep(path.resolve().parent)
            self._read()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._owner.release()

    def labelled(self) -> dict[int, Labels]:
        """By row, the oldest first."""
        with self.lock:
            return dict(self._labels)

    def of(self, row: int) -> Labels | None:
        return self._labels.get(row)

    def as_meme(self, row: int, labels: Labels) -> Meme:
        entry = self._entries.get(row, {})
        review, decided_at = entry.get("review") or "changed", entry.get("decided_at") or ""
        return replace(self.pool.memes[row], labels=labels, review=review, decided_at=decided_at)

    def is_skipped(self, row: int) -> bool:
        return self.pool.memes[row].id in self._skipped and row not in self._labels

    def was_checked(self, row: int) -> bool:
        return self._entries.get(row, {}).get("review") == "checked"

    def count_skipped(self) -> int:
        return len(self._skipped)

    def follow_edits(self) -> None:
        """Someone may have changed the table in an editor."""
        with self.lock:
            if self._stamp != self._file_stamp():
                self._read()

    def decide(self, row: int, labels: Labels | None, review: str) -> None:
        """None takes the meme's labels, or its being skipped, back."""
        meme = self.pool.identified(row)
        with self.lock:
            entries = {own: entry for own, entry in self._entries.items() if own != row}
            if labels is not None:
                entries[row] = (
                    _NO_PLACE
                    | self._entries.get(row, {})
                    | _entry(meme, labels, BLIND if self.blind else review)
                )
            self._write(entries, self.strays)
            self._labels.pop(row, None)
            self._labels |= {} if labels is None else {row: labels}
            self._write_skips(self._skipped - {meme.id})

    def skip(self, row: int) -> None:
        with self.lock:
            self._write_skips(self._skipped | {self.pool.memes[row].id})

    def adopt(self, row: int) -> None:
        """A picture that was renamed gets its labels back."""
        meme = self.pool.identified(row)
        with self.lock:
            found = (
                own for own in self.strays if meme.image_hash and own.get("image_hash") == meme.image_hash
            )
            if row not in self._entries and (entry := next(found, None)):
                self.follow_edits()
                moved = self._entries | {row: entry | _place(meme)}
                self._write(moved, [own for own in self.strays if own != entry])
                self._labels[row] = self._known_labels(entry, "")

    def _read(self) -> None:
        stamp, rows_by_id, rows_by_text = self._file_stamp(), defaultdict(list), defaultdict(list)
        for row, meme in enumerate(self.pool.memes):
            rows_by_id[meme.id].append(row)
            if meme.ocr_text and not meme.image:
                rows_by_text[meme.ocr_text].append(row)
        entries, labels, strays, has_moved = {}, {}, [], False
        for place, entry in self._table():
            known = self._known_labels(entry, place)
            candidates = (
                *rows_by_id.get(str(entry["id"]), ()),
                *rows_by_text.get(entry.get("ocr_text") or "", ()),
            )
            same = (
                row for row in candidates if row not in entries and _is_same(entry, self.pool.identified(row))
            )
            if (row := next(same, -1)) < 0:
                strays.append(entry)
                continue
            entries[row], labels[row] = entry | _place(self.pool.memes[row]), known
            has_moved |= any(entries[row].get(name) != entry.get(name) for name in ("id", "image"))
        self._entries, self._labels, self.strays, self._stamp = entries, labels, strays, stamp
        self._skipped = set(json.loads(self._skips.read_bytes())) if self._skips.exists() else set()
        self.revision += 1
        if has_moved:  # Training must find the pictures.
            self._write(entries, strays)

    def _table(self) -> list[tuple[str, Entry]]:
        if not self.path.exists() or not self.path.read_bytes().strip():
            return []
        rows = read_table(self.path, lambda _: True).rows
        for place, entry in rows:
            if not {"id", "labels", "review"} <= entry.keys():
                raise M3HError(
                    f"{self.path}, {place}, was not saved from a page of m3h. Choose another --out."
                )
            if str(entry.get("format_version", 1)) not in map(str, range(1, CORRECTIONS_VERSION + 1)):
                raise M3HError(
                    f"{self.path} was written by a newer m3h. Upgrade m3h, or choose another --out."
                )
            if (entry["review"] == BLIND) != self.blind:
                kind, advice = ("hand-picked memes", "drop") if self.blind else ("a blind sample", "add")
                raise M3HError(
                    f"{self.path} holds {kind}, and the two kinds never mix. "
                    f"Choose another --out, or {advice} --blind."
                )
        return list(rows)

    def _known_labels(self, entry: Entry, place: str) -> Labels:
        spellings, at = split_label_cell(entry["labels"], self.task), Meme("", place)
        names = {known_label(spelling, at, self.task, str(self.path)) for spelling in spellings}
        return tuple(label for label in self.task.labels if label in names)

    def _write(self, entries: dict[int, Entry], strays: list[Entry]) -> None:
        lines = (json.dumps(entry, ensure_ascii=False) + "\n" for entry in (*strays, *entries.values()))
        with staged(self.path) as draft:
            draft.write_text("".join(lines), encoding="utf-8", errors="backslashreplace")
        self._entries, self.strays, self._stamp = entries, strays, self._file_stamp()
        self.revision += 1

    def _write_skips(self, skipped: set[str]) -> None:
        if skipped != self._skipped:
            with staged(self._skips) as draft:
                draft.write_text(json.dumps(sorted(skipped)) + "\n", encoding="utf-8")
            self._skipped = skipped

    def _file_stamp(self) -> tuple[int, int] | None:
        with suppress(FileNotFoundError):
            return (found := self.path.stat()).st_mtime_ns, found.st_size
        return None


def _place(meme: Meme) -> Entry:
    """A picture that is not at hand leaves what the row knew of it as it is."""
    if not (meme.image and meme.image_hash):
        return {"id": meme.id}
    return {"id": meme.id, "image": str(Path(meme.image).absolute()), "image_hash": meme.image_hash}


def _entry(meme: Meme, labels: Labels, review: str) -> Entry:
    sections = parse_sections(meme.unparsed_reasoning) if meme.unparsed_reasoning else meme.sections
    return _place(meme) | {
        "labels": list(labels),
        "review": review,
        "decided_at": now(),
        "ocr_text": meme.ocr_text,
        "ocr_source": meme.ocr_source or None,
        **({"post_text": meme.post_text} if meme.post_text else {}),
        **sections._asdict(),
        "reasoning_source": meme.reasoning_source or None,
        "format_version": CORRECTIONS_VERSION,
    }


def _is_same(entry: Entry, meme: Meme) -> bool:
    """Two folders, or two versions of a table, may use one id for two memes."""
    known = entry.get("image_hash")
    if not known and entry.get("image"):
        with suppress(RowError):
            known = content_hash(read_image_file(entry["image"]))
    if known and meme.image_hash:
        return bool(known == meme.image_hash)
    return not (entry.get("ocr_text") and meme.ocr_text) or entry["ocr_text"] == meme.ocr_text
