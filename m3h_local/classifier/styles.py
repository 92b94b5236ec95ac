"""Tells reasoners apart by how they write, where tables give them one name."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from m3h_local.records import SUPPLIED, Meme

# Their rates show the writer and not the subject.
FUNCTION_WORDS = (
    "the", "a", "an", "of", "to", "and", "or", "in", "that", "is", "are", "be", "it", "this", "as", "with",
    "for", "by", "on", "which", "may", "can", "could", "not", "their", "they", ".", ",", ":",
)  # fmt: skip
# In squared Hellinger distance, beyond three times what chance gives. GPT-4o and LLaVA are 0.1 apart, and
# either one on other memes or labels 0.002 at most.
MOST_DISTANCE = 0.015
# The count of each function word, and last that of all other words.
WritingStyle = list[int]


def styles_of(memes: Iterable[Meme]) -> dict[str, WritingStyle]:
    """Of the sources that are named only after a column."""
    words: dict[str, Counter[str]] = defaultdict(Counter)
    for meme in memes:
        if meme.reasoning_source.startswith(f"{SUPPLIED}:") and any(meme.sections):
            words[meme.reasoning_source].update(re.findall(r"\w+|[.,:]", meme.sections.text.lower()))
    counts = {source: [own[word] for word in FUNCTION_WORDS] for source, own in words.items()}
    return {source: [*own, words[source].total() - sum(own)] for source, own in counts.items()}


def attributed(memes: Sequence[Meme], known: Mapping[str, WritingStyle]) -> list[Meme]:
    """A source that writes unlike the known ones of its name gets another, such as `supplied:triples#2`."""
    names = {}
    for source, style in styles_of(memes).items():
        column = source.partition("#")[0]
        namesakes = [name for name in known if name.partition("#")[0] == column]
        new = f"{column}#{len(namesakes) + 1}" if namesakes else source
        names[source] = next((name for name in namesakes if _are_alike(known[name], style)), new)
    return [
        replace(m, reasoning_source=names[m.reasoning_source]) if m.reasoning_source in names else m
        for m in memes
    ]


def _are_alike(one: WritingStyle, other: WritingStyle) -> bool:
    totals = np.array([max(1, sum(one)), max(1, sum(other))])
    distance = (np.diff(np.sqrt(np.array([one, other]) / totals[:, None]), axis=0) ** 2).sum()
    by_chance = len(FUNCTION_WORDS) / 4 * (1 / totals).sum()
    return bool(distance - 3 * by_chance <= MOST_DISTANCE)
