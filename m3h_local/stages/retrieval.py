"""Cosine search over the training memes, on text and reasoning vectors joined end to end."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

# Unless torch is loaded before usearch, importing onnxruntime later crashes the process.
import torch  # noqa: F401
from datasets import Dataset, List, Value
from usearch.index import Index

from m3h_local.records import Floats, Meme
from m3h_local.stages.mapping import Columns, Stage, cached_map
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
        self._groups = {mark: example.group for example in examples for mark in _marks(example)}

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
        own_groups = [next(filter(None, map(self._groups.get, _marks(meme))), "") for meme in memes]
        queries = np.ascontiguousarray(vectors.reshape(len(memes), -1))
        stage = Stage(
            name="retrieval",
            version=1,
            identity={"index": digest([self.vectors.tobytes(), [e.group for e in self.examples]]), "k": k},
            columns={"keys": List(Value("int64")), "similarities": List(Value("float64"))},
            batch_size=256,
        )

        def add_neighbors(batch: Columns) -> Columns:
            found = [self._nearest(queries[row], own_groups[row], k) for row in batch["row"]]
            return {"keys": [list(hits) for hits in found], "similarities": [list(h.values()) for h in found]}

        table = Dataset.from_dict({"row": list(range(len(memes)))})
        rows = cached_map(stage, table, add_neighbors, [queries.tobytes(), own_groups], cache)
        return [
            [
                Match(self.examples[key], score)
                for key, score in zip(row["keys"], row["similarities"], strict=True)
            ]
            for row in rows
        ]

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


def _marks(meme: Meme) -> list[tuple[str, ...]]:
    """What shows a meme to be a training meme. A caption alone does not: a new repost has that too."""
    marks: list[tuple[str, ...]] = [("picture", meme.image_hash)] if meme.image_hash else []
    marks.append(("row", meme.id, meme.ocr_text))
    if any(meme.sections):
        marks.append(("reasoning", meme.ocr_text, meme.sections.text))
    return marks
