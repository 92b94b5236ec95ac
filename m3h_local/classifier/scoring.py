"""Applies a run's heads to features."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np

from m3h_local.analysis.metrics import Numbers
from m3h_local.classifier.heads import Head
from m3h_local.classifier.out_of_distribution import familiarity
from m3h_local.classifier.readings import Reading, explained
from m3h_local.classifier.relevance import relevance
from m3h_local.classifier.retrieval import with_neighbors
from m3h_local.classifier.run.store import Run
from m3h_local.errors import RowError
from m3h_local.records import Evidence, Floats, Indicators, Neighbor
from m3h_local.settings import Settings
from m3h_local.stages.features.blocks import Features
from m3h_local.stages.features.sentence_embedding import TEXT_EMBEDDING

if TYPE_CHECKING:
    from m3h_local.classifier.bart.backbone import Backbone


@dataclass(frozen=True)
class Verdict:
    labels: list[str]
    scores: dict[str, float]
    unfamiliar: bool | None
    neighbors: list[Neighbor]
    reasoning_weight: float | None = None
    relevance: float | None = None
    evidence: Evidence | None = None
    thresholds: dict[str, float] | None = None


class Scorer:
    """A meme's logits are a weighted mean of two readings: with its reasoning, and without."""

    def __init__(
        self, run: Run, backbone: "Backbone | None", settings: Settings, *, explains: bool = True
    ) -> None:
        self.run, self.settings, self.explains = run, settings, explains
        self.heads, self.text_heads = run.heads(backbone)

    def score(self, features: Features) -> list[Verdict | RowError]:
        """A meme that already has an error is not read."""
        run, weighing, decision = self.run, self.run.manifest.weighing, self.run.manifest.decision
        failures = {row: RowError(meme.error) for row, meme in enumerate(features.memes) if meme.error}
        if len(failures) == (size := len(features.memes)):
            return list(failures.values())
        weights = (
            weighing.of_memes(features.memes, self.settings.reasoning_weight) if weighing else np.ones(size)
        )
        readings = list(self._readings(features, weights, failures))

        blended, cutoffs = np.zeros((2, size, len(run.head_task.labels)))
        neighbors: dict[int, list[Neighbor]] = {}
        for reading in readings:
            blended[reading.rows] += reading.shares * reading.decision.blend(reading.logits)
            cutoffs[reading.rows] += reading.shares * reading.decision.cutoffs
            neighbors = dict(zip(reading.rows, self._listed(reading.features), strict=True)) | neighbors
        probabilities = decision.squash(blended)
        chosen = decision.choose(probabilities, cutoffs)
        passes = relevance(run.gate, features) if run.gate else np.full(size, np.nan)
        evidence = (
            explained(run, readings, features, chosen, passes < 0.5) if self.explains else [None] * size
        )
        scores, chosen, relevant = self._with_none(probabilities, chosen, passes)
        unfamiliar = self._unfamiliar(features)
        # The gate scales a score and its threshold alike. A meme that it turns away passes none.
        gate, width = np.nan_to_num(passes, nan=1)[:, None], len(run.task.labels)
        thresholds = np.where(gate >= 0.5, cutoffs[:, :width] * gate, 0.5) if run.task.multi_label else None
        return [
            failures.get(row)
            or Verdict(
                labels=list(compress(run.task.labels, chosen[row])),
                scores=dict(zip(run.task.labels, scores[row].round(6).tolist(), strict=True)),
                unfamiliar=unfamiliar[row],
                neighbors=neighbors[row],
                reasoning_weight=float(weights[row]),
                relevance=None if np.isnan(relevant[row]) else round(float(relevant[row]), 6),
                evidence=evidence[row],
                thresholds=None
                if thresholds is None
                else dict(zip(run.task.labels, thresholds[row].round(6).tolist(), strict=True)),
            )
            for row in range(size)
        ]

    def _readings(
        self, features: Features, weights: Numbers, failures: dict[int, RowError]
    ) -> Iterator[Reading]:
        manifest, usable = self.run.manifest, [not meme.error for meme in features.memes]
        ways = [(weights, features, self.heads, manifest.decision)]
        if manifest.weighing:
            ways.append(
                (1 - weights, features.without_reasoning(), self.text_heads, manifest.weighing.text_decision)
            )
        for shares, seen, heads, decision in ways:
            if rows := np.flatnonzero((shares > 0) & usable).tolist():
                read = self._with_neighbors(seen.take(rows))
                yield Reading(
                    rows, shares[rows, None], read, heads, self._logits(heads, read, rows, failures), decision
                )

    def _logits(
        self, heads: Mapping[str, Head], features: Features, rows: list[int], failures: dict[int, RowError]
    ) -> dict[str, Floats]:
        """By head. A row on which one fails gets zeros, and joins `failures`."""
        logits = {name: np.zeros((len(rows), len(self.run.head_task.labels)), np.float32) for name in heads}
        for name, head in heads.items():
            for position, outcome in enumerate(head.logits(features)):
                if isinstance(outcome, RowError):
                    failures[rows[position]] = outcome
                else:
                    logits[name][position] = outcome
        return logits

    def _with_none(
        self, probabilities: Numbers, chosen: Indicators, passes: Numbers
    ) -> tuple[Numbers, Indicators, Numbers]:
        """The scores and choices of the run's labels, and the relevance, once the gate has had its say."""
        task, outputs = self.run.task, self.run.head_task
        gate, relevant = np.nan_to_num(passes, nan=1), passes
        if outputs.catch_all:
            relevant = gate * (1 - probabilities[:, list(outputs.labels).index(outputs.catch_all)])
        # The heads' own `none` is no label where a meme can have several, and the gate's may be a new one.
        room = ((0, 0), (0, 1))
        scores = np.pad(probabilities, room)[:, : len(task.labels)] * gate[:, None]
        chosen = np.pad(chosen, room)[:, : len(task.labels)] & (gate >= 0.5)[:, None]
        if task.catch_all:
            column = list(task.labels).index(task.catch_all)
            scores[:, column] += 1 - gate
            chosen[:, column] |= gate < 0.5
        if task.multi_label:
            relevant = np.maximum(
                relevant, scores[:, [own != task.catch_all for own in task.labels]].max(axis=1)
            )
        return scores, chosen, relevant

    def _with_neighbors(self, features: Features) -> Features:
        retriever, retrieval = self.run.retriever, self.settings.retrieval
        depth = max(retrieval.neighbors, retrieval.examples, retrieval.votes)
        nearest = retriever.search(features, depth) if retriever else [[]] * len(features.memes)
        return with_neighbors(features, nearest, self.run.head_task, retrieval.votes)

    def _listed(self, features: Features) -> list[list[Neighbor]]:
        listed = (nearest[: self.settings.retrieval.neighbors] for nearest in features.neighbors)
        return [[Neighbor(m.id, list(m.labels), round(cosine, 4)) for m, cosine in own] for own in listed]

    def _unfamiliar(self, features: Features) -> list[bool | None]:
        """It judges the text, so it has nothing to say of a meme that is known by its picture."""
        captions, known = features.blocks[TEXT_EMBEDDING], np.zeros(len(features.memes), dtype=bool)
        if self.run.retriever is None:
            return [None] * len(known)
        if captions.any():
            known = (
                familiarity(captions, self.run.retriever.vectors[:, 0])
                >= self.run.manifest.familiarity_threshold
            )
        by_picture = features.have("picture") & ~features.have("text")
        return [
            None if is_seen else not is_known for is_seen, is_known in zip(by_picture, known, strict=True)
        ]
