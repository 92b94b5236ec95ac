"""Applies a run's heads to features."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np

from m3h_local.decision.out_of_distribution import familiarity
from m3h_local.errors import RowError
from m3h_local.features.blocks import Features
from m3h_local.features.retrieval import with_neighbors
from m3h_local.features.sentence_embedding import TEXT_EMBEDDING
from m3h_local.heads.protocol import Head
from m3h_local.records import Floats, Neighbor
from m3h_local.run.store import Run
from m3h_local.settings import Settings

if TYPE_CHECKING:
    from m3h_local.heads.bart.backbone import Backbone


@dataclass(frozen=True)
class Verdict:
    labels: list[str]
    scores: dict[str, float]
    unfamiliar: bool | None
    neighbors: list[Neighbor]
    reasoning_weight: float | None


class Scorer:
    """A meme's logits are a weighted mean of two readings: with its reasoning, and from its text alone."""

    def __init__(self, run: Run, backbone: "Backbone | None", settings: Settings) -> None:
        self.run, self.settings = run, settings
        self.heads, self.text_heads = run.heads(backbone)

    def score(self, features: Features) -> list[Verdict | RowError]:
        """A meme that already has an error is not read."""
        run, weighing, decision = self.run, self.run.manifest.weighing, self.run.manifest.decision
        failures = {row: RowError(meme.error) for row, meme in enumerate(features.memes) if meme.error}
        usable = np.array([not meme.error for meme in features.memes])
        if not usable.any():
            return list(failures.values())
        weights = np.ones(len(usable))
        readings = [(weights, features, self.heads, decision)]
        if weighing:
            weights[:] = weighing.of_memes(features.memes, self.settings.reasoning_weight)
            readings.append(
                (1 - weights, features.without_reasoning(), self.text_heads, weighing.text_decision)
            )

        blended, thresholds = np.zeros((2, len(usable), len(run.task.labels)))
        neighbors: dict[int, list[Neighbor]] = {}
        for shares, seen, heads, own in readings:
            if rows := np.flatnonzero(usable & (shares > 0)).tolist():
                read = self._with_neighbors(seen.take(rows))
                blended[rows] += shares[rows, None] * own.blend(self._logits(heads, read, rows, failures))
                thresholds[rows] += shares[rows, None] * np.array(own.thresholds or 0)
                neighbors = dict(zip(rows, self._listed(read), strict=True)) | neighbors

        probabilities = decision.squash(blended)
        chosen, unfamiliar = decision.choose(probabilities, thresholds), self._unfamiliar(features)
        return [
            failures.get(row)
            or Verdict(
                labels=list(compress(run.task.labels, chosen[row])),
                scores=dict(zip(run.task.labels, probabilities[row].round(6).tolist(), strict=True)),
                unfamiliar=unfamiliar[row],
                neighbors=neighbors[row],
                reasoning_weight=float(weights[row]),
            )
            for row in range(len(usable))
        ]

    def _logits(
        self, heads: Mapping[str, Head], features: Features, rows: list[int], failures: dict[int, RowError]
    ) -> dict[str, Floats]:
        """By head. A row on which one fails gets zeros, and joins `failures`."""
        logits = {name: np.zeros((len(rows), len(self.run.task.labels)), np.float32) for name in heads}
        for name, head in heads.items():
            for position, outcome in enumerate(head.logits(features)):
                if isinstance(outcome, RowError):
                    failures[rows[position]] = outcome
                else:
                    logits[name][position] = outcome
        return logits

    def _with_neighbors(self, features: Features) -> Features:
        retriever, retrieval = self.run.retriever, self.settings.retrieval
        depth = max(retrieval.neighbors, retrieval.examples, retrieval.votes)
        nearest = retriever.search(features, depth) if retriever else [[]] * len(features.memes)
        return with_neighbors(features, nearest, self.run.task, retrieval.votes)

    def _listed(self, features: Features) -> list[list[Neighbor]]:
        listed = (nearest[: self.settings.retrieval.neighbors] for nearest in features.neighbors)
        return [[Neighbor(m.id, list(m.labels), round(cosine, 4)) for m, cosine in own] for own in listed]

    def _unfamiliar(self, features: Features) -> list[bool | None]:
        if self.run.retriever is None:
            return [None] * len(features.memes)
        found = familiarity(features.blocks[TEXT_EMBEDDING], self.run.retriever.vectors[:, 0])
        return list(map(bool, found < self.run.manifest.familiarity_threshold))
