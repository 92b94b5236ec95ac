"""What the heads made of some memes, and the evidence that follows from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from m3h_local.analysis.metrics import Numbers
from m3h_local.classifier.calibration import Decision, Logits
from m3h_local.classifier.definitions.head import DefinitionsHead
from m3h_local.classifier.heads import Head
from m3h_local.classifier.ridge.evidence import Attribution, add_evidence
from m3h_local.classifier.ridge.head import KernelRidgeHead
from m3h_local.classifier.run.store import Run
from m3h_local.records import Evidence, Indicators
from m3h_local.stages.features.blocks import Features


@dataclass(frozen=True)
class Reading:
    """Some rows as one set of heads sees them, and its share in each row's verdict."""

    rows: list[int]
    shares: Numbers
    features: Features
    heads: Mapping[str, Head]
    logits: Logits
    decision: Decision


def explained(
    run: Run, readings: Sequence[Reading], features: Features, chosen: Indicators, turned_away: Indicators
) -> list[Evidence | None]:
    """BART cannot be taken apart in this way, so a blend's evidence covers only its linear head's part."""
    attributions, linear_spread, whole_spread = [Attribution() for _ in chosen], *np.zeros((2, len(chosen)))
    # Labels that were never learnt have the same huge logit for every meme.
    learnt = np.array([run.manifest.label_counts.get(label, 0) > 0 for label in run.head_task.labels])
    learnt |= bool(run.definitions or (run.linear and run.linear.prior))
    directions = _directions(chosen, learnt, run.task.multi_label) * ~turned_away[:, None]
    for reading in readings:
        for name, head in reading.heads.items():
            weights = reading.shares * reading.decision.weights[name]
            spread = (weights * reading.logits[name])[:, learnt].std(axis=1)
            whole_spread[reading.rows] += spread
            if isinstance(head, KernelRidgeHead | DefinitionsHead):
                linear_spread[reading.rows] += spread
                own = [attributions[row] for row in reading.rows]
                add_evidence(head, reading.features, weights * directions[reading.rows], own)
    if run.gate and (rows := np.flatnonzero(turned_away).tolist()):
        against = -np.ones((len(rows), 1))
        add_evidence(
            run.gate, features.take(rows).without_reasoning(), against, [attributions[row] for row in rows]
        )
    coverage = np.where(turned_away, 1, (linear_spread + 1e-9) / (whole_spread + 1e-9))
    return [
        attribution.evidence(float(share)) if run.linear or run.definitions or is_gated else None
        for attribution, share, is_gated in zip(attributions, coverage, turned_away, strict=True)
    ]


def _directions(chosen: Indicators, learnt: Indicators, multi_label: bool) -> Numbers:
    """Towards the chosen labels and, where they compete or none was chosen, away from the others."""
    others = ~chosen & learnt & (~chosen.any(axis=1, keepdims=True) if multi_label else True)
    return np.asarray(chosen - others / np.maximum(others.sum(axis=1, keepdims=True), 1))
