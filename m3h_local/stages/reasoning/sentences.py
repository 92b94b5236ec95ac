"""Where a generated answer may stop, and which of its sentences are worth keeping."""

import re
from itertools import pairwise

from m3h_local.data.transcripts import plain_lines

ENOUGH_WORDS = 12
# The share of a sentence's word pairs that, once said before, makes it a repeat.
REPEATED_SHARE = 0.8
_END = re.compile(r"""(?<!\bMr)(?<!\bMrs)(?<!\bDr)(?<!\bvs)(?<![ .][A-Za-z])[.!?]["”’']?(?=\s|$)""")
_RETELLS_CAPTION = re.compile(
    r"""The (?:text|caption)[\w ]{0,20} (?:reads|is|says|states)[\w :,]{0,8}["“']"""
    r"""|The (?:text|caption) "[^"]*"$"""
)


def is_complete(answer: str) -> bool:
    return len(answer.split()) >= ENOUGH_WORDS and len(answer) in _ends(answer)


def sentences(answer: str) -> list[str]:
    """At least one. A last sentence that the token limit cut short is dropped, or marked if it is alone."""
    text = " ".join(plain_lines(answer))
    whole = [text[start:end].strip() for start, end in pairwise([0, *_ends(text)])]
    if not whole:
        return [text if text.endswith((".", '."')) else text.rstrip(",;: ") + "…"]
    return whole[:1] + [sentence for sentence in whole[1:] if not _RETELLS_CAPTION.match(sentence)]


def repeats(sentence: str, earlier: str) -> bool:
    own, said = (set(pairwise(re.findall(r"\w+", text.lower()))) for text in (sentence, earlier))
    return bool(own) and len(own & said) >= REPEATED_SHARE * len(own)


def _ends(text: str) -> list[int]:
    """A full stop inside a quoted caption ends no sentence."""
    return [match.end() for match in _END.finditer(text) if text.count('"', 0, match.end()) % 2 == 0]
