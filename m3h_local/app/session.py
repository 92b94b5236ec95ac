"""One sitting at the page: what it is shown, what it decides, and the work that goes on behind it."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import compress, islice
from threading import Event, Thread

import numpy as np

from m3h_local.app.decisions import Decisions, Labels
from m3h_local.app.orders import Orders
from m3h_local.app.reader import Reader
from m3h_local.app.saving import RunFolder
from m3h_local.app.suggester import Suggester
from m3h_local.data.groups import repost_keys
from m3h_local.errors import M3HError, first_line
from m3h_local.notices import log
from m3h_local.reports.posts import post

# The page keeps this many in hand, so that the next one's picture has already arrived.
IN_HAND = 3
# Memes are read in batches of about this many seconds, so that a new label is soon learnt.
BATCH_SECONDS, BATCH_SIZES = 5.0, (2, 256)
IDLE_SECONDS = 0.1


class Conflict(M3HError):
    """The meme's labels are no longer those that the page showed."""


class Session:
    def __init__(self, reader: Reader, suggester: Suggester, run_folder: RunFolder) -> None:
        self.reader, self.suggester, self.run_folder = reader, suggester, run_folder
        self.decisions: Decisions = suggester.decisions
        self.pool, self.outputs, self.blind = suggester.pool, suggester.outputs, suggester.decisions.blind
        self._orders, self._stopping = Orders(suggester), Event()
        self._batch_size, self._wanted = BATCH_SIZES[0], list[int]()
        self._problem, self._saving, self._is_save_wanted = "", "", False
        steps = [self._read_some] if self.blind else [self._read_some, self._learn_some]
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
        rows = [row for row in held if order == "doubts" or row not in labelled]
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
        return post(meme, f"pictures/{row}" if meme.image_hash else None, self.pool.sensitive.get(row)) | {
            "row": row,
            "text": meme.ocr_text if meme.ocr_source or not meme.image else None,
            "labels": self.decisions.of(row),
            "suggested": list(compress(self.outputs.labels, suggester.chosen[row])) if is_scored else None,
            "scores": suggester.scores[row].round(3).tolist() if is_scored else None,
        }

    def latest(self) -> list[dict[str, object]]:
        return [self.item(row) for row in islice(reversed(self.decisions.labelled()), 1)]

    def decide(
        self, row: int, labels: Sequence[str] | None, seen: Sequence[str] | None, agrees: bool
    ) -> None:
        """`seen` are the labels that the page showed as the meme's."""
        known = None if labels is None else self._checked(labels)
        with self.decisions.lock:
            self.decisions.follow_edits()
            current = self.decisions.of(row)
            if current not in (None if seen is None else tuple(seen), known):
                now = f"labelled {', '.join(current)}" if current else "without a label"
                raise Conflict(f"This meme has been left {now} in another tab. Choose again to change that.")
            review = "checked" if seen is not None else "confirmed" if agrees else "changed"
            self.decisions.decide(row, known, review)

    def save_run(self) -> None:
        if self.blind:
            raise M3HError("A blind sample is never trained on.")
        if self._problem:
            raise M3HError(self._problem)
        self._saving, self._is_save_wanted = "Saving the run…", True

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
            "basis": None if self.blind else self.suggester.basis,
            "learnt": len(self.suggester.learnt),
            "curve": list(self.suggester.curve.items()),
            "saving": self._saving,
            "problem": self._problem,
        }

    def _checked(self, labels: Sequence[str]) -> Labels:
        known = tuple(label for label in self.outputs.labels if label in labels)
        is_alone = not self.outputs.multi_label or self.outputs.catch_all in known
        if not known or len(known) != len(labels) or (is_alone and len(known) > 1):
            raise M3HError("Those are not labels that a meme of this task can have.")
        return known

    def _candidates(self, order: str, value: str, labelled: dict[int, Labels], ahead: int) -> Iterator[int]:
        if order == "skipped":
            yield from filter(self.decisions.is_skipped, self.pool.shuffled.tolist())
        elif self.blind:
            yield from self._open(self.pool.shuffled)
        elif order == "doubts":
            yield from self._orders.rows(order, value, 0).tolist()
        else:
            # A repost of a labelled meme teaches nothing, and so comes last.
            known = {key for row in labelled for key in repost_keys(self.pool.memes[row])}
            reposts = []
            for row in self._open(self._orders.rows(order, value, len(labelled) + ahead)):
                if known.isdisjoint(repost_keys(self.pool.memes[row])):
                    yield row
                else:
                    reposts.append(row)
            yield from reposts

    def _open(self, rows: Iterable[int]) -> Iterator[int]:
        for row in map(int, rows):
            if self.decisions.of(row) is None and not (
                self.pool.has_failed[row] or self.decisions.is_skipped(row)
            ):
                self.decisions.adopt(row)
                if self.decisions.of(row) is None:
                    yield row

    def _repeat(self, step: Callable[[], bool]) -> None:
        """Whatever goes wrong with a model, labelling goes on without it."""
        try:
            while not self._stopping.is_set():
                if not step():
                    self._stopping.wait(IDLE_SECONDS)
        except Exception as error:
            self._problem = f"Suggestions have stopped, and labels are still saved. {first_line(error)}"
            log.error(self._problem, exc_info=not isinstance(error, M3HError))

    def _read_some(self) -> bool:
        reader, began = self.reader, time.monotonic()
        if not len(rows := reader.unread([*self._wanted, *self.decisions.labelled()], self._batch_size)):
            return False
        reader.read(rows)
        for row in rows.tolist():
            self.decisions.adopt(row)
        pace = (time.monotonic() - began) / len(rows)
        self._batch_size = int(np.clip(min(BATCH_SECONDS / pace, 4 * len(rows)), *BATCH_SIZES))
        return True

    def _learn_some(self) -> bool:
        # The memes that have been labelled are read first, and a run waits for them.
        if not (self._is_save_wanted and self.pool.is_read[list(self.decisions.labelled())].all()):
            return self.suggester.step()
        self._is_save_wanted = False
        try:
            self.suggester.refit(always=True)
            assert self.suggester.lesson
            self.run_folder.save(self.suggester.learning.run(self.suggester.lesson))
            self._saving = f"Saved the run in {self.run_folder.path}."
        except (M3HError, OSError) as error:
            self._saving = f"The run was not saved. {error}"
        return True
