"""Chooses the memes that are worth the reasoner's time, by what their text and picture alone say."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logit

from m3h_local.classifier.run.store import Run
from m3h_local.classifier.scoring import Verdict
from m3h_local.errors import RowError
from m3h_local.notices import count, log
from m3h_local.records import Meme
from m3h_local.runtime.ranks import Ranks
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
    """Every rank must call its methods."""

    pipeline: Pipeline
    ranks: Ranks
    # Gives the rows that are worth reasoning about, of memes that have only been read.
    choose: Callable[[Sequence[Meme], str], list[int]]

    def read(self, memes: Sequence[Meme]) -> list[Meme]:
        return self.pipeline.text_only.complete(memes, self.ranks, quiet=True, keep_pictures=True)

    def reasoned(self, memes: Sequence[Meme], read: Sequence[Meme]) -> list[Meme]:
        """What a table supplies for the other rows is left aside too, so that both give the same labels."""
        rows = self.ranks.from_first(lambda: self.choose(read, self.pipeline.settings.reason_for))
        log.info(f"Reasoning about {len(rows):,} of {count(len(memes), 'meme')}.")
        completed = (
            self.pipeline.complete([memes[row] for row in rows], self.ranks, keep_pictures=True)
            if rows
            else []
        )
        chosen = {
            row: replace(meme, group=read[row].group) for row, meme in zip(rows, completed, strict=True)
        }
        return [chosen.get(row) or replace(meme, reasoning_source=SKIPPED) for row, meme in enumerate(read)]

    def announce_savings(self, memes: Sequence[Meme]) -> None:
        """Before a long job, from a sample whose text would have been read anyway."""
        settings = self.pipeline.settings
        if "reason_for" in settings.chosen or settings.redo or len(memes) < LONG_JOB:
            return
        if (
            len(waiting := list(filter(self.pipeline.lacks_reasoning, self.pipeline.as_supplied(memes))))
            < LONG_JOB
        ):
            return
        sample = self.read(random.Random(0).sample(waiting, SAMPLE_SIZE))
        if self.ranks.is_first:
            relevant, unsure = (
                1 - len(self.choose(sample, own)) / len(sample) for own in ("relevant", "unsure")
            )
            log.info(
                f"Reasoning about {len(waiting):,} memes takes most of the time. By a sample, --reason-for "
                f"relevant would skip {relevant:.0%} of them, and --reason-for unsure {unsure:.0%}."
            )


def is_worth_reasoning(outcome: Verdict | RowError, run: Run, reason_for: str) -> bool:
    """A meme that cannot be labelled without reasoning always is."""
    if isinstance(outcome, RowError):
        return True
    is_labelled = bool(set(outcome.labels) - {run.task.catch_all})
    may_be_relevant = outcome.relevance is None or outcome.relevance >= LEAST_RELEVANCE
    # The gate does not read reasoning, so only a `none` that the heads have learnt can give way to it.
    may_change = run.uses_reasoning and (is_labelled or (may_be_relevant and _has_own_none(run)))
    if reason_for == "relevant":
        return is_labelled or may_change
    return may_change and _margin(outcome) < WIDEST_MARGIN


def labels_every_meme(run: Run) -> bool:
    return not (run.task.catch_all or run.task.multi_label)


def _has_own_none(run: Run) -> bool:
    return bool(run.head_task.catch_all) or run.task.multi_label


def _margin(verdict: Verdict) -> float:
    scores = np.clip(list(verdict.scores.values()), 1e-6, 1 - 1e-6)
    if verdict.thresholds:
        return float(
            np.abs(logit(scores) - logit(np.clip(list(verdict.thresholds.values()), 1e-6, 1 - 1e-6))).min()
        )
    is_chosen = np.isin(list(verdict.scores), verdict.labels)
    return float(np.log(scores[is_chosen].max() / scores[~is_chosen].max()))
