"""Chooses the memes that are worth the reasoner's time, by what their text and picture alone say."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from m3h_local.api.prediction.checks import features_for
from m3h_local.classifier.answers import defined_columns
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
LONG_JOB = 300
ALL_ARE_REASONED = (
    "Reasoning about {:,} memes takes most of the time. --reason-for unsure skips those whose label it would "
    "not change."
)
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

    def reasoned(self, memes: Sequence[Meme], read: Sequence[Meme], *, waits: bool = True) -> list[Meme]:
        """Unless it `waits`, a chosen meme whose reasoning is not cached goes without."""
        pipeline, settings = self.pipeline, self.pipeline.settings
        supplied = pipeline.as_supplied(memes)
        rows = self.ranks.from_first(lambda: self._chosen(read, settings.reason_for))
        # Supplied reasoning costs nothing. It is left aside only on request, to show what skipping would do.
        if "reason_for" not in settings.chosen:
            rows = sorted(
                {*rows, *(row for row, m in enumerate(supplied) if not pipeline.reasoning.inputs(m))}
            )
        chosen = {row: read[row] for row in rows}
        if waits:
            log.info(f"Reasoning about {len(rows):,} of {count(len(memes), 'meme')}.")
        else:
            rows = list(compress(rows, pipeline.finished([supplied[row] for row in rows])))
            log.warning(
                f"Reasoning is finished for {len(rows):,} of the {count(len(chosen), 'meme')} that get it."
            )
        completed = pipeline.read([memes[row] for row in rows], self.ranks) if rows else []
        for row, meme in zip(rows, completed, strict=True):
            chosen[row] = replace(meme, group=read[row].group, answers=read[row].answers)
        return [chosen.get(row) or replace(meme, reasoning_source=SKIPPED) for row, meme in enumerate(read)]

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
    is_labelled = verdicts.chosen[:, defined_columns(labels.scored)].any(axis=1)
    # The gate does not read reasoning, so only a `none` that the heads have learnt can give way to it.
    has_own_none = bool(labels.outputs.catch_all) or labels.task.multi_label
    may_give_way = ~(verdicts.relevance < LEAST_RELEVANCE) & has_own_none
    may_change = (is_labelled | may_give_way) & bool(classifier.reasoning_sources)
    is_close = verdicts.margins(labels.task.multi_label) < WIDEST_MARGIN
    worth = is_labelled | may_change if reason_for == "relevant" else may_change & is_close
    return np.asarray(worth | np.isin(np.arange(len(worth)), list(verdicts.failures)))
