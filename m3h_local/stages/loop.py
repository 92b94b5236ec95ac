"""Takes memes through their steps a few at a time, so that one decoded picture serves every model."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass, replace
from pathlib import Path

from tqdm import tqdm

from m3h_local.data.images.decode import Pictures, keeping
from m3h_local.errors import Refusal, RowError
from m3h_local.records import Meme
from m3h_local.stages.cache.function import UNFINISHED, CachedStage, cache_only, is_cache_only, unannounced
from m3h_local.stages.cache.row_store import Result

# Is shown memes whose pictures are decoded, to cache what will later be wanted of them.
Onlooker = Callable[[Sequence[Meme]], None]


@dataclass(frozen=True)
class Step:
    stage: CachedStage[Meme]
    needs: Callable[[Meme], bool]
    fill: Callable[[Meme, Result], Meme]

    def apply(self, memes: Sequence[Meme], cache: Path) -> list[Meme]:
        found = iter(self.stage.run(list(filter(self.needs, memes)), cache))

        def filled(meme: Meme) -> Meme:
            result = next(found)
            if isinstance(result, RowError):
                return replace(meme, error=str(result), refused=isinstance(result, Refusal))
            return self.fill(meme, result)

        return [filled(meme) if self.needs(meme) else meme for meme in memes]


@dataclass(frozen=True)
class Steps:
    each: Sequence[Step]
    cache: Path
    # The pictures that are held at a time.
    window: int
    onlooker: Onlooker | None = None
    # Whether the first step may work on the next window meanwhile, since it runs on another device.
    reads_ahead: bool = False

    def apply(self, memes: Sequence[Meme]) -> list[Meme]:
        if is_cache_only():
            return self._through(self.each, memes)
        with cache_only():
            is_new = [meme.error == UNFINISHED for meme in self._through(self.each, memes)]
        cached = [row for row, own in enumerate(is_new) if not own]
        done = dict(zip(cached, self._through(self.each, [memes[row] for row in cached]), strict=True))
        copies = defaultdict[str, list[int]](list)
        for row in (row for row, own in enumerate(is_new) if own):
            copies[memes[row].image_hash or memes[row].ocr_text].append(row)
        if pictures := list(copies.values()):
            windows = [
                [row for rows in pictures[start : start + self.window] for row in rows]
                for start in range(0, len(pictures), self.window)
            ]
            with unannounced() as has_bar, tqdm(total=sum(is_new), unit="meme", disable=not has_bar) as bar:
                parts = self._computed([[memes[row] for row in rows] for rows in windows])
                for rows, part in zip(windows, parts, strict=True):
                    done.update(zip(rows, part, strict=True))
                    bar.update(len(rows))
        return [done[row] for row in range(len(memes))]

    def _computed(self, windows: Sequence[Sequence[Meme]]) -> Iterator[list[Meme]]:
        for memes, pictures in self._read_ahead(windows) if self.reads_ahead else map(self._read, windows):
            with keeping(pictures):
                memes = self._through(self.each[1:], memes)
                if self.onlooker:
                    self.onlooker([meme for meme in memes if meme.image_hash in pictures])
            pictures.clear()
            yield memes

    def _read(self, memes: Sequence[Meme]) -> tuple[list[Meme], Pictures]:
        with keeping(pictures := Pictures()):
            return self._through(self.each[:1], memes), pictures

    def _read_ahead(self, windows: Sequence[Sequence[Meme]]) -> Iterator[tuple[list[Meme], Pictures]]:
        # The first is read in this thread, so that two threads never import libraries at once.
        read = self._read(windows[0])
        with ThreadPoolExecutor(1) as pool:
            for window in windows[1:]:
                ahead = pool.submit(copy_context().run, self._read, window)
                yield read
                read = ahead.result()
        yield read

    def _through(self, steps: Sequence[Step], memes: Sequence[Meme]) -> list[Meme]:
        for step in steps:
            memes = step.apply(memes, self.cache)
        return list(memes)
