"""Takes out the instructions that a codebook repeats in its definitions, which would drown what differs."""

import re
from collections import Counter
from collections.abc import Sequence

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
