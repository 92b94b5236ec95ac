"""One sitting at the page: what it is shown, what it decides, and the work that goes on behind it."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from importlib import import_module
from itertools import compress, filterfalse
from threading import Event, Lock, Thread

import numpy as np

from m3h_local.app.decisions import Decisions
from m3h_local.app.entries import Labels
from m3h_local.app.orders import Orders
from m3h_local.app.reader import Reader
from m3h_local.app.saving import RunFolder
from m3h_local.app.suggester import Suggester
from m3h_local.data.groups import repost_keys
from m3h_local.errors import M3HError, first_line
from m3h_local.notices import log
from m3h_local.records import UNSETTLED
from m3h_local.reports.posts import post

# The page keeps this many in hand, so that the next one's picture has already arrived.
IN_HAND, LISTED = 3, 24
# Memes are read in batches of about this many seconds, so that a new label is soon learnt.
BATCH_SECONDS, BATCH_SIZES = 5.0, (2, 256)
# A person does not wait for a longer search among reposts.
MOST_PASSED_OVER = 200
IDLE_SECONDS = 0.1


class Conflict(M3HError):
    """The meme's labels are no longer those that the page showed."""


class Session:
    def __init__(
        self, reader: Reader, suggester: Suggester, run_folder: RunFolder, *, settles: bool = False
    ) -> None:
        self.reader, self.suggester, self.run_folder = reader, suggester, run_folder
        self.decisions: Decisions = suggester.decisions
        self.pool, self.outputs, self.blind = suggester.pool, suggester.outputs, suggester.decisions.blind
        self.settles, self._keys = settles, cache(lambda row, _: repost_keys(self.pool.memes[row]))
        self._orders, self._stopping, self._importing = Orders(suggester), Event(), Lock()
        self._batch_size, self._wanted = BATCH_SIZES[0], list[int]()
        self._problem, self._saving, self._is_save_wanted = "", "", False
        self._saved_revision = 0
        # The memes that were skipped in this sitting, which may keep an outdated label.
        self._passed: set[int] = set()
        steps = [self._read_some] if self.blind or settles else [self._read_some, self._learn_some]
        self._threads = [Thread(target=self._repeat, args=(step,), daemon=True) for step in steps]

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        self._stopping.set()
        for thread in filter(Thread.is_alive, self._threads):
            thread.join()

    def upcoming(self, order: str, value: str, held: Sequence[int]) -> list[dict[str, object]]:
        """Those that the page holds and that are still open, and then new ones."""
        self.decisions.follow_edits()
        labelled = self.decisions.labelled()
        rows = [row for row in held if order in ("doubts", "outdated") or row not in labelled]
        while len(rows) < IN_HAND:
            candidates = (
                row for row in self._candidates(order, value, labelled, len(rows)) if row not in rows
            )
            if (row := next(candidates, -1)) < 0:
                break
            rows.append(row)
        self._wanted = rows
        return list(map(self.item, rows))

    def item(self, row: int) -> dict[str, object]:
        meme, suggester = self.pool.identified(row), self.suggester
        is_scored = not self.blind and not np.isnan(suggester.scores[row, 0])
        entry, is_screened = self.decisions.entry(row), row in self.pool.sensitive or not self.reader.screens
        picture, coding = f"pictures/{row}" if meme.image_hash else None, self.decisions.coding
        is_reopened = entry.get("review") == UNSETTLED and entry.get("earlier")
        is_outdated = bool(entry) and coding.is_outdated(entry)
        return post(meme, picture, self.pool.sensitive.get(row) if is_screened else True) | {
            "isScreened": is_screened,
            "note": str(entry.get("note") or ""),
            "earlier": coding.names(entry["labels"]) if is_outdated else None,
            "agreed": coding.names(entry["earlier"][-1]["labels"]) if is_reopened else None,
            "answers": [
                {"coder": name, "labels": coding.names(own["labels"]), "note": own["note"]}
                for name, own in (entry.get("coders") or {}).items()
            ],
            "row": row,
            "text": meme.ocr_text if meme.ocr_source or not meme.image else None,
            "labels": self.decisions.of(row),
            "suggested": list(compress(self.outputs.labels, suggester.chosen[row])) if is_scored else None,
            "scores": suggester.scores[row].round(3).tolist() if is_scored else None,
        }

    def listed(self, label: str, start: int) -> dict[str, object]:
        """A page of the decisions with a label, or with any, the newest first."""
        rows = [row for row, own in self.decisions.labelled().items() if not label or label in own][::-1]
        rows.sort(key=lambda row: str(self.decisions.entry(row).get("decided_at") or ""), reverse=True)
        self._wanted = rows[start : start + LISTED]
        return {"items": list(map(self.item, self._wanted)), "total": len(rows)}

    def decide(
        self, row: int, labels: Sequence[str], seen: Sequence[str] | None, agrees: bool, note: str = ""
    ) -> None:
        """`seen` are the labels that the page showed as the meme's."""
        known = self._checked(labels)
        with self.decisions.lock:
            self.decisions.follow_edits()
            current = self.decisions.of(row)
            if current not in (None if seen is None else tuple(seen), known):
                now = f"labelled {', '.join(current)}" if current else "without a label"
                raise Conflict(f"This meme has been left {now} in another tab. Choose again to change that.")
            review = "checked" if seen is not None else "confirmed" if agrees else "changed"
            self.decisions.decide(row, known, review, " ".join(note.split()))

    def skip(self, row: int) -> None:
        self.decisions.skip(row)
        self._passed.add(row)

    def save_run(self) -> None:
        if self.blind:
            raise M3HError("A blind sample is never trained on.")
        if self._problem:
            raise M3HError(self._problem)
        self._saving, self._saved_revision, self._is_save_wanted = "Saving the run…", 0, True

    def state(self) -> dict[str, object]:
        labelled = self.decisions.labelled()
        counts = Counter(label for labels in labelled.values() for label in labels)
        return {
            "memes": len(self.pool),
            "labelled": len(labelled),
            "skipped": self.decisions.count_skipped(),
            "read": int(self.pool.is_read.sum()),
            "failed": int(self.pool.has_failed.sum()),
            "counts": [counts[label] for label in self.outputs.labels],
            "basis": None if self.blind or self.settles else self.suggester.basis,
            "learnt": len(self.suggester.learnt),
            "curve": list(self.suggester.curve.items()),
            "awaited": len(self.decisions.awaited()),
            "outdated": len(self.decisions.outdated()),
            "saving": "" if self._saved_revision not in (0, self.decisions.revision) else self._saving,
            "problem": self._problem,
        }

    def _checked(self, labels: Sequence[str]) -> Labels:
        known = tuple(label for label in self.outputs.labels if label in labels)
        is_alone = not self.outputs.multi_label or self.outputs.catch_all in known
        if not known or len(known) != len(labels) or (is_alone and len(known) > 1):
            raise M3HError("Those are not labels that a meme of this task can have.")
        return known

    def _candidates(self, order: str, value: str, labelled: dict[int, Labels], ahead: int) -> Iterator[int]:
        if order == "useful":
            yield from filterfalse(self.decisions.is_skipped, self.decisions.awaited())
        if order == "skipped":
            yield from filter(self.decisions.is_skipped, self.pool.shuffled.tolist())
        elif order == "outdated":
            yield from filterfalse(self._passed.__contains__, self.decisions.outdated())
        elif self.settles:
            return
        elif self.blind:
            yield from self._open(self.pool.shuffled)
        elif order == "doubts":
            yield from self._orders.rows(order, value, 0).tolist()
        else:
            # A repost of a labelled meme teaches nothing, and so comes last.
            known = {key for row in labelled for key in self._keys(row, self.pool.is_read[row])}
            reposts = []
            for row in self._open(self._orders.rows(order, value, len(labelled) + ahead)):
                if known.isdisjoint(repost_keys(self.pool.memes[row])):
                    yield row
                    continue
                reposts.append(row)
                if len(reposts) == MOST_PASSED_OVER:
                    break
            yield from reposts

    def _open(self, rows: Iterable[int]) -> Iterator[int]:
        for row in map(int, rows):
            if self.decisions.of(row) is None and not (
                self.pool.has_failed[row] or self.decisions.is_skipped(row)
            ):
                self.decisions.adopt([row])
                if self.decisions.of(row) is None:
                    yield row

    def _repeat(self, step: Callable[[], bool]) -> None:
        """Whatever goes wrong with a model, labelling goes on without it."""
        try:
            # Two threads that first enter one library by different modules may find it half imported.
            with self._importing:
                for library in ("torch", "datasets", "sklearn.linear_model"):
                    import_module(library)
            while not self._stopping.is_set():
                if not step():
                    self._stopping.wait(IDLE_SECONDS)
        except Exception as error:
            self._problem = f"Suggestions have stopped, and labels are still saved. {first_line(error)}"
            log.error(self._problem, exc_info=not isinstance(error, M3HError))

    def _read_some(self) -> bool:
        reader, began = self.reader, time.monotonic()
        if not len(
            rows := reader.unread(
                [*self._wanted, *self.decisions.awaited(), *self.decisions.labelled()], self._batch_size
            )
        ):
            return False
        reader.read(rows)
        self.decisions.adopt(rows.tolist())
        pace = (time.monotonic() - began) / len(rows)
        self._batch_size = int(np.clip(min(BATCH_SECONDS / pace, 4 * len(rows)), *BATCH_SIZES))
        return True

    def _learn_some(self) -> bool:
        # The memes that have been labelled are read first, and a run waits for them.
        if not (self._is_save_wanted and self.pool.is_read[list(self.decisions.labelled())].all()):
            return self.suggester.step()
        self._is_save_wanted = False
        revision = self.decisions.revision
        try:
            self.suggester.refit(always=True)
            assert self.suggester.lesson
            self.run_folder.save(self.suggester.learning.run(self.suggester.lesson))
            self._saving = f"Saved the run in {self.run_folder.path}."
        except (M3HError, OSError) as error:
            self._saving = f"The run was not saved. {error}"
        self._saved_revision = revision
        return True
