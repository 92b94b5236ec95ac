"""Turns a label's name and definition into a direction among a model's vectors."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from itertools import chain

import numpy as np

from m3h_local.data.languages import has_other_script
from m3h_local.records import Floats
from m3h_local.stages.features.blocks import unit

# Words are shared if more than half of the definitions have them in one phrase of the first length, or if
# any two have them in a passage of the second.
PHRASE_WORDS, PASSAGE_WORDS = 3, 20
# So few are a frame such as "The meme is about", or a subject that the labels have in common, unless
# they speak to a coder.
MOST_WORDS_KEPT = 10
_INSTRUCTION = re.compile(
    r"code[drs]*|label(s|l?ed)?|category|annotat\w+|appl(y|ies)|assign|select|choose|unsure|doubt"
)
_WORD = re.compile(r"(\w+(?:['’]\w+)*)\W*")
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
MOST_NAME_WORDS = 2
# A name such as `A` or `topic_3` is a code, and says nothing.
_CODE = re.compile(r"([a-z]{0,2}|label|class|category|cat|topic|code|theme)[ .#-]*([\d.]*\d|\b[a-z])", re.I)


def is_code(label: str) -> bool:
    return bool(_CODE.fullmatch(label.replace("_", " ")))


def sentences(definitions: Mapping[str, str]) -> dict[str, str]:
    """By label, its definition as the models are given it."""
    found = {}
    for (label, text), part in zip(definitions.items(), own_parts(list(definitions.values())), strict=True):
        name = label.replace("_", " ")
        if part:
            found[label] = DEFINITION.format(part)
        elif not text.strip() or (part == "" and not is_code(label)):
            found[label] = DEFINITION.format(name)
        else:
            found[label] = text.strip()
    return found


def directions(definitions: Mapping[str, str], embed: Embed) -> Floats:
    """A unit vector for each label."""
    read = sentences(definitions)
    names = [_names(label, sentence) for label, sentence in read.items()]
    wordings = {DEFINITION: [[sentence] for sentence in read.values()]}
    wordings |= {own: [list(map(own.format, each)) for each in names] for own in NAME_WORDINGS}
    # For each wording, a group of texts for each label and then one for the other subjects.
    groups = [texts for own, each in wordings.items() for texts in (*each, list(map(own.format, SUBJECTS)))]
    sizes = np.array(list(map(len, groups)))
    vectors = np.split(embed(list(chain(*groups))), sizes.cumsum()[:-1])
    means = np.array([own.sum(axis=0) / max(1, len(own)) for own in vectors])
    means, sizes = means.reshape(len(wordings), len(read) + 1, -1), sizes.reshape(len(wordings), -1, 1)
    return unit(((means[:, :-1] - means[:, -1:]) * (sizes[:, :-1] > 0)).sum(axis=0))


def _names(label: str, sentence: str) -> list[str]:
    """In place of a code, the subjects that its definition lists, if it is such a list.

    So too for a name in another script than its definition's, which the model may be unable to read.
    """
    if not is_code(label) and has_other_script(label) <= has_other_script(sentence):
        return [label.replace("_", " ")]
    listed = re.search(r".*\babout ([^.]+)", sentence.partition(". ")[0])
    subjects = re.split(r",? (?:or|and) |, ", listed[1]) if listed else []
    return subjects if all(len(own.split()) <= MOST_NAME_WORDS for own in subjects) else []


def own_parts(definitions: Sequence[str]) -> list[str | None]:
    """What is left of each definition without its boilerplate, or None if it has none."""
    matches = [list(_WORD.finditer(text)) for text in definitions]
    words = [[match[1].casefold() for match in own] for own in matches]
    in_most = _shared(words, PHRASE_WORDS, fewest=max(2, len(words) // 2 + 1))
    in_some = _shared(words, PASSAGE_WORDS, fewest=2)
    return [
        "".join(match[0] for at, match in enumerate(own) if at not in shared).rstrip(" \n.,;:")
        if len(shared) > MOST_WORDS_KEPT or any(_INSTRUCTION.fullmatch(own[at][1].lower()) for at in shared)
        else None
        for own, shared in zip(matches, map(set.union, in_most, in_some), strict=True)
    ]


def _shared(texts: Sequence[list[str]], length: int, fewest: int) -> list[set[int]]:
    """For each text, the places of the words in its n-grams that at least `fewest` texts have."""
    grams = [[tuple(words[at : at + length]) for at in range(len(words) - length + 1)] for words in texts]
    holders = Counter(gram for own in grams for gram in set(own))
    return [
        {at + step for at, gram in enumerate(own) if holders[gram] >= fewest for step in range(length)}
        for own in grams
    ]
