"""The page's file of decisions, which is whole on disk after each of them, and the skips beside it."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from m3h_local.app.entries import Entry
from m3h_local.data.tables.read import read_table
from m3h_local.errors import M3HError
from m3h_local.records import BLIND, CORRECTIONS_VERSION, UNSETTLED
from m3h_local.runtime.storage.atomic import check_writable, staged, sweep, writing_in


class DecisionFile:
    def __init__(self, path: Path) -> None:
        if path.suffix.lower() != ".jsonl" or path.is_dir():
            raise M3HError(f"Cannot keep labels in {path}. Give --out a .jsonl file.")
        check_writable(path.resolve().parent, "--out")
        path.parent.mkdir(parents=True, exist_ok=True)
        self.path, self._skips = path, path.with_name(f"{path.name}.skipped")
        self._owner = FileLock(path.resolve().with_name(f".{path.resolve().name}.lock"), thread_local=False)
        try:
            self._owner.acquire(timeout=0)
        except Timeout:
            raise M3HError(
                f"Another `m3h label` is writing {path}. Stop it, or choose another --out."
            ) from None
        self._stamp: tuple[int, int] | None = None
        # By its identity, each entry of this process's last write, with its line.
        self._written: dict[int, tuple[Entry, bytes]] = {}

    def close(self) -> None:
        self._owner.release()

    @property
    def was_edited(self) -> bool:
        return self._stamp != self._file_stamp()

    def read(self) -> tuple[list[Entry], set[str]]:
        """The entries, and the ids that were skipped."""
        sweep(self.path.resolve().parent)
        self._drop_torn_line()
        stamp, entries = self._file_stamp(), read_entries(self.path, "Choose another --out.")
        self._stamp, self._written = stamp, {}
        return entries, set(json.loads(self._skips.read_bytes())) if self._skips.exists() else set()

    def write(self, entries: Sequence[Entry]) -> None:
        """If one entry has been added at the end, only that is written."""
        lines = {id(own): self._written.get(id(own)) or (own, _line(own)) for own in entries}
        if self._written and list(lines)[:-1] == list(self._written) and not self.was_edited:
            self._append(lines[id(entries[-1])][1])
        else:
            with staged(self.path) as draft:
                draft.write_bytes(b"".join(line for _, line in lines.values()))
        self._written, self._stamp = lines, self._file_stamp()

    def write_skips(self, skipped: set[str]) -> None:
        with staged(self._skips) as draft:
            draft.write_text(json.dumps(sorted(skipped)) + "\n", encoding="utf-8")

    def _append(self, line: bytes) -> None:
        with writing_in(self.path.parent), self.path.open("ab", buffering=0) as file:
            size = file.tell()
            try:
                while line:
                    line = line[file.write(line) :]
                os.fsync(file.fileno())
            except OSError:
                file.truncate(size)
                raise

    def _drop_torn_line(self) -> None:
        """A power cut may leave the start of a decision, which the page had not yet moved on from."""
        whole, end, rest = self.path.read_bytes().rpartition(b"\n") if self.path.exists() else (b"", b"", b"")
        if whole and rest.startswith(b'{"id"') and not rest.rstrip().endswith(b"}"):
            try:
                json.loads(rest)
            except ValueError:
                os.truncate(self.path, len(whole + end))

    def _file_stamp(self) -> tuple[int, int] | None:
        with suppress(FileNotFoundError):
            return (found := self.path.stat()).st_mtime_ns, found.st_size
        return None


def read_entries(path: Path, advice: str) -> list[Entry]:
    if not path.exists() or not path.read_bytes().strip():
        return []
    rows, versions = read_table(path, lambda _: True).rows, set(map(str, range(1, CORRECTIONS_VERSION + 1)))
    for place, entry in rows:
        if not {"id", "labels", "review"} <= entry.keys():
            raise M3HError(f"{path}, {place}, was not saved from a page of m3h. {advice}")
        if str(entry.get("format_version", 1)) not in versions:
            raise M3HError(f"{path} was written by a newer m3h. Upgrade m3h. {advice}")
    return [entry for _, entry in rows]


def kinds_of(entries: Sequence[Entry]) -> set[bool]:
    """Whether they are blind. The two kinds never mix."""
    return {entry["review"] == BLIND for entry in entries if entry["review"] != UNSETTLED}


def _line(entry: Entry) -> bytes:
    return (json.dumps(entry, ensure_ascii=False) + "\n").encode(errors="backslashreplace")
