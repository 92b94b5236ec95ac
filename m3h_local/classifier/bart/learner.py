"""Shows BART one view of each meme in each epoch. One head then serves with reasoning and without."""

import random
from collections import defaultdict
from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from m3h_local.classifier.bart.fine_tuning import FineTuning
from m3h_local.classifier.bart.head import BartHead
from m3h_local.classifier.bart.training.network import Tokens
from m3h_local.classifier.bart.training.trainer import LabelledPrompts
from m3h_local.classifier.heads import Fitted
from m3h_local.classifier.training_set import TrainingSet
from m3h_local.errors import M3HError, RowError

Item = TypeVar("Item")


class BartLearner(FineTuning):
    def fit(self, rows: TrainingSet) -> Fitted[BartHead]:
        """On the first rank. The others only `fine_tune`."""
        validation, tuned = rows.validation, self.fine_tune(rows)
        assert tuned
        is_own = validation.view == "own"
        head, logits = tuned.head, np.zeros(validation.truth.shape, np.float32)
        logits[is_own], others = tuned.validation_logits, head.logits(validation.where(~is_own).features)
        for row, outcome in zip(np.flatnonzero(~is_own), others, strict=True):
            if isinstance(outcome, RowError):
                raise M3HError(
                    f"A validation row cannot be scored ({outcome}). Mend that and repeat the command."
                )
            logits[row] = outcome
        return Fitted(head, head, logits)

    def fine_tune(self, rows: TrainingSet) -> Fitted[BartHead] | None:
        own = rows.validation.own
        return self.run(
            self._epochs(rows.training), LabelledPrompts(self.backbone.prompts(own.features), own.truth)
        )

    def _epochs(self, rows: TrainingSet) -> LabelledPrompts:
        settings, own = self.backbone.settings, rows.view == "own"
        given, bare = defaultdict[int, list[Tokens]](list), defaultdict[int, list[Tokens]](list)
        for origin, view, prompt in zip(
            rows.origin, rows.view, self.backbone.prompts(rows.features), strict=True
        ):
            (bare if view == "text" else given)[origin].append(prompt)
        by_epoch = draw_epochs(
            list(given.values()),
            [bare[origin] for origin in given],
            settings.training.reasoning_dropout,
            settings.training.epochs,
            settings.seed,
        )
        first = [views[0] for views in given.values()]
        return LabelledPrompts(
            first, rows.truth[own], by_epoch if any(epoch != first for epoch in by_epoch) else ()
        )


def draw_epochs(
    given: Sequence[Sequence[Item]], bare: Sequence[Sequence[Item]], dropout: float, epochs: int, seed: int
) -> list[list[Item]]:
    """For each epoch, one view of each meme: its bare text with the chance `dropout`, else one as given."""
    draws = random.Random(seed)
    return [
        [
            draws.choice(without if without and draws.random() < dropout else own)
            for own, without in zip(given, bare, strict=True)
        ]
        for _ in range(epochs)
    ]
