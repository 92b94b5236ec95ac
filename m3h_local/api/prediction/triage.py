"""Chooses the memes that are worth the reasoner's time, by what their text and picture alone say."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
from scipy.special import logit

from m3h_local.analysis.metrics import Numbers
from m3h_local.api.prediction.checks import features_for
from m3h_local.classifier.classifier import Classifier
from m3h_local.classifier.run.store import Run
from m3h_local.classifier.verdicts import Verdicts
from m3h_local.notices import count, log
from m3h_local.records import Indicators, Meme
from m3h_local.runtime.ranks import Ranks
from m3h_local.stages.cache.chunks import in_chunks
from m3h_local.stages.pipeline import Pipeline

# The source of a row that was passed over.
SKIPPED = "skipped"
# Below this relevance, and beyond this margin in log-odds, reasoning seldom changes the label.
LEAST_RELEVANCE, WIDEST_MARGIN = 0.2, 1.2
LONG_JOB, SAMPLE_SIZE = 300, 100
ALL_ARE_RELEVANT = (
    "This run cannot say none, so --reason-for relevant skips no meme. Pass --reason-for unsure, or train "
    "with --background."
)


@dataclass(frozen=True)
class Triage:
    """Every rank must call its methods. Only the first has a classifier."""

    pipeline: Pipeline
    ranks: Ranks
    run: Run | None
    classifier: Classifier | None

    def reasoned(self, memes: Sequence[Meme], read: Sequence[Meme]) -> list[Meme]:
        """What a table supplies for the other rows is left aside too, so that both give the same labels."""
        rows = self.ranks.from_first(lambda: self._chosen(read, self.pipeline.settings.reason_for))
        log.info(f"Reasoning about {len(rows):,} of {count(len(memes), 'meme')}.")
        completed = self.pipeline.read([memes[row] for row in rows], self.ranks) if rows else []
        chosen = {
            row: replace(meme, group=read[row].group) for row, meme in zip(rows, completed, strict=True)
        }
        return [chosen.get(row) or replace(meme, reasoning_source=SKIPPED) for row, meme in enumerate(read)]

    def announce_savings(self, waiting: Sequence[Meme]) -> None:
        """Before a long job, from a sample whose text would have been read anyway."""
        sample = random.Random(0).sample(waiting, SAMPLE_SIZE)
        sample = self.pipeline.read(sample, self.ranks, text_only=True, quiet=True)
        if self.ranks.is_first:
            relevant, unsure = (
                1 - len(self._chosen(sample, own)) / len(sample) for own in ("relevant", "unsure")
            )
            log.info(
                f"Reasoning about {len(waiting):,} memes takes most of the time. By a sample, --reason-for "
                f"relevant would skip {relevant:.0%} of them, and --reason-for unsure {unsure:.0%}."
            )

    def _chosen(self, read: Sequence[Meme], reason_for: str) -> list[int]:
        assert self.classifier
        is_worth: list[bool] = []
        for part in in_chunks(read):
            verdicts = self.classifier.predict(features_for(self.classifier, self.run, self.pipeline, part))
            is_worth += worth_reasoning(self.classifier, verdicts, reason_for).tolist()
        return list(compress(range(len(read)), is_worth))


def worth_reasoning(classifier: Classifier, verdicts: Verdicts, reason_for: str) -> Indicators:
    """A meme that cannot be labelled without reasoning always is."""
    labels = classifier.labels
    is_real = [label != labels.scored.catch_all for label in labels.scored.labels]
    is_labelled = verdicts.chosen[:, is_real].any(axis=1)
    # The gate does not read reasoning, so only a `none` that the heads have learnt can give way to it.
    has_own_none = bool(labels.outputs.catch_all) or labels.task.multi_label
    may_give_way = ~(verdicts.relevance < LEAST_RELEVANCE) & has_own_none
    may_change = (is_labelled | may_give_way) & bool(classifier.reasoning_sources)
    is_close = _margins(verdicts, labels.task.multi_label) < WIDEST_MARGIN
    worth = is_labelled | may_change if reason_for == "relevant" else may_change & is_close
    return np.asarray(worth | np.isin(np.arange(len(worth)), list(verdicts.failures)))


def _margins(verdicts: Verdicts, multi_label: bool) -> Numbers:
    scores, cutoffs = (own.clip(1e-6, 1 - 1e-6) for own in (verdicts.scores, verdicts.cutoffs))
    if multi_label:
        return np.asarray(np.abs(logit(scores) - logit(cutoffs)).min(axis=1))
    return np.asarray(
        np.log((scores * verdicts.chosen).max(axis=1) / (scores * ~verdicts.chosen).max(axis=1))
    )
