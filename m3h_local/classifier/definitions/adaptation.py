"""Adapts the head to an unlabelled collection, by expectation-maximisation on its own guesses.

No match is rescaled, and every shift is bounded, so a label that no meme matches is not given to the nearest.
"""

from dataclasses import replace

import numpy as np
from scipy.special import expit, logit, softmax

from m3h_local.classifier.definitions.fitting import FEW_LABELS, Background
from m3h_local.classifier.definitions.head import DefinitionsHead
from m3h_local.classifier.definitions.repeats import repeat_weights
from m3h_local.records import Floats
from m3h_local.stages.features.blocks import TEXT_EMBEDDING, Features

ROUNDS = 6
FEWEST_MEMES, MOST_MEMES = 10, 3000
# Imagined memes that hold a small collection near the definitions: in the shares of the labels, in the usual
# match of an unrelated meme, and in a label's typical caption.
SHARE_PRIOR, USUAL_MATCH_PRIOR, CENTROID_PRIOR = 10, 8, 50
# The most that the log-odds of any label may fall and rise. A rare relevant meme must still be found.
MOST_FALL, MOST_RISE = 0.7, 2.0
MOST_CUTOFF_SHIFT, ENOUGH_UNRELATED = 1.0, 0.4
# The shares of a collection between which a label goes from being rare in it to being its subject.
COMMON_SHARES = (0.35, 0.55)
# The logits for a unit of similarity to a label's typical caption.
CENTROID_SLOPE = 100.0


def adapted(start: DefinitionsHead, features: Features, background: Background) -> DefinitionsHead:
    weights = repeat_weights(features, background.mean)
    head, matches = start, start.matches(features)
    # A label that so many memes match is what the collection is about, and must not be made harder to get.
    commonness = np.average(matches > start.cutoffs, axis=0, weights=weights)
    most_shifts = MOST_CUTOFF_SHIFT * np.interp(commonness, COMMON_SHARES, (1, 0))
    # Among many labels, the best one for a meme that matches none well is seldom right.
    most_rise = MOST_RISE * min(1, FEW_LABELS / len(start.cutoffs)) ** 0.5
    for _ in range(ROUNDS):
        relevant = weights * expit(head.relevance(matches))
        members = softmax(head.choice(matches, features), axis=1) * relevant[:, None]
        share = (relevant.sum() + SHARE_PRIOR / 2) / (weights.sum() + SHARE_PRIOR)
        head = replace(
            start,
            cutoffs=start.cutoffs
            + _cutoff_shifts(matches, weights - relevant, weights.sum()).clip(
                -MOST_CUTOFF_SHIFT, most_shifts
            ),
            relevance_shift=np.clip([logit(share)], -MOST_FALL, most_rise),
            label_shifts=np.log(members.sum(axis=0) + SHARE_PRIOR / members.shape[1]),
            choice_map=_towards_centroids(features.blocks[TEXT_EMBEDDING], members, background)
            if features.have("text").any()
            else start.choice_map,
        )
    # At the precision in which it is stored, so that a saved run repeats it.
    arrays = {name: own.astype(np.float32) for name, own in head.arrays.items()}
    return DefinitionsHead(**arrays, adapted_to=len(features.memes))


def _cutoff_shifts(matches: Floats, unrelated: Floats, size: float) -> Floats:
    """A label's cutoff follows the usual match of this collection's unrelated memes, if it has enough.

    Where it has few, they are likely to be relevant memes that matched poorly. That is also why a shift that
    all the labels share counts only in half.
    """
    trust = min(1, unrelated.sum() / size / ENOUGH_UNRELATED) ** 2
    usual = trust * unrelated @ matches / (unrelated.sum() + USUAL_MATCH_PRIOR)
    return np.asarray(usual - usual.mean() / 2)


def _towards_centroids(captions: Floats, members: Floats, background: Background) -> Floats:
    """Linear discriminants between the labels' members. They never bear on whether any label applies."""
    members = members * captions.any(axis=1, keepdims=True)
    mean = members.sum(axis=1) @ captions / max(members.sum(), 1e-9)
    centroids = members.T @ (captions - mean) / (members.sum(axis=0) + CENTROID_PRIOR)[:, None]
    weights = CENTROID_SLOPE * background.whitened(centroids)
    return np.hstack([weights, -(weights * (mean + centroids / 2)).sum(axis=1, keepdims=True)])
