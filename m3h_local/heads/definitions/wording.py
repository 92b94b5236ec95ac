"""Turns a label's name and definition into a direction among a model's vectors."""

import re
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from m3h_local.features.blocks import unit
from m3h_local.heads.definitions.boilerplate import own_parts
from m3h_local.records import Floats

Embed = Callable[[Sequence[str]], Floats]
# Any definition resembles any meme a little, for being about a meme at all. The same wording about
# these subjects shows how much, and is taken off.
SUBJECTS = (
    "a cartoon", "a comic strip", "a scene from a film", "a screenshot of a tweet", "a person's face",
    "a group of people", "a celebrity", "everyday life", "friendship", "dating", "music", "cars", "weather",
    "history", "science", "religion", "money", "shopping", "clothes", "travel", "sleep", "health", "art",
    "nature", "holidays", "television", "superheroes", "anime", "a pun", "an awkward moment", "being happy",
    "being angry", "growing old", "the news", "a house", "a chart", "a quotation", "crime", "space",
    "language", "exercise", "chores", "a party", "a surprise", "a mistake", "a conversation", "a sign",
    "toys",
)  # fmt: skip
DEFINITION = "The meme is about {}."
NAME_WORDINGS = ("a meme about {}", "{}")
# A name such as `A` or `topic_3` is a code, and says nothing.
_CODE = re.compile(r"([a-z]{0,2}|label|class|category|cat|topic|code|theme)[ .#-]*([\d.]*\d|\b[a-z])", re.I)


def sentences(definitions: Mapping[str, str]) -> dict[str, str]:
    """By label, its definition as the models are given it."""
    found = {}
    for (label, text), part in zip(definitions.items(), own_parts(list(definitions.values())), strict=True):
        name = label.replace("_", " ")
        if part:
            found[label] = DEFINITION.format(part)
        elif not text.strip() or (part == "" and not _CODE.fullmatch(name)):
            found[label] = DEFINITION.format(name)
        else:
            found[label] = text.strip()
    return found


def directions(definitions: Mapping[str, str], embed: Embed) -> Floats:
    """A unit vector for each label."""
    names = [name.replace("_", " ") for name in definitions]
    wordings = {DEFINITION: list(sentences(definitions).values())}
    wordings |= {own: list(map(own.format, names)) for own in NAME_WORDINGS}
    vectors = embed(
        [text for own, texts in wordings.items() for text in (*texts, *map(own.format, SUBJECTS))]
    )
    vectors = vectors.reshape(len(wordings), len(names) + len(SUBJECTS), -1)
    contrasts = vectors[:, : len(names)] - vectors[:, len(names) :].mean(axis=1, keepdims=True)
    is_word = np.array([not _CODE.fullmatch(name) for name in names])
    return unit(contrasts[0] + contrasts[1:].sum(axis=0) * is_word[:, None])
