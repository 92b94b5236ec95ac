"""One coder's decisions on the pool's memes."""

import shlex
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from threading import RLock

from m3h_local.app.decision_file import DecisionFile, kinds_of
from m3h_local.app.entries import Coding, Entry, Labels, Places
from m3h_local.app.pool import Pool
from m3h_local.errors import M3HError
from m3h_local.notices import count
from m3h_local.records import BLIND, Meme
from m3h_local.tasks import Task, fold


class Decisions:
    """An entry whose meme is not in the pool is a stray, and is kept as it is."""

    def __init__(self, path: Path, pool: Pool, task: Task, *, blind: bool, coder: str = "") -> None:
        self.path, self.pool, self.task, self.blind, self.coder = path, pool, task, blind, coder
        self.coding, self.places, self.lock = Coding(task), Places(pool, path), RLock()
        # Counts the changes of labels.
        self.revision = 0
        self._file = DecisionFile(path)
        try:
            self._read()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._file.close()

    def labelled(self) -> dict[int, Labels]:
        with self.lock:
            return dict(self._labels)

    def of(self, row: int) -> Labels | None:
        return self._labels.get(row)

    def entry(self, row: int) -> Entry:
        return self.entries.get(row, {})

    def awaited(self) -> list[int]:
        """The memes that have an entry and no label: it is unsettled, or its label has gone."""
        with self.lock:
            return [row for row in self.entries if row not in self._labels]

    def outdated(self) -> list[int]:
        with self.lock:
            return [row for row in self.entries if row in self._outdated]

    def as_meme(self, row: int, labels: Labels) -> Meme:
        review, decided_at = (
            self.entry(row).get("review") or "changed",
            self.entry(row).get("decided_at") or "",
        )
        return replace(self.pool.memes[row], labels=labels, review=review, decided_at=decided_at)

    def usable_strays(self) -> list[Entry]:
        """As rows of a table."""
        return [own | {"image": self.places.path(own)} for own in self.strays if self.coding.labels(own)]

    def is_skipped(self, row: int) -> bool:
        return self.pool.memes[row].id in self._skipped and row not in self._labels

    def count_skipped(self) -> int:
        return len(self._skipped)

    def follow_edits(self) -> None:
        """Someone may have changed the table in an editor."""
        with self.lock:
            if self._file.was_edited:
                self._read()

    def decide(self, row: int, labels: Labels, review: str, note: str = "") -> None:
        meme = self.pool.identified(row)
        with self.lock:
            entry = self.coding.decided(self.entry(row), meme, labels, BLIND if self.blind else review)
            entry = {name: own for name, own in entry.items() if name != "note"} | self.places.of(meme)
            entry |= {name: own for name, own in (("coder", self.coder), ("note", note)) if own}
            self._do(row, entry | ({"settled": True} if "coders" in entry else {}), is_skipped=False)

    def skip(self, row: int) -> None:
        with self.lock:
            self.follow_edits()
            self._do(row, self.entry(row), is_skipped=True)

    def undo(self) -> tuple[int, str]:
        """Takes back the last decision or skip of this sitting, and gives its row and its note."""
        with self.lock:
            self.follow_edits()
            if not self._done:
                raise M3HError(
                    "There is nothing to undo since the start. Change an earlier decision in the list."
                )
            note = str(self.entry(self._done[-1][0]).get("note") or "")
            self._set(*self._done[-1])
            return self._done.pop()[0], note

    def replace_entries(self, changes: Mapping[int, Entry], strays: Sequence[Entry] | None = None) -> None:
        """An empty one removes the row's."""
        strays = self.strays if strays is None else list(strays)
        entries = {row: own for row, own in self.entries.items() if row not in changes}
        entries |= {row: own for row, own in changes.items() if own}
        self._file.write([*strays, *entries.values()])
        self._hold(entries, strays, changes)

    def adopt(self, rows: Iterable[int]) -> None:
        """A picture that was renamed gets its decision back, and one that was replaced loses another's."""
        memes = {row: meme for row in rows if (meme := self.pool.identified(row)).image_hash}
        with self.lock:
            self.follow_edits()
            lost = {
                row: own
                for row, m in memes.items()
                if (own := self.entry(row)).get("image_hash") not in (None, m.image_hash)
            }
            found = {
                m.image_hash: row
                for row, m in memes.items()
                if m.image_hash in self._stray_of and (row in lost or not self.entry(row))
            }
            if lost or found:
                taken = {id(self._stray_of[own]) for own in found}
                changes = {
                    row: self._stray_of[own] | self.places.of(memes[row]) for own, row in found.items()
                }
                strays = [*(own for own in self.strays if id(own) not in taken), *lost.values()]
                self.replace_entries({row: {} for row in lost} | changes, strays)

    def changes_of_codebook(self) -> list[str]:
        """What to tell the user when the page opens."""
        given = Counter(
            str(name)
            for own in self.entries.values()
            if isinstance(own["labels"], list)
            for name in own["labels"]
        )
        notices = []
        for name, number in given.items():
            if (label := self.task.named(name)) is None:
                notices.append(
                    f"'{name}' is no longer a label, and the page begins with its {count(number, 'meme')}. "
                    f'If it was only renamed or merged, add "{name}" = "NEW" under [aliases] in the task '
                    "file instead."
                )
            elif fold(label) != fold(name):
                notices.append(
                    f"'{name}' is read as '{label}', by the task's aliases, in {count(number, 'decision')}."
                )
        if changed := len(self._outdated & self._labels.keys()):
            notices.append(
                f"The label of {count(changed, 'meme')} has since been redefined or ignored. The page's "
                "menu can serve them again."
            )
        return notices

    def _do(self, row: int, entry: Entry, *, is_skipped: bool) -> None:
        before = row, self.entry(row), self.pool.memes[row].id in self._skipped
        self._set(row, entry, is_skipped and row not in self._labels)
        self._done.append(before)

    def _set(self, row: int, entry: Entry, is_skipped: bool) -> None:
        if entry != self.entry(row):
            self.replace_entries({row: entry})
        if ((name := self.pool.memes[row].id) in self._skipped) != is_skipped:
            self._file.write_skips(self._skipped ^ {name})
            self._skipped ^= {name}

    def _read(self) -> None:
        read, self._skipped = self._file.read()
        self._check(read)
        entries, strays, has_moved = dict[int, Entry](), [], False
        for entry in read:
            if (row := self.places.row_of(entry, entries)) is None:
                strays.append(entry)
                continue
            entries[row] = entry | self.places.of(self.pool.memes[row])
            has_moved |= any(entries[row].get(name) != entry.get(name) for name in ("id", "image"))
        self._labels, self._outdated = dict[int, Labels](), set[int]()
        self._done: list[tuple[int, Entry, bool]] = []
        self._hold(entries, strays, entries)
        if has_moved:  # Training must find the pictures.
            self.replace_entries({})

    def _hold(self, entries: dict[int, Entry], strays: list[Entry], changed: Iterable[int]) -> None:
        if strays is not getattr(self, "strays", None):
            self._stray_of = {own.get("image_hash"): own for own in strays}
        self.entries, self.strays, self.revision = entries, strays, self.revision + 1
        for row in changed:
            self._labels.pop(row, None)
            self._outdated.discard(row)
            if row in entries and (labels := self.coding.labels(entries[row])) is not None:
                self._labels[row] = labels
            if row in entries and self.coding.is_outdated(entries[row]):
                self._outdated.add(row)

    def _check(self, entries: Sequence[Entry]) -> None:
        is_agreed = any("coders" in own for own in entries)
        if kinds_of(entries) - {self.blind}:
            kind, advice = (
                ("hand-picked memes", "drop --blind") if self.blind else ("a blind sample", "add --blind")
            )
            advice = "repeat the --settle command that made it" if is_agreed else advice
            raise M3HError(
                f"{self.path} holds {kind}, and the two kinds never mix. Choose another --out, or {advice}."
            )
        # An agreed file is no one person's.
        names = [] if is_agreed else [own.get("coder") for own in entries]
        if other := next((name for name in names if name and name != self.coder), None):
            raise M3HError(
                f"{self.path} holds the decisions of {other}. To go on as that coder, pass --coder "
                f"{shlex.quote(str(other))}. Each other coder needs an --out of their own."
            )
