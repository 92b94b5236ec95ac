"""What the heads know of memes before any training: named blocks of vectors."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np

from m3h_local.records import Floats, Indicators, Meme, Sections, checked_for_words


class Block(NamedTuple):
    """One kind of vector. Its kernel is `weight * exp(gamma * (cosine - 1))`, or TF-IDF's cosine.

    The weight and gamma are defaults, which training may change.
    """

    name: str
    reads: Literal["text", "reasoning", "picture", "neighbors"]
    weight: float = 1.0
    gamma: float = 1.0
    # Whether each dimension is first brought to a deviation of 1 over the training rows.
    standardised: bool = False
    # More weight while rows are few, for a block that tells labels apart without having learnt much.
    few_shot_weight: float = 0.0


TEXT_EMBEDDING = Block("text_embedding", "text", gamma=2, few_shot_weight=12)
EMBEDDINGS = (TEXT_EMBEDDING, Block("reasoning_embedding", "reasoning", gamma=2, few_shot_weight=12))
PICTURE = Block("picture", "picture", weight=2, standardised=True, few_shot_weight=12)


class Match(NamedTuple):
    example: Meme
    similarity: float


class Parts(NamedTuple):
    text: bool
    reasoning: bool

    def of(self, meme: Meme) -> Meme:
        meme = meme if self.text else replace(meme, ocr_text="", post_text="")
        return meme if self.reasoning else replace(meme, sections=Sections(), reasoning_source="")


NEITHER = Parts(False, False)
TEXT = Parts(True, False)
REASONING = Parts(False, True)
BOTH = Parts(True, True)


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

    def have(self, part: str) -> Indicators:
        """Which memes have some block that reads this part."""
        present = (own.any(axis=1) for block, own in self.blocks.items() if block.reads == part)
        return np.asarray(np.any([np.zeros(len(self.memes), bool), *present], axis=0))

    def checked(self) -> "Features":
        """With an error on each meme that has neither words nor the features of a picture."""
        pairs = zip(self.memes, self.have("picture"), strict=True)
        return replace(self, memes=[meme if is_seen else checked_for_words(meme) for meme, is_seen in pairs])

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
