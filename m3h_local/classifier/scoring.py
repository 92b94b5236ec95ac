"""Applies a run's heads to features."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from m3h_local.classifier.decision import Probabilities
from m3h_local.classifier.features import Features
from m3h_local.classifier.linear import neighbor_votes
from m3h_local.classifier.run import Run
from m3h_local.errors import M3HError, RowError
from m3h_local.records import Indicators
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


@dataclass(frozen=True)
class Scorer:
    run: Run
    bart: "BartHead | None"
    settings: Settings

    def score(self, features: Features) -> Verdicts:
        run, matches = self.run, self._matches(features)
        logits, failures = {}, {}
        if run.linear:
            logits["linear"] = run.linear.logits(
                features, neighbor_votes(matches, run.task, self.settings.retrieval.votes)
            )
        if self.bart and run.bart_folder:
            logits["bart"] = np.zeros((len(matches), len(run.task.labels)), np.float32)
            outcomes = self.bart.logits(run.bart_folder, self.bart.prompts(features.memes, matches))
            for row, outcome in enumerate(outcomes):
                if isinstance(outcome, RowError):
                    failures[row] = str(outcome)
                else:
                    logits["bart"][row] = outcome
        probabilities = run.manifest.decision.probabilities(logits)
        return Verdicts(probabilities, run.manifest.decision.choose(probabilities), matches, failures)

    def finished(self, features: Features) -> list[bool]:
        if not (features.memes and self.bart and self.run.bart_folder):
            return [True] * len(features.memes)
        return self.bart.finished(
            self.run.bart_folder, self.bart.prompts(features.memes, self._matches(features))
        )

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
