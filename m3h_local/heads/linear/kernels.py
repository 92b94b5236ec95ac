"""The similarities between memes that the linear head learns from: one kernel for each block."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from m3h_local.features.blocks import Block, Features, unit
from m3h_local.features.tfidf import Terms
from m3h_local.records import Floats, Indicators

CHUNK_ROWS = 1000
# A block whose kernel varies less than this is the same for every row.
LEAST_VARIANCE = 1e-4
Arrays = Mapping[str, Floats]


class Centred(NamedTuple):
    """A kernel with the mean of each stratum taken out, and scaled to a mean of 1 on its diagonal."""

    kernel: Floats
    scale: float
    # By stratum, its rows and their mean similarity to every row.
    members: dict[str, Indicators]
    means: Arrays


@dataclass(frozen=True)
class Vectors:
    """By block, a unit vector for each meme, or zeros. Those of TF-IDF are sparse."""

    blocks: Mapping[Block, Any]
    sources: NDArray[np.str_]

    @classmethod
    def of(cls, features: Features, terms: Terms, scaling: Arrays) -> "Vectors":
        blocks = terms.blocks(features.memes)
        for block, own in sorted(features.blocks.items()):
            if own.any():
                mean, deviation = scaling.get(block.name, np.array([0, 1], np.float32))
                blocks[block] = unit((own - mean) / (deviation + 1e-6) * own.any(axis=1, keepdims=True))
        return cls(blocks, np.array([meme.reasoning_source for meme in features.memes], dtype=str))

    def take(self, rows: ArrayLike) -> "Vectors":
        rows = np.asarray(rows)
        return Vectors({block: own[rows] for block, own in self.blocks.items()}, self.sources[rows])

    def have(self, block: Block) -> Indicators:
        own = self.blocks[block]
        return np.asarray(own.getnnz(axis=1) > 0 if sparse.issparse(own) else own.any(axis=1))

    def strata(self, block: Block) -> NDArray[np.str_]:
        return self.sources if block.reads == "reasoning" else np.full(len(self.sources), "")

    def centred(self, block: Block, gamma: float) -> Centred:
        """Neither a reasoner's style nor having a picture at all can then stand for a label."""
        own, present, strata = self.blocks[block], self.have(block), self.strata(block)
        members = {str(name): present & (strata == name) for name in np.unique(strata[present])}
        belongs = np.array(list(members.values()), np.float32).reshape(len(members), len(present))
        averages = belongs / belongs.sum(axis=1, keepdims=True)
        kernel = np.empty((len(present), len(present)), np.float32)
        columns = own.T.tocsr() if sparse.issparse(own) else own.T
        for rows in chunks(len(kernel)):
            cosines = own[rows] @ columns
            kernel[rows] = cosines.toarray() if sparse.issparse(own) else np.exp(gamma * (cosines - 1))
        means = averages @ kernel
        for rows in chunks(len(kernel)):
            kernel[rows] -= belongs.T[rows] @ means
            kernel[rows] -= kernel[rows] @ averages.T @ belongs
            kernel[rows] *= present[rows, None] & present
        variance = float(kernel.trace()) / max(1, present.sum())
        scale = 1 / variance if variance > LEAST_VARIANCE else 0.0
        kernel *= scale
        return Centred(kernel, scale, members, dict(zip(members, means, strict=True)))


def scaling_of(features: Features) -> Arrays:
    """By block, the mean and the deviation to take out. Neighbours' votes are compared as they are."""
    scaling = {}
    for block, vectors in features.blocks.items():
        if block.reads != "neighbors" and len(present := vectors[vectors.any(axis=1)]):
            deviation = present.std(axis=0) if block.standardised else np.ones(present.shape[1], np.float32)
            scaling[block.name] = np.stack([present.mean(axis=0), deviation])
    return scaling


def chunks(size: int) -> list[slice]:
    return [slice(start, start + CHUNK_ROWS) for start in range(0, size, CHUNK_ROWS)]
