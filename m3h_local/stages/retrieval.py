"""Cosine search over the training memes, on text and reasoning vectors joined end to end."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

# Unless torch is loaded before usearch, importing onnxruntime later crashes the process.
import torch  # noqa: F401
from datasets import Value
from usearch.index import Index

from m3h_local.data.groups import identity_marks
from m3h_local.errors import M3HError, RowError
from m3h_local.records import Floats, Meme
from m3h_local.stages.mapping import RowStage, Stage
from m3h_local.stages.row_store import Result
from m3h_local.storage import digest


@dataclass(frozen=True)
class Match:
    example: Meme
    similarity: float


class Retriever:
    def __init__(self, examples: Sequence[Meme], index: Index) -> None:
        self.examples = list(examples)
        self.index = index
        self._group_sizes = Counter(example.group for example in examples)
        self._groups = {mark: example.group for example in examples for mark in identity_marks(example)}

    @classmethod
    def build(cls, examples: Sequence[Meme], vectors: Floats) -> "Retriever":
        index = Index(ndim=vectors[0].size, metric="cos", dtype="f32")
        index.add(np.arange(len(examples)), vectors.reshape(len(examples), -1), threads=1)
        return cls(examples, index)

    @classmethod
    def restore(cls, examples: Sequence[Meme], saved_index: bytes) -> "Retriever":
        index = Index.restore(saved_index)
        if index is None or len(index) != len(examples):
            raise ValueError("its index does not match its examples")
        return cls(examples, index)

    @cached_property
    def vectors(self) -> Floats:
        stored = np.array(self.index.get(np.arange(len(self.examples))), dtype=np.float32)
        return stored.reshape(len(self.examples), 2, -1)

    def search(self, memes: Sequence[Meme], vectors: Floats, k: int, cache: Path) -> list[list[Match]]:
        """The k nearest examples, one a group. A training meme gets none from its own group."""
        if k == 0 or not memes:
            return [[] for _ in memes]
        own_groups = [next(filter(None, map(self._groups.get, identity_marks(meme))), "") for meme in memes]
        queries = np.ascontiguousarray(vectors.reshape(len(memes), -1))
        stage = Stage("retrieval", 1, {"index": self._digest, "k": k}, {"hits": Value("string")}, 256)

        def find(rows: Sequence[int]) -> list[Result]:
            return [
                {"hits": json.dumps([*self._nearest(queries[row], own_groups[row], k).items()])}
                for row in rows
            ]

        searches = RowStage(stage, lambda row: [queries[row].tobytes(), own_groups[row]], find)
        matches = []
        for outcome in searches.run(range(len(memes)), cache):
            if isinstance(outcome, RowError):
                raise M3HError(f"The run's index cannot be searched ({outcome}). Copy the run again.")
            matches.append([Match(self.examples[key], score) for key, score in json.loads(outcome["hits"])])
        return matches

    @cached_property
    def _digest(self) -> str:
        return digest([self.vectors.tobytes(), [example.group for example in self.examples]])

    def _nearest(self, query: Floats, own_group: str, k: int) -> dict[int, float]:
        depth = 2 * k + self._group_sizes[own_group]
        while True:
            hits = self.index.search(query, min(depth, len(self.examples)), exact=True)
            nearest: dict[int, float] = {}
            seen = {own_group}
            for distance, key in sorted(zip(hits.distances.tolist(), hits.keys.tolist(), strict=True)):
                if self.examples[key].group not in seen and len(nearest) < k:
                    seen.add(self.examples[key].group)
                    nearest[key] = 1 - distance
            if len(nearest) == k or depth >= len(self.examples):
                return nearest
            depth *= 4
