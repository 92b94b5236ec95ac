"""Makes a caption count once when adapting, however often a bot, a watermark or a craze repeats it."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, count

import numpy as np
from scipy import sparse

from m3h_local.data.groups import normalised_words
from m3h_local.data.lettering import plain_letters
from m3h_local.records import Floats, Meme
from m3h_local.stages.features.blocks import TEXT_EMBEDDING, Features, unit

# The likenesses between which two captions go from being distinct to being one.
REPEAT_LIKENESS = (0.4, 0.6)
# So many others may resemble a caption by chance.
CHANCE_REPEATS = 2


def distinct_rows(memes: Sequence[Meme]) -> list[int]:
    """One for each sequence of words, with the shortest caption, and one for each picture without any."""
    chosen: dict[tuple[str, ...] | str, int] = {}
    for row in sorted(range(len(memes)), key=lambda row: (len(memes[row].text), memes[row].text)):
        meme = memes[row]
        chosen.setdefault(_words(meme) if meme.text else meme.image_hash or meme.sections.text, row)
    return sorted(chosen.values())


def repeat_weights(features: Features, usual_caption: Floats) -> Floats:
    """About 1/n for each of n captions that are nearly the same, and 1 for any other meme.

    They must be alike in both words and meaning, since distinct memes share a template or a subject.
    """
    weights, captions = np.ones(len(features.memes), np.float32), features.blocks[TEXT_EMBEDDING]
    if len(rows := np.flatnonzero(captions.any(axis=1))):
        meanings = unit(captions[rows] - usual_caption)
        likeness = (meanings @ meanings.T + _word_cosines([features.memes[row] for row in rows])) / 2
        np.fill_diagonal(likeness, 1)
        crowds = np.interp(likeness, REPEAT_LIKENESS, (0, 1)).sum(axis=1)
        sizes = (crowds - CHANCE_REPEATS).clip(1)
        # Where nearly every caption has its crowd, as under one watermark, that is how the collection talks.
        usual = np.quantile(sizes, 0.25, weights=1 / crowds, method="inverted_cdf")
        weights[rows] = (usual / sizes).clip(max=1)
    return weights


def _words(meme: Meme) -> tuple[str, ...]:
    """Case, punctuation, emoji and numbers aside."""
    return tuple(normalised_words(re.sub(r"\d", "", plain_letters(meme.text))))


def _word_cosines(memes: Sequence[Meme]) -> Floats:
    column_of = defaultdict[str, int](count().__next__)
    rows = [[column_of[word] for word in dict.fromkeys(_words(meme))] for meme in memes]
    sizes = np.array(list(map(len, rows)))
    values = np.repeat(sizes.clip(1) ** -0.5, sizes).astype(np.float32)
    ends = np.cumsum([0, *sizes])
    bags = sparse.csr_matrix((values, list(chain(*rows)), ends), (len(rows), len(column_of)))
    return np.asarray((bags @ bags.T).toarray())
