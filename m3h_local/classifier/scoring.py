"""Applies a run's heads to features."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from m3h_local.classifier.decision import Decision, Probabilities
from m3h_local.classifier.features import Features
from m3h_local.classifier.linear import LinearHead, neighbor_votes
from m3h_local.classifier.run import Run
from m3h_local.errors import M3HError, RowError
from m3h_local.records import Floats, Indicators
from m3h_local.settings import Settings
from m3h_local.stages.retrieval import Match

if TYPE_CHECKING:
    from m3h_local.classifier.bart_head import BartHead


@dataclass(frozen=True)
class Verdicts:
    probabilities: Probabilities
    chosen: Indicators
    matches: list[list[Match]]
    # Row number to cause. Such a row's other values mean nothing.
    failures: dict[int, str]
    reasoning_weights: Probabilities


@dataclass(frozen=True)
class Reading:
    """Some rows as one set of heads sees them, and its share in each row's verdict."""

    rows: list[int]
    shares: Probabilities
    features: Features
    linear: LinearHead | None
    decision: Decision


@dataclass(frozen=True)
class Scorer:
    run: Run
    bart: "BartHead | None"
    settings: Settings

    def score(self, features: Features) -> Verdicts:
        run, weights = self.run, self._weights(features)
        blended, thresholds = np.zeros((2, len(weights), len(run.task.labels)))
        matches: dict[int, list[Match]] = {}
        failures: dict[int, str] = {}
        for reading in self._readings(features, weights):
            rows, nearest = reading.rows, self._matches(reading.features)
            logits, failed = self._logits(reading, nearest)
            blended[rows] += reading.shares * reading.decision.blend(logits)
            thresholds[rows] += reading.shares * np.array(reading.decision.thresholds or 0)
            matches = dict(zip(rows, nearest, strict=True)) | matches
            failures |= {rows[position]: cause for position, cause in failed.items()}
        probabilities = run.manifest.decision.squash(blended)
        chosen = run.manifest.decision.choose(probabilities, thresholds)
        return Verdicts(probabilities, chosen, [matches[row] for row in sorted(matches)], failures, weights)

    def finished(self, features: Features) -> list[bool]:
        done = np.ones(len(features.memes), dtype=bool)
        if self.bart and self.run.bart_folder:
            for reading in self._readings(features, self._weights(features)):
                prompts = self.bart.prompts(reading.features.memes, self._matches(reading.features))
                done[reading.rows] &= self.bart.finished(self.run.bart_folder, prompts)
        return list(map(bool, done))

    def _weights(self, features: Features) -> Probabilities:
        if weighing := self.run.manifest.weighing:
            return weighing.of_memes(features.memes, self.settings.reasoning_weight)
        return np.ones(len(features.memes))

    def _readings(self, features: Features, weights: Probabilities) -> Iterator[Reading]:
        """With the reasoning and then without, each for the rows in which it has a share."""
        run, manifest = self.run, self.run.manifest
        if rows := np.flatnonzero(weights > 0).tolist():
            yield Reading(rows, weights[rows, None], features.take(rows), run.linear, manifest.decision)
        if manifest.weighing and (rows := np.flatnonzero(weights < 1).tolist()):
            bare, decision = features.take(rows).without_reasoning(), manifest.weighing.text_decision
            yield Reading(rows, 1 - weights[rows, None], bare, run.text_linear, decision)

    def _logits(
        self, reading: Reading, matches: list[list[Match]]
    ) -> tuple[dict[str, Floats], dict[int, str]]:
        """By head, and the cause of each failure by position."""
        run, logits, failures = self.run, {}, {}
        if reading.linear:
            votes = neighbor_votes(matches, run.task, self.settings.retrieval.votes)
            logits["linear"] = reading.linear.logits(reading.features, votes)
        if self.bart and run.bart_folder:
            logits["bart"] = np.zeros((len(matches), len(run.task.labels)), np.float32)
            outcomes = self.bart.logits(run.bart_folder, self.bart.prompts(reading.features.memes, matches))
            for position, outcome in enumerate(outcomes):
                if isinstance(outcome, RowError):
                    failures[position] = str(outcome)
                else:
                    logits["bart"][position] = outcome
        return logits, failures

    def _matches(self, features: Features) -> list[list[Match]]:
        run, retrieval = self.run, self.settings.retrieval
        fits = {
            "embedder": features.vectors.shape[1:] == run.retriever.vectors.shape[1:],
            "encoder": not run.linear or features.states.shape[1:] == run.linear.state_shape,
        }
        for role in (role for role, is_fit in fits.items() if not is_fit):
            given, trained = self.settings.flat()[f"{role}.model"], run.manifest.settings[f"{role}.model"]
            raise M3HError(f"{given} is not the run's {role}. Use {trained} or a copy of it.")
        depth = max(retrieval.neighbors, retrieval.examples, retrieval.votes)
        return run.retriever.search(features.memes, features.queries, depth, self.settings.cache)
