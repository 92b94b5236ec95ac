"""Cuts a text into words, in any script."""

import re
from itertools import pairwise

import regex

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
# A vowel sign is a mark, at which Python's own `\w` would cut a Hindi word.
_RUN = regex.compile(rf"(?V1)([{_UNSPACED}]+)|(?:[[\p{{L}}\p{{N}}_]--[{_UNSPACED}]]\p{{M}}*)+")
_LETTER, _ASCII_WORD = regex.compile(r"\X"), re.compile(r"\w+")


def words_of(text: str) -> list[str]:
    """Where a script has no spaces, each pair of neighbouring letters stands for a word."""
    if text.isascii():
        return _ASCII_WORD.findall(text)
    words = []
    for run in _RUN.finditer(text):
        pairs = list(map("".join, pairwise(_LETTER.findall(run[0])))) if run[1] else []
        words += pairs or [run[0]]
    return words


def word_count(text: str) -> int:
    """About as many as its English translation would have."""
    if text.isascii():
        return len(words_of(text))
    runs = _RUN.finditer(text)
    return sum((len(_LETTER.findall(run[0])) + 1) // 2 if run[1] else 1 for run in runs)
