"""Kernel ridge regression on TF-IDF and the dense blocks, stored as plain arrays.

Its kernel is a weighted mean of the cosines between TF-IDF vectors and of each dense block's own kernel.
"""

import json
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file
from scipy import linalg

from m3h_local.features.blocks import Features, unit
from m3h_local.features.tfidf import Terms
from m3h_local.records import Floats, Indicators

# A kernel grows with the square of its rows. More are dealt into parts, whose fits are averaged.
MOST_ROWS = 10_000
CHUNK_ROWS = 1000
# Brings estimates of 0 to 1 near the scale of logits; validation then sets the scale exactly.
LOGIT_SCALE = 6
# The logit of a label that training never saw, and less that of one it always saw.
NEVER = -20.0
WEIGHTS_FILE = "linear.safetensors"
TERMS_FILE = "terms.json"
_BY_BLOCK = ("scaling", "anchors", "kernels")
_PLAIN = ("anchor_weights", "term_weights", "bias")
Arrays = Mapping[str, Floats]


@dataclass(frozen=True)
class KernelRidgeHead:
    terms: Terms
    # By block: the mean and deviation of a standardised one, the training rows, and the weight and gamma.
    scaling: Arrays
    anchors: Arrays
    kernels: Arrays
    # Each training row's weight for each label.
    anchor_weights: Floats
    term_weights: Floats
    bias: Floats

    @classmethod
    def fit(cls, features: Features, truth: Indicators, penalty: float) -> "KernelRidgeHead":
        terms = Terms.fit(features.memes)
        counts = terms.of(features.memes)
        present = {block: vectors for block, vectors in sorted(features.blocks.items()) if vectors.any()}
        scaling = {block.name: _scaling(own) for block, own in present.items() if block.standardised}
        # At the precision in which they are stored.
        anchors = {
            name: own.astype(np.float16).astype(np.float32)
            for name, own in _unit_blocks(features, scaling).items()
            if own.any()
        }
        kernels = {b.name: np.array([b.weight, b.gamma], np.float32) for b in present if b.name in anchors}
        total = len(terms.vectorizers) + sum(weight for weight, _ in kernels.values())
        shares = truth.mean(axis=0, dtype=np.float32)
        weights, parts = np.zeros(truth.shape, np.float32), math.ceil(len(truth) / MOST_ROWS)
        for part in (slice(first, None, parts) for first in range(parts)):
            own, own_counts = {name: block[part] for name, block in anchors.items()}, counts[part]
            size, transposed = own_counts.shape[0], own_counts.T.tocsr()
            kernel = np.zeros((size, size), np.float32)
            for rows in _chunks(size):
                kernel[rows] = (own_counts[rows] @ transposed).toarray() + _kernel(own, rows, own, kernels)
            kernel[np.diag_indices(size)] += penalty * total
            factor = linalg.cho_factor(kernel.T, overwrite_a=True)
            weights[part] = LOGIT_SCALE / parts * linalg.cho_solve(factor, truth[part] - shares)
        bias = np.select([shares == 0, shares == 1], [NEVER, -NEVER], LOGIT_SCALE * (shares - 0.5))
        return cls(terms, scaling, anchors, kernels, weights, counts.T @ weights, bias.astype(np.float32))

    def logits(self, features: Features) -> Floats:
        logits = np.asarray(self.terms.of(features.memes) @ self.term_weights + self.bias, dtype=np.float32)
        blocks = {
            name: np.zeros((len(logits), own.shape[1]), np.float32) for name, own in self.anchors.items()
        }
        blocks |= _unit_blocks(features, self.scaling)
        for rows in _chunks(len(logits)):
            logits[rows] += _kernel(blocks, rows, self.anchors, self.kernels) @ self.anchor_weights
        return logits

    def save(self, folder: Path) -> None:
        folder.mkdir()
        (folder / TERMS_FILE).write_text(json.dumps(self.terms.vocabularies), encoding="utf-8")
        arrays = {name: getattr(self, name) for name in _PLAIN} | self.terms.arrays
        arrays |= {f"{kind}.{name}": own for kind in _BY_BLOCK for name, own in getattr(self, kind).items()}
        arrays |= {f"anchors.{name}": block.astype(np.float16) for name, block in self.anchors.items()}
        save_file({name: np.ascontiguousarray(own) for name, own in arrays.items()}, folder / WEIGHTS_FILE)

    @classmethod
    def load(cls, folder: Path, migrate: Callable[[Arrays], Arrays] = dict) -> "KernelRidgeHead":
        arrays = migrate(dict(sorted(load_file(folder / WEIGHTS_FILE).items())))
        scaling, anchors, kernels = (_by_block(arrays, f"{kind}.") for kind in _BY_BLOCK)
        terms = Terms.restore(json.loads((folder / TERMS_FILE).read_bytes()), arrays)
        kernels = {name: kernels[name] for name in anchors}
        return cls(terms, scaling, anchors, kernels, *(arrays[name] for name in _PLAIN))


def _by_block(arrays: Arrays, prefix: str) -> Arrays:
    return {
        k.removeprefix(prefix): own.astype(np.float32) for k, own in arrays.items() if k.startswith(prefix)
    }


def _scaling(vectors: Floats) -> Floats:
    present = vectors[vectors.any(axis=1)]
    return np.stack([present.mean(axis=0), present.std(axis=0)])


def _unit_blocks(features: Features, scaling: Arrays) -> dict[str, Floats]:
    """By name, those that some row has. A row that lacks one keeps its zeros."""
    blocks = {block.name: vectors for block, vectors in features.blocks.items() if vectors.any()}
    for name in blocks.keys() & scaling.keys():
        mean, deviation = scaling[name]
        blocks[name] = (blocks[name] - mean) / (deviation + 1e-6) * blocks[name].any(axis=1, keepdims=True)
    return {name: unit(vectors) for name, vectors in blocks.items()}


def _kernel(blocks: Arrays, rows: slice, anchors: Arrays, kernels: Arrays) -> Floats:
    parts = (
        weight * np.exp(gamma * (blocks[name][rows] @ anchors[name].T - 1))
        for name, (weight, gamma) in kernels.items()
    )
    return np.asarray(sum(parts))


def _chunks(size: int) -> list[slice]:
    return [slice(start, start + CHUNK_ROWS) for start in range(0, size, CHUNK_ROWS)]
