"""What the heads know of memes before any training: named blocks of vectors."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np

from m3h_local.records import Floats, Meme, Sections


class Block(NamedTuple):
    """One kind of vector. Its kernel is `weight * exp(gamma * (cosine - 1))`, where TF-IDF's weight is 1."""

    name: str
    reads: Literal["text", "reasoning", "picture", "neighbors"]
    weight: float = 1.0
    gamma: float = 1.0
    # Whether each dimension is first brought to mean 0 and deviation 1 over the training rows.
    standardised: bool = False


class Match(NamedTuple):
    example: Meme
    similarity: float


class Parts(NamedTuple):
    text: bool
    reasoning: bool

    def of(self, meme: Meme) -> Meme:
        meme = meme if self.text else replace(meme, ocr_text="")
        return meme if self.reasoning else replace(meme, sections=Sections(), reasoning_source="")


NEITHER, TEXT, REASONING, BOTH = (
    Parts(False, False),
    Parts(True, False),
    Parts(False, True),
    Parts(True, True),
)


@dataclass(frozen=True)
class Features:
    memes: Sequence[Meme]
    # A row for each meme, of zeros where it lacks the block. A block that all lack may have no columns.
    blocks: Mapping[Block, Floats] = field(default_factory=dict)
    # Each meme's nearest training examples; empty until they have been searched for.
    neighbors: Sequence[Sequence[Match]] = ()

    @property
    def by_name(self) -> dict[str, Floats]:
        return {block.name: vectors for block, vectors in self.blocks.items()}

    def take(self, rows: Iterable[int]) -> "Features":
        rows = list(rows)
        return Features(
            [self.memes[row] for row in rows],
            {block: vectors[rows] for block, vectors in self.blocks.items()},
            [self.neighbors[row] for row in rows] if self.neighbors else (),
        )

    def without_reasoning(self) -> "Features":
        blocks = {b: np.zeros_like(own) if b.reads == "reasoning" else own for b, own in self.blocks.items()}
        return Features(list(map(TEXT.of, self.memes)), blocks)

    def __add__(self, other: "Features") -> "Features":
        blocks = {block: np.concatenate([own, other.blocks[block]]) for block, own in self.blocks.items()}
        return Features([*self.memes, *other.memes], blocks, [*self.neighbors, *other.neighbors])


def unit(vectors: Floats) -> Floats:
    """Rows of length 1; a row of zeros stays one."""
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-9))
