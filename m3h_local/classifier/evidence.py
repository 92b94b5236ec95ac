"""What in each meme moved a classifier towards its labels."""

import numpy as np

from m3h_local.analysis.metrics import Numbers
from m3h_local.classifier.classifier import Classifier
from m3h_local.classifier.definitions.head import DefinitionsHead
from m3h_local.classifier.ridge.attribution import Attribution, add_evidence
from m3h_local.classifier.ridge.head import KernelRidgeHead
from m3h_local.classifier.verdicts import Verdicts
from m3h_local.records import Evidence, Indicators
from m3h_local.stages.features.blocks import Features


def explained(classifier: Classifier, features: Features, verdicts: Verdicts) -> list[Evidence | None]:
    """BART cannot be taken apart in this way, so a blend's evidence covers only its linear head's part."""
    chosen, turned_away = verdicts.chosen_outputs, verdicts.is_turned_away
    attributions, linear_spread, whole_spread = [Attribution() for _ in chosen], *np.zeros((2, len(chosen)))
    # Labels that were never learnt have the same huge logit for every meme.
    counts = [classifier.label_counts.get(label, 0) for label in classifier.labels.outputs.labels]
    learnt = (np.array(counts) > 0) | bool(classifier.definitions)
    directions = _directions(chosen, learnt, classifier.labels.task.multi_label) * ~turned_away[:, None]
    for view in verdicts.views:
        for name, head in view.heads.items():
            weights = view.weights * view.decision.weights[name]
            spread = (weights * view.logits[name])[:, learnt].std(axis=1)
            whole_spread[view.rows] += spread
            if isinstance(head, KernelRidgeHead | DefinitionsHead):
                linear_spread[view.rows] += spread
                own = [attributions[row] for row in view.rows]
                add_evidence(head, view.features, weights * directions[view.rows], own)
    if classifier.gate and (rows := np.flatnonzero(turned_away).tolist()):
        seen, against = features.take(rows).without_reasoning(), -np.ones((len(rows), 1))
        add_evidence(classifier.gate, seen, against, [attributions[row] for row in rows])
    coverage = np.where(turned_away, 1, (linear_spread + 1e-9) / (whole_spread + 1e-9))
    return [
        attribution.evidence(float(share)) if is_gated or classifier.heads.keys() != {"bart"} else None
        for attribution, share, is_gated in zip(attributions, coverage, turned_away, strict=True)
    ]


def _directions(chosen: Indicators, learnt: Indicators, multi_label: bool) -> Numbers:
    """Towards the chosen labels and, where they compete or none was chosen, away from the others."""
    others = ~chosen & learnt & (~chosen.any(axis=1, keepdims=True) if multi_label else True)
    return np.asarray(chosen - others / np.maximum(others.sum(axis=1, keepdims=True), 1))
