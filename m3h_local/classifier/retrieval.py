"""Cosine search over the training memes, and how unlike all of them a new caption is."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property

import numpy as np

# It loads the system's C++ library. If usearch's own copy came first, onnxruntime would crash the process.
import scipy.special  # noqa: F401
from numpy.typing import ArrayLike
from usearch.index import Index

from m3h_local.data.groups import identity_marks
from m3h_local.records import Floats, Indicators, Meme
from m3h_local.stages.features.blocks import BOTH, EMBEDDINGS, TEXT_EMBEDDING, Block, Features, Match, Parts
from m3h_local.tasks import Task

NEAREST = 5
MOST_JUDGED = 2000
VALIDATION_SHARE_FLAGGED = 0.08
VOTES = Block("votes", "neighbors", weight=0.5)


class Retriever:
    def __init__(self, examples: Sequence[Meme], index: Index, searches_by: Parts = BOTH) -> None:
        self.examples, self.index, self.searches_by = list(examples), index, searches_by
        self._group_sizes = Counter(example.group for example in examples)
        self._groups = {mark: example.group for example in examples for mark in identity_marks(example)}

    @classmethod
    def build(cls, features: Features, searches_by: Parts = BOTH) -> "Retriever":
        vectors = _joined(features, searches_by)
        index = Index(ndim=vectors.shape[1], metric="cos", dtype="f32")
        index.add(np.arange(len(vectors)), vectors, threads=1)
        return cls(features.memes, index, searches_by)

    @classmethod
    def restore(cls, examples: Sequence[Meme], saved_index: bytes) -> "Retriever":
        index = Index.restore(saved_index)
        if index is None or len(index) != len(examples):
            raise ValueError("its index does not match its examples")
        return cls(examples, index)

    @cached_property
    def vectors(self) -> Floats:
        """For each example, the embedding of its text and that of its reasoning."""
        stored = np.array(self.index.get(np.arange(len(self.examples))), dtype=np.float32)
        return stored.reshape(len(self.examples), len(EMBEDDINGS), -1)

    def search(self, features: Features, k: int, originals: Sequence[Meme] = ()) -> list[list[Match]]:
        """The k nearest examples, one a group. A training meme gets none from its own group.

        Nor does a view of one, if `originals` names the meme that each row shows.
        """
        marks = map(identity_marks, originals or features.memes)
        groups = [next(filter(None, map(self._groups.get, own)), "") for own in marks]
        queries = _joined(features, self.searches_by)
        return [
            self._nearest(query, group, k if query.any() else 0)
            for query, group in zip(queries, groups, strict=True)
        ]

    def _nearest(self, query: Floats, own_group: str, k: int) -> list[Match]:
        depth, nearest = 2 * k + self._group_sizes[own_group], dict[str, Match]()
        while len(nearest) < k:
            hits = self.index.search(query, min(depth, len(self.examples)), exact=True)
            nearest = {}
            for distance, key in sorted(zip(hits.distances.tolist(), hits.keys.tolist(), strict=True)):
                if (group := self.examples[key].group) != own_group:
                    nearest.setdefault(group, Match(self.examples[key], 1 - distance))
            if depth >= len(self.examples):
                break
            depth *= 4
        return list(nearest.values())[:k]


def with_neighbors(
    features: Features, neighbors: Sequence[Sequence[Match]], task: Task, voters: int
) -> Features:
    """Adds them, and the block of their labels, in which the nearer count more."""
    votes = np.zeros((len(neighbors), len(task.labels)), np.float32)
    for row, nearest in enumerate(neighbors):
        labels = task.indicators(match.example.labels for match in nearest[:voters])
        votes[row] = 1 / np.arange(1, len(labels) + 1) @ labels
    return Features(features.memes, {**features.blocks, VOTES: votes}, neighbors)


def _joined(features: Features, parts: Parts) -> Floats:
    return np.hstack([features.blocks[block] * used for block, used in zip(EMBEDDINGS, parts, strict=True)])


def familiarity(captions: Floats, training: Floats, is_other: ArrayLike = True) -> Floats:
    """Mean cosine to the nearest training captions. Reasoning is left aside: it would judge its writer."""
    similarities = captions @ training.T * np.asarray(is_other, dtype=bool)
    nearest = min(NEAREST, similarities.shape[1])
    return np.asarray(np.partition(similarities, -nearest, axis=1)[:, -nearest:].mean(axis=1))


def familiarity_threshold(features: Features, is_indexed: Indicators, judged: Indicators) -> float:
    """From the `judged` rows that have text, each compared with the indexed rows outside its own group."""
    captions, groups = features.blocks[TEXT_EMBEDDING], np.array([meme.group for meme in features.memes])
    rows = np.flatnonzero(judged & captions.any(axis=1))[-MOST_JUDGED:]
    others = groups[rows, None] != groups[is_indexed]
    found = familiarity(captions[rows], captions[is_indexed], others)
    # Above 0 even then, so that a meme without text is always flagged.
    return max(1e-6, float(np.quantile(found, VALIDATION_SHARE_FLAGGED)) if len(rows) else 0)
