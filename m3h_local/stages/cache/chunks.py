"""Cuts a large job into chunks, so that some memes are finished early and memory stays flat."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta
from typing import TypeVar

from m3h_local.notices import log

Item = TypeVar("Item")
CHUNK_ROWS = 1000


def in_chunks(items: Sequence[Item]) -> Iterator[Sequence[Item]]:
    return (items[start : start + CHUNK_ROWS] for start in range(0, len(items), CHUNK_ROWS))


def queues_by_hash(hashes: Mapping[int, str], ranks: int, batch_size: int) -> list[list[list[int]]]:
    """For each rank, its chunks of row numbers. Copies of one picture share a chunk, and are computed once.

    With several ranks the chunks shrink to one batch, so that all finish together.
    """
    copies: list[dict[str, list[int]]] = [defaultdict(list) for _ in range(ranks)]
    for row, image_hash in hashes.items():
        copies[int(image_hash or "0", 16) % ranks][image_hash].append(row)
    queues = []
    for pictures in (list(own.values()) for own in copies):
        chunks = []
        while pictures:
            share = max(1, len(pictures) // (4 * batch_size)) * batch_size
            size = CHUNK_ROWS if ranks == 1 else min(CHUNK_ROWS, share)
            chunks.append([row for rows in pictures[:size] for row in rows])
            del pictures[:size]
        queues.append(chunks)
    return queues


class Progress:
    """The whole job's progress; each chunk's stages have bars of their own."""

    def __init__(self, verb: str, total: int) -> None:
        self.verb, self.total = verb, total
        self._done, self._since = 0, time.monotonic()

    def report(self, done: int) -> None:
        # By the last chunk alone: earlier ones may have come from the cache.
        now = time.monotonic()
        pace = (now - self._since) / (done - self._done)
        self._done, self._since = done, now
        if done < self.total:
            left = timedelta(seconds=round(pace * (self.total - done)))
            log.info(f"{self.verb} {done:,} of {self.total:,} memes; about {left} left.")
