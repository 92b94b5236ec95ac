"""What in each meme moved a classifier towards its labels."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from m3h_local.analysis.metrics import Numbers
from m3h_local.classifier.classifier import Classifier
from m3h_local.classifier.definitions.head import DefinitionsHead
from m3h_local.classifier.ridge.head import KernelRidgeHead
from m3h_local.classifier.verdicts import Verdicts
from m3h_local.records import EVIDENCE_PARTS, Evidence, EvidenceShares, Indicators
from m3h_local.stages.features.blocks import Features

WORDS_LISTED = 5


def explained(classifier: Classifier, features: Features, verdicts: Verdicts) -> list[Evidence | None]:
    """BART cannot be taken apart in this way, so a blend's evidence covers only its linear head's part."""
    chosen, turned_away = verdicts.chosen_outputs, verdicts.is_turned_away
    linear_spread, whole_spread = np.zeros((2, len(chosen)))
    # Labels that were never learnt have the same huge logit for every meme.
    counts = [classifier.label_counts.get(label, 0) for label in classifier.labels.outputs.labels]
    learnt = (np.array(counts) > 0) | bool(classifier.definitions)
    directions = _directions(chosen, learnt, classifier.labels.task.multi_label) * ~turned_away[:, None]
    # Each head with its rows, their features, and how much each of its logits counts towards their verdicts.
    terms: list[tuple[KernelRidgeHead | DefinitionsHead, list[int], Features, Numbers]] = []
    for view in verdicts.views:
        for name, head in view.heads.items():
            weights = view.weights * view.decision.weights[name]
            spread = (weights * view.logits[name])[:, learnt].std(axis=1)
            whole_spread[view.rows] += spread
            if isinstance(head, KernelRidgeHead | DefinitionsHead):
                linear_spread[view.rows] += spread
                terms.append((head, view.rows, view.features, weights * directions[view.rows]))
    parts = np.zeros((len(chosen), len(EVIDENCE_PARTS)))
    if classifier.gate and (rows := np.flatnonzero(turned_away).tolist()):
        seen = features.take(rows).without_reasoning()
        terms.append((classifier.gate.head, rows, seen, -np.ones((len(rows), 1))))
        parts[rows, EVIDENCE_PARTS.index("text")] = -classifier.gate.by_cues(seen)
    by_answers = (verdicts.answer_shifts * directions).sum(axis=1) - turned_away * verdicts.answer_rise
    parts[:, EVIDENCE_PARTS.index("answers")] = by_answers
    words = [defaultdict[str, float](float) for _ in chosen]
    for head, rows, seen, towards in terms:
        for part, added in head.by_part(seen).items():
            parts[rows, EVIDENCE_PARTS.index(part)] += (added * towards).sum(axis=1)
        for at, word, value in head.by_word(seen, towards) if isinstance(head, KernelRidgeHead) else ():
            words[rows[at]][word] += value
    coverage = np.where(turned_away, 1, (linear_spread + 1e-9) / (whole_spread + 1e-9))
    is_explained = turned_away | (classifier.heads.keys() != {"bart"})
    return [
        _evidence(parts[row], words[row], coverage[row], bool(classifier.answers)) if own else None
        for row, own in enumerate(is_explained)
    ]


def _evidence(parts: Numbers, words: Mapping[str, float], coverage: float, asks: bool) -> Evidence:
    text, picture, reasoning, answers = (round(float(own), 3) for own in abs(parts) / (abs(parts).sum() or 1))
    strongest = [word for word in sorted(words, key=lambda word: -words[word]) if words[word] > 0]
    shares = EvidenceShares(text=text, picture=picture, reasoning=reasoning)
    if asks:
        shares["answers"] = answers
    return Evidence(shares, strongest[:WORDS_LISTED], round(float(coverage), 3))


def _directions(chosen: Indicators, learnt: Indicators, multi_label: bool) -> Numbers:
    """Towards the chosen labels and, where they compete or none was chosen, away from the others."""
    others = ~chosen & learnt & (~chosen.any(axis=1, keepdims=True) if multi_label else True)
    return np.asarray(chosen - others / np.maximum(others.sum(axis=1, keepdims=True), 1))
