"""Builds the head from a task's definitions, its example captions, and captions on other subjects."""

import math
from collections.abc import Sequence

import numpy as np

from m3h_local.classifier.definitions.head import SLOPE, DefinitionsHead
from m3h_local.classifier.definitions.wording import Embed, directions
from m3h_local.records import Floats, Meme
from m3h_local.stages.features.blocks import unit
from m3h_local.tasks import Task

# The match that a label needs. Examples raise a true match, and so add to it; so does being `cautious`.
CUTOFF, CUTOFF_FOR_EXAMPLES, CUTOFF_FOR_CAUTION = 2.15, 1.15, 2.0
# Among more labels than this, one is likelier to match by chance, so every cutoff rises. The odds of an
# unrelated meme grow a little faster than the number of labels, as this power of it.
FEW_LABELS, CHANCE_POWER = 7, 1.25
# Beside a definition's weight of 1, that of very many examples; and how many have half of it.
EXAMPLES_WEIGHT, HALF_WEIGHT_EXAMPLES = 5.0, 15
# Examples are text, so they also take from the picture's weight.
PICTURE_WEIGHT = 1.3
# How far the ways in which all captions vary are played down.
WHITENING = 0.1
# No pictures ship with the product. Some captions stand in, read by the picture model, and these two
# numbers turn their similarity to a label into that of an unrelated picture.
STAND_INS, STAND_IN_SLOPE, STAND_IN_INTERCEPT = 32, 0.35, -0.009


class Background:
    """The vectors of captions on other subjects."""

    def __init__(self, captions: Floats) -> None:
        self.captions, self.mean = captions, captions.mean(axis=0)
        covariance = np.cov(captions.T)
        self._spread = np.eye(len(covariance)) + WHITENING * covariance / covariance.diagonal().mean()

    def whitened(self, vectors: Floats) -> Floats:
        return np.linalg.solve(self._spread, vectors.T).T.astype(np.float32)


def fit_definitions(
    outputs: Task, examples: Sequence[Meme], background: Background, embed: Embed
) -> DefinitionsHead:
    """The head for text alone. The definition of `none` is not read: a denial embeds as its subject."""
    defined = outputs.defined_labels
    text, share = directions(defined, embed), np.zeros(len(defined), np.float32)
    if examples:
        truth = np.array([[label in meme.labels for label in defined] for meme in examples])
        # The last column is for the examples of `none`, from which every label turns away.
        truth = np.column_stack([truth, ~truth.any(axis=1)]).astype(np.float32)
        counts, captions = truth.sum(axis=0), embed([meme.ocr_text for meme in examples])
        shares = counts / (counts + HALF_WEIGHT_EXAMPLES)
        pulls = EXAMPLES_WEIGHT * shares[:, None] * unit(truth.T @ (captions - background.mean))
        text, share = text + pulls[:-1] - pulls[-1] / 2, shares[:-1]
    text = unit(background.whitened(text))
    is_cautious = np.array([label in outputs.cautious for label in defined])
    allowance = CHANCE_POWER * math.log(max(1, len(defined) / FEW_LABELS)) / SLOPE
    unrelated = background.captions @ text.T
    names = [*defined, *(label for label in outputs.labels if label not in defined)]
    return DefinitionsHead(
        text_map=_with_intercept(text, -unrelated.mean(axis=0)) / unrelated.std(axis=0).mean(),
        picture_map=np.zeros((len(defined), 0), np.float32),
        picture_weights=PICTURE_WEIGHT * (1 - share),
        cutoffs=CUTOFF + allowance + CUTOFF_FOR_EXAMPLES * share + CUTOFF_FOR_CAUTION * is_cautious,
        correlations=np.atleast_2d(np.corrcoef(unrelated.T)),
        columns=np.array(list(map(list(outputs.labels).index, names)), np.float32),
        multi_label=np.array([outputs.multi_label], np.float32),
        relevance_shift=np.zeros(1, np.float32),
        label_shifts=np.zeros(len(defined), np.float32),
        choice_map=np.zeros((len(defined), text.shape[1] + 1), np.float32),
    )


def picture_map(outputs: Task, background: Sequence[str], embed: Embed) -> Floats:
    """`embed` gives phrases the unit vectors of the pictures that they describe."""
    picture = directions(outputs.defined_labels, embed)
    stand_ins = [f"meme: {caption}" for caption in background[:: len(background) // STAND_INS]]
    unrelated = STAND_IN_SLOPE * picture @ embed(stand_ins).mean(axis=0) + STAND_IN_INTERCEPT
    # Unrelated pictures vary along it about as much as random unit vectors do.
    return np.asarray(_with_intercept(picture, -unrelated) * np.sqrt(picture.shape[1], dtype=np.float32))


def _with_intercept(weights: Floats, intercepts: Floats) -> Floats:
    return np.hstack([weights, intercepts[:, None]]).astype(np.float32)
