"""The gate: a linear head of its own that tells the labelled memes from off-topic ones.

The other heads never see the background, so it cannot change the order of the real labels.
"""

import numpy as np
from scipy.special import expit

from m3h_local.analysis.metrics import Numbers
from m3h_local.classifier.ridge.fitting import fit_head
from m3h_local.classifier.ridge.head import KernelRidgeHead
from m3h_local.classifier.training_set import TrainingSet
from m3h_local.stages.features.blocks import PICTURE, TEXT_EMBEDDING, Features

# The most of the labelled memes that the gate may turn away, when each is left out of its fit.
MOST_LOST = 0.06
PENALTY = 0.6


def fit_gate(labelled: TrainingSet, background: Features) -> KernelRidgeHead:
    """Its one output is the log-odds that a meme is relevant, where both kinds are equally common."""
    relevant = labelled.where(
        [m.labels != (labelled.labels.outputs.catch_all,) for m in labelled.memes]
    ).features
    both = (relevant + background).without_reasoning()
    # The encoder's states show how a caption is written more than what it is about.
    kept = {
        TEXT_EMBEDDING,
        *([PICTURE] if relevant.have("picture").any() and background.have("picture").any() else []),
    }
    both = Features(both.memes, {block: own for block, own in both.blocks.items() if block in kept})
    rows = np.flatnonzero(both.have("text") | both.have("picture"))
    is_relevant, groups = rows < len(relevant.memes), [both.memes[row].group for row in rows]
    head, logits = fit_head(both.take(rows), is_relevant[:, None], groups, PENALTY, multi_label=True)
    strictest = float(np.quantile(logits[is_relevant], MOST_LOST))
    even_odds = float(np.log(is_relevant.sum() / (~is_relevant).sum()))
    # Invented captions are easier to tell from the labelled memes than real ones will be.
    cutoff = strictest if all(meme.is_invented for meme in background.memes) else min(strictest, even_odds)
    return head.lowered(np.array([cutoff], np.float32))


def relevance(gate: KernelRidgeHead, features: Features) -> Numbers:
    """NaN for a meme that has nothing that the gate reads."""
    readable = features.have("text") | (features.have("picture") & ("no-picture" in gate.fits))
    return np.where(
        readable, expit(gate.logits(features.without_reasoning())[:, 0].astype(np.float64)), np.nan
    )
