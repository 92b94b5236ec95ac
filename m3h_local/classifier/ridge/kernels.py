"""The similarities between memes that the linear head learns from: one kernel for each block."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from scipy.linalg import blas

from m3h_local.classifier.ridge.tfidf import Terms
from m3h_local.records import Floats, Indicators
from m3h_local.stages.features.blocks import Block, Features

CHUNK_ROWS = 1000
# A block whose kernel varies less than this is the same for every row.
LEAST_VARIANCE = 1e-4
# The terms that so many rows have are multiplied faster in a dense matrix.
COMMON_SHARE = 0.04
Arrays = Mapping[str, Floats]


class Centring(NamedTuple):
    """How a kernel had each stratum's mean taken out, and was scaled to a mean of 1 on its diagonal."""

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
        return cls.joined(terms.blocks(features.memes), features, scaling)

    @classmethod
    def joined(cls, tfidf: Mapping[Block, Any], features: Features, scaling: Arrays) -> "Vectors":
        blocks = dict(tfidf)
        for block, own in sorted(features.blocks.items()):
            if own.any():
                mean, deviation = scaling.get(block.name, np.array([0, 1], np.float32))
                scaled = np.subtract(own, mean, dtype=np.float32)
                scaled /= deviation + 1e-6
                lengths = np.sqrt(np.einsum("ij,ij->i", scaled, scaled)).clip(1e-9)
                blocks[block] = np.multiply(scaled, (own.any(axis=1) / lengths)[:, None], out=scaled)
        return cls(blocks, np.array([meme.reasoning_source for meme in features.memes], dtype=str))

    def take(self, rows: ArrayLike) -> "Vectors":
        rows = np.asarray(rows)
        return Vectors({block: own[rows] for block, own in self.blocks.items()}, self.sources[rows])

    def have(self, block: Block) -> Indicators:
        own = self.blocks[block]
        return np.asarray(own.getnnz(axis=1) > 0 if sparse.issparse(own) else own.any(axis=1))

    def strata(self, block: Block) -> NDArray[np.str_]:
        return self.sources if block.reads == "reasoning" else np.full(len(self.sources), "")

    def add_centred(self, total: Floats, block: Block, gamma: float, weight: float = 1) -> Centring:
        """Adds the block's kernel to the upper triangle of `total`.

        Once it is centred, neither a reasoner's style nor having a picture at all can stand for a label.
        """
        present, strata = self.have(block), self.strata(block)
        members = {str(name): present & (strata == name) for name in np.unique(strata[present])}
        if not members:
            return Centring(0.0, {}, {})
        belongs = np.array(list(members.values()), np.float32)
        averages = belongs / belongs.sum(axis=1, keepdims=True)
        kernel = _kernel(self.blocks[block], gamma, present)
        means = blas.ssymm(1, kernel.T, averages.T, lower=True).T
        between = means @ averages.T
        variance = float(kernel.trace(dtype=float) - between.diagonal() @ belongs.sum(axis=1)) / present.sum()
        scale = float(1 / variance) if variance > LEAST_VARIANCE else 0.0
        blas.saxpy(kernel.ravel(), total.ravel(), a=scale * weight)
        halves = means - between @ belongs / 2
        blas.ssyr2k(-scale * weight, belongs.T, halves.T, beta=1, c=total.T, lower=True, overwrite_c=True)
        return Centring(scale, members, dict(zip(members, means, strict=True)))


def _kernel(vectors: Any, gamma: float, present: Indicators) -> Floats:
    """Only its upper triangle means anything. It is 0 for the rows that are not present."""
    if not sparse.issparse(vectors):
        kernel = _products(vectors, gamma)
        for rows in chunks(len(kernel)):
            part = kernel[rows, rows.start :]
            np.exp(np.subtract(part, gamma, out=part), out=part)
        kernel[~present] = kernel[:, ~present] = 0
        return kernel
    is_common = vectors.getnnz(axis=0) > COMMON_SHARE * vectors.shape[0]
    kernel, rare = _products(vectors[:, is_common].toarray(), 1), vectors[:, ~is_common]
    for rows in chunks(len(kernel)):
        kernel[rows, rows.start :] += (rare[rows] @ rare[rows.start :].T).toarray()
    return kernel


def _products(rows: Floats, factor: float) -> Floats:
    products = np.zeros((len(rows), len(rows)), np.float32)
    if rows.size:
        blas.ssyrk(factor, rows.T, c=products.T, trans=True, lower=True, overwrite_c=True)
    return products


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
