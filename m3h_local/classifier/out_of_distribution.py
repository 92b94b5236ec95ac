"""Flags memes whose caption is unlike any in training: a task need not have a label for them."""

import numpy as np
from numpy.typing import NDArray

from m3h_local.records import Floats, Indicators

NEAREST = 5
MOST_JUDGED = 2000
VALIDATION_SHARE_FLAGGED = 0.08


def familiarity(captions: Floats, training: Floats) -> Floats:
    """Mean cosine to the nearest training captions. Reasoning is left aside: it would judge its writer."""
    return _mean_of_nearest(captions @ training.T)


def familiarity_threshold(
    captions: Floats, groups: NDArray[np.str_], is_indexed: Indicators, judged: Indicators
) -> float:
    """From the `judged` rows that have text, each compared with the indexed rows outside its own group."""
    rows = np.flatnonzero(judged & captions.any(axis=1))[-MOST_JUDGED:]
    others = groups[rows, None] != groups[is_indexed]
    found = _mean_of_nearest(captions[rows] @ captions[is_indexed].T * others)
    # Above 0 even then, so that a meme without text is always flagged.
    return max(1e-6, float(np.quantile(found, VALIDATION_SHARE_FLAGGED)) if len(rows) else 0)


def _mean_of_nearest(similarities: Floats) -> Floats:
    nearest = min(NEAREST, similarities.shape[1])
    return np.asarray(np.partition(similarities, -nearest, axis=1)[:, -nearest:].mean(axis=1))
