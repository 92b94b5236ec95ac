"""The memes to be labelled, and whatever has been read of them so far."""

from collections.abc import Sequence
from dataclasses import replace
from threading import Lock

import numpy as np
from numpy.typing import NDArray

from m3h_local.data.sources import with_image_hashes
from m3h_local.files import digest
from m3h_local.records import BLIND, Floats, Meme
from m3h_local.stages.features.blocks import TEXT, Block, Features

RowNumbers = NDArray[np.intp]


class Pool:
    """A meme is known by its row. No picture is opened until it is needed."""

    def __init__(self, memes: Sequence[Meme], seed: int, *, blind: bool) -> None:
        self.memes = list(memes)
        # A meme keeps its place among the others when more are added. A blind sample is drawn apart from the
        # order in which memes are served for training.
        draw = [seed, BLIND] if blind else [seed]
        self.shuffled: RowNumbers = np.argsort([digest([*draw, meme.id]) for meme in memes], kind="stable")
        self.is_read, self.has_failed = np.zeros((2, len(memes)), dtype=bool)
        self.blocks: dict[Block, Floats] = {}
        self.sensitive: dict[int, bool | None] = {}
        self._lock = Lock()

    def __len__(self) -> int:
        return len(self.memes)

    def identified(self, row: int) -> Meme:
        """With the hash of its picture."""
        meme = self.memes[row]
        if meme.image and not (meme.image_hash or meme.image_error):
            (hashed,) = with_image_hashes([meme])
            with self._lock:
                self.memes[row] = hashed if self.memes[row] is meme else self.memes[row]
        return self.memes[row]

    def usable(self) -> RowNumbers:
        """The memes that have features, in the shuffled order."""
        return self.shuffled.compress((self.is_read & ~self.has_failed)[self.shuffled])

    def features(self, rows: RowNumbers) -> Features:
        blocks = {block: own[rows] for block, own in self.blocks.items()}
        return Features([TEXT.of(self.memes[row]) for row in rows], blocks)

    def add(self, rows: RowNumbers, features: Features, sensitive: Sequence[bool | None]) -> None:
        for block, vectors in features.blocks.items():
            known = self.blocks.get(block)
            # A block that every meme so far has lacked has no columns yet.
            if known is None or known.shape[1] < vectors.shape[1]:
                self.blocks = self.blocks | {block: np.zeros((len(self), vectors.shape[1]), np.float32)}
            if vectors.any():
                self.blocks[block][rows] = vectors
        with self._lock:
            for row, read in zip(rows.tolist(), features.memes, strict=True):
                self.memes[row] = replace(
                    self.memes[row], ocr_text=read.ocr_text, ocr_source=read.ocr_source, answers=read.answers
                )
        self.sensitive.update(zip(rows.tolist(), sensitive, strict=True))
        self.has_failed[rows] = [bool(meme.error) for meme in features.memes]
        self.is_read[rows] = True
