"""The head on frozen features: kernel ridge regression, stored as plain arrays.

Its kernel is a weighted mean of cosines between TF-IDF blocks, and of exp(g (cosine - 1)) between dense ones.
"""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file
from scipy import linalg

from m3h_local.classifier.features import Features
from m3h_local.classifier.terms import Terms
from m3h_local.records import Floats, Indicators
from m3h_local.stages.retrieval import Match
from m3h_local.tasks import Task

# By kind of dense block: its weight, where one of TF-IDF has 1, and its g.
KERNELS = {"vectors": (1.0, 2.0), "states": (2.0, 1.0), "votes": (0.5, 1.0)}
# A kernel grows with the square of its rows. More are dealt into parts, whose fits are averaged.
MOST_ROWS = 10_000
CHUNK_ROWS = 1000
# Brings estimates of 0 to 1 near the scale of logits; validation then sets the scale exactly.
LOGIT_SCALE = 6
# The logit of a label that training never saw, and less that of one it always saw.
NEVER = -20.0
WEIGHTS_FILE = "linear.safetensors"
TERMS_FILE = "terms.json"
Blocks = Mapping[str, Floats]


@dataclass(frozen=True)
class LinearHead:
    terms: Terms
    # The mean and the deviation of the training rows' states.
    scaling: Floats
    # The training rows' dense blocks, the weight and g of each block, and each row's weight for each label.
    anchors: Blocks
    kernels: Blocks
    anchor_weights: Floats
    term_weights: Floats
    bias: Floats

    @classmethod
    def fit(cls, features: Features, votes: Floats, truth: Indicators, penalty: float) -> "LinearHead":
        terms, scaling = Terms.fit(features.memes), _scaling(features.states)
        counts = terms.of(features.memes)
        anchors = {
            name: block.astype(np.float16).astype(np.float32)  # As they are stored.
            for name, block in _dense_blocks(features, votes, scaling).items()
            if block.any()
        }
        kernels = {name: np.array(KERNELS[name.partition(".")[0]], np.float32) for name in anchors}
        total = len(terms.vectorizers) + sum(weight for weight, _ in kernels.values())
        shares = truth.mean(axis=0, dtype=np.float32)
        weights, parts = np.zeros(truth.shape, np.float32), math.ceil(len(truth) / MOST_ROWS)
        for part in (slice(first, None, parts) for first in range(parts)):
            own, own_counts = {name: block[part] for name, block in anchors.items()}, counts[part]
            size, transposed = own_counts.shape[0], own_counts.T.tocsr()
            kernel = np.zeros((size, size), np.float32)
            for rows in _chunks(size):
                kernel[rows] = (own_counts[rows] @ transposed).toarray() + _similarity(
                    own, rows, own, kernels
                )
            kernel[np.diag_indices(size)] += penalty * total
            factor = linalg.cho_factor(kernel.T, overwrite_a=True)
            weights[part] = LOGIT_SCALE / parts * linalg.cho_solve(factor, truth[part] - shares)
        bias = np.select([shares == 0, shares == 1], [NEVER, -NEVER], LOGIT_SCALE * (shares - 0.5))
        return cls(terms, scaling, anchors, kernels, weights, counts.T @ weights, bias.astype(np.float32))

    @property
    def state_shape(self) -> tuple[int, ...]:
        return self.scaling.shape[1:]

    def logits(self, features: Features, votes: Floats) -> Floats:
        blocks = _dense_blocks(features, votes, self.scaling)
        logits = np.asarray(self.terms.of(features.memes) @ self.term_weights + self.bias, dtype=np.float32)
        for rows in _chunks(len(logits)):
            logits[rows] += _similarity(blocks, rows, self.anchors, self.kernels) @ self.anchor_weights
        return logits

    def save(self, folder: Path) -> None:
        folder.mkdir()
        (folder / TERMS_FILE).write_text(json.dumps(self.terms.vocabularies), encoding="utf-8")
        arrays = {name: getattr(self, name) for name in _PLAIN_ARRAYS} | self.terms.arrays
        arrays |= {f"anchors.{name}": block.astype(np.float16) for name, block in self.anchors.items()}
        arrays |= {f"kernels.{name}": kernel for name, kernel in self.kernels.items()}
        save_file(
            {name: np.ascontiguousarray(array) for name, array in arrays.items()}, folder / WEIGHTS_FILE
        )

    @classmethod
    def load(cls, folder: Path) -> "LinearHead":
        arrays = load_file(folder / WEIGHTS_FILE)
        names = sorted(name.removeprefix("anchors.") for name in arrays if name.startswith("anchors."))
        return cls(
            terms=Terms.restore(json.loads((folder / TERMS_FILE).read_bytes()), arrays),
            anchors={name: arrays[f"anchors.{name}"].astype(np.float32) for name in names},
            kernels={name: arrays[f"kernels.{name}"] for name in names},
            **{name: arrays[name] for name in _PLAIN_ARRAYS},
        )


_PLAIN_ARRAYS = ("scaling", "anchor_weights", "term_weights", "bias")


def neighbor_votes(matches: Sequence[Sequence[Match]], task: Task, voters: int) -> Floats:
    """For each meme, the labels of its nearest examples, the nearer counting more."""
    votes = np.zeros((len(matches), len(task.labels)), np.float32)
    for row, nearest in enumerate(matches):
        labels = task.indicators(match.example.labels for match in nearest[:voters])
        votes[row] = 1 / np.arange(1, len(labels) + 1) @ labels
    return votes


def _scaling(states: Floats) -> Floats:
    scaling = np.zeros((2, *states.shape[1:]), np.float32)
    for part, own in enumerate(states.swapaxes(0, 1)):
        if len(present := own[own.any(axis=1)]):
            scaling[:, part] = present.mean(axis=0), present.std(axis=0)
    return scaling


def _dense_blocks(features: Features, votes: Floats, scaling: Floats) -> Blocks:
    """Unit vectors by name, with zeros for a missing text or reasoning."""
    states = (features.states - scaling[0]) / (scaling[1] + 1e-6) * features.states.any(axis=2, keepdims=True)
    blocks = {"votes": votes}
    for kind, parts in (("vectors", features.vectors), ("states", states)):
        blocks |= {f"{kind}.{number}": part for number, part in enumerate(parts.swapaxes(0, 1))}
    return {
        name: blocks[name] / np.maximum(np.linalg.norm(blocks[name], axis=1, keepdims=True), 1e-9)
        for name in sorted(blocks)
    }


def _similarity(blocks: Blocks, rows: slice, anchors: Blocks, kernels: Blocks) -> Floats:
    parts = (
        weight * np.exp(g * (blocks[name][rows] @ anchors[name].T - 1))
        for name, (weight, g) in kernels.items()
    )
    return np.asarray(sum(parts))


def _chunks(size: int) -> list[slice]:
    return [slice(start, start + CHUNK_ROWS) for start in range(0, size, CHUNK_ROWS)]
