"""Takes memes through a list of stages a few at a time, so that one decoded picture serves every model."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from dataclasses import dataclass, replace
from typing import Any

from PIL import Image
from tqdm import tqdm

from m3h_local.errors import M3HError, Miss
from m3h_local.files import digest
from m3h_local.records import Meme
from m3h_local.runtime.ranks import ALONE, Ranks
from m3h_local.stages.cache.chunks import Progress, queues_by_hash
from m3h_local.stages.stage import Stage


def look_up(stages: Sequence[Stage[Any]], memes: Sequence[Meme]) -> list[Meme | Miss]:
    """Each meme after all the stages, if the cache has all that it needs."""
    found: list[Meme | Miss] = list(memes)
    for stage in stages:
        hits = iter(stage.look_up([own for own in found if isinstance(own, Meme)]))
        found = [next(hits) if isinstance(own, Meme) else own for own in found]
    return found


@dataclass(frozen=True)
class Loop:
    stages: Sequence[Stage[Any]]
    # The pictures that are held at a time, and the memes in a model's batch.
    window: int
    batch_size: int
    # What will be wanted of the pictures later. It is cached now, while they are decoded.
    later: Sequence[Stage[Any]] = ()
    # Whether the first stage may work on the next window meanwhile, since it runs on another device.
    reads_ahead: bool = False

    def run(self, memes: Sequence[Meme], ranks: Ranks = ALONE) -> list[Meme]:
        """The ranks share the memes that need a stage, and all get every meme back."""
        if ranks.size > 1 and len(set(ranks.gather(digest([(m.id, m.image_hash) for m in memes])))) > 1:
            raise M3HError("The ranks read different inputs. Let the files stop changing, and start again.")
        wanted = (row for row, meme in enumerate(memes) if any(stage.inputs(meme) for stage in self.stages))
        hashes, add = {row: _content(memes[row]) for row in wanted}, ranks.counters()
        progress, done = Progress("Read", len(hashes)), dict[int, Meme]()
        for rows in ranks.claim(queues_by_hash(hashes, ranks.size, self.batch_size), add):
            done.update(zip(rows, self._chunk([memes[row] for row in rows]), strict=True))
            progress.report(add("done", len(rows)))
        for others in ranks.gather(done):
            done |= others
        return [done.get(row, meme) for row, meme in enumerate(memes)]

    def _chunk(self, memes: Sequence[Meme]) -> list[Meme]:
        done = {row: own for row, own in enumerate(look_up(self.stages, memes)) if isinstance(own, Meme)}
        copies = defaultdict[str, list[int]](list)
        for row in sorted(set(range(len(memes))) - done.keys()):
            copies[_content(memes[row])].append(row)
        if pictures := list(copies.values()):
            starts = range(0, len(pictures), self.window)
            windows = [[row for rows in pictures[at : at + self.window] for row in rows] for at in starts]
            with _one_bar(len(memes) - len(done)) as bar:
                begun = self._begun([[memes[row] for row in rows] for rows in windows])
                for rows, part in zip(windows, map(self._finish, begun), strict=True):
                    done.update(zip(rows, part, strict=True))
                    bar.update(len(rows))
        return [done[row] for row in range(len(memes))]

    def _begun(self, windows: Sequence[Sequence[Meme]]) -> Iterator[list[Meme]]:
        if not self.reads_ahead:
            yield from map(self._begin, windows)
            return
        # The first is read in this thread, so that two threads never import libraries at once.
        read = self._begin(windows[0])
        with ThreadPoolExecutor(1) as pool:
            for window in windows[1:]:
                ahead = pool.submit(copy_context().run, self._begin, window)
                yield read
                read = ahead.result()
        yield read

    def _begin(self, memes: Sequence[Meme]) -> list[Meme]:
        decoded = dict[str, Image.Image]()
        return self.stages[0].apply([replace(meme, decoded=decoded) for meme in memes])

    def _finish(self, memes: Sequence[Meme]) -> list[Meme]:
        for stage in self.stages[1:]:
            memes = stage.apply(memes)
        decoded = memes[0].decoded or {}
        for stage in self.later:
            stage.apply([meme for meme in memes if meme.image_hash in decoded])
        decoded.clear()
        return [replace(meme, decoded=None) for meme in memes]


def _content(meme: Meme) -> str:
    return meme.image_hash or digest(meme.ocr_text)


@contextmanager
def _one_bar(total: int) -> Iterator[Any]:
    """In place of one for each stage and window."""
    import datasets

    if has_bars := datasets.is_progress_bar_enabled():
        datasets.disable_progress_bars()
    try:
        with tqdm(total=total, unit="meme", disable=not has_bars) as bar:
            yield bar
    finally:
        if has_bars:
            datasets.enable_progress_bars()
