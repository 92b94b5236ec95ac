"""Flags memes whose caption is unlike any in training: a task need not have a label for them."""

import numpy as np

from m3h_local.records import Floats

NEAREST = 5
VALIDATION_SHARE_FLAGGED = 0.08


def familiarity(captions: Floats, training: Floats) -> Floats:
    """Mean cosine to the nearest training captions. Reasoning is left aside: it would judge its writer."""
    similarities = captions @ training.T
    nearest = min(NEAREST, len(training))
    return np.asarray(np.partition(similarities, -nearest, axis=1)[:, -nearest:].mean(axis=1))


def familiarity_threshold(validation: Floats, training: Floats) -> float:
    return float(np.quantile(familiarity(validation, training), VALIDATION_SHARE_FLAGGED))
