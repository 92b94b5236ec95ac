"""TF-IDF of a meme's words, its characters and its reasoning, stored as plain lists.

How a text is cut into terms is part of a run's format. For English it equals scikit-learn's slower way.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import chain, count, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from m3h_local.data.lettering import plain_letters
from m3h_local.data.words import words_of
from m3h_local.records import Floats, Meme
from m3h_local.stages.features.blocks import Block

WORDS, CHARACTERS = Block("text_words", "text"), Block("text_characters", "text")
MAX_TERMS = 100_000
Cut = Callable[[str], list[str]]
_WORD, _WHOLE_WORD = re.compile(r"\b\w\w+\b"), re.compile(r"\w+(?:['’]\w+)*")


def _words(text: str) -> list[str]:
    return _WORD.findall(text) if text.isascii() else [own for own in words_of(text) if len(own) > 1]


def _words_and_pairs(text: str, cut: Cut) -> list[str]:
    words = cut(text.lower())
    return [*words, *map(" ".join, pairwise(words))]


def _character_grams(text: str, _: Cut) -> list[str]:
    return list(chain.from_iterable(map(_grams_of_word, text.lower().split())))


@lru_cache(20_000)
def _grams_of_word(word: str) -> tuple[str, ...]:
    padded = f" {word} "
    return tuple(padded[at : at + size] for size in range(2, 6) for at in range(len(padded) - size + 1))


KINDS: dict[Block, Callable[[str, Cut], list[str]]] = {
    WORDS: _words_and_pairs,
    CHARACTERS: _character_grams,
    Block("reasoning_words", "reasoning"): _words_and_pairs,
}


@dataclass(frozen=True)
class Terms:
    # By block, its terms in the order of their columns, and their inverse document frequencies.
    names: Mapping[Block, list[str]]
    idf: Mapping[Block, Floats]
    # Before version 7, a run knew no script without spaces, and cut words at their vowel signs.
    knows_scripts: bool = True

    @property
    def _cut(self) -> Cut:
        return _words if self.knows_scripts else _WORD.findall

    @classmethod
    def fit(cls, memes: Sequence[Meme]) -> "Terms":
        return cls.fitted_to(memes)[0]

    @classmethod
    def fitted_to(cls, memes: Sequence[Meme]) -> tuple["Terms", dict[Block, Any]]:
        """With those memes' own `blocks`."""
        names, idf, blocks = {}, {}, {}
        for block, kind in KINDS.items():
            texts = _texts(block, memes)
            if any(kind(text, _words) for text in texts):
                names[block], counts = _commonest_terms(kind(text, _words) for text in texts)
                idf[block] = np.log((1 + len(texts)) / (1 + counts.getnnz(axis=0)), dtype=np.float32) + 1
                blocks[block] = _unit_tfidf(counts, idf[block])
        return cls(names, idf), blocks

    @classmethod
    def restore(cls, vocabularies: Mapping[str, list[str]], arrays: Mapping[str, Floats]) -> "Terms":
        named = {block.name: block for block in KINDS}
        if any(len(terms) != len(arrays[f"idf.{name}"]) for name, terms in vocabularies.items()):
            raise ValueError("its terms do not match their weights")
        return cls(
            {named[name]: terms for name, terms in vocabularies.items()},
            {named[name]: arrays[f"idf.{name}"] for name in vocabularies},
            "knows_scripts" in arrays,
        )

    @property
    def vocabularies(self) -> dict[str, list[str]]:
        return {block.name: terms for block, terms in self.names.items()}

    @property
    def arrays(self) -> dict[str, Floats]:
        marks = {"knows_scripts": np.ones(1, np.float32)} if self.knows_scripts else {}
        return {f"idf.{block.name}": own for block, own in self.idf.items()} | marks

    def blocks(self, memes: Sequence[Meme]) -> dict[Block, Any]:
        """Sparse matrices, with a unit vector in each row."""
        return {block: self._weighted(block, _texts(block, memes)) for block in self.names if memes}

    def of(self, memes: Sequence[Meme]) -> Any:
        """The blocks side by side."""
        nothing = sparse.csr_matrix((len(memes), 0), dtype=np.float32)
        return sparse.hstack([nothing, *self.blocks(memes).values()], format="csr")

    def by_word(
        self, block: Block, meme: Meme, columns: NDArray[np.intp], values: Floats
    ) -> Iterator[tuple[str, float]]:
        """Shares out the values of a text's terms among the words that they are part of."""
        text, names = plain_letters(meme.text).lower(), self.names[block]
        value_of = {names[column]: value for column, value in zip(columns, values.tolist(), strict=True)}
        if block == WORDS:
            pieces = [(term.split(), value) for term, value in value_of.items()]
        else:
            grams = [(self._cut(piece), _grams_of_word(piece)) for piece in text.split()]
            counts = Counter(gram for _, own in grams for gram in own)
            pieces = [
                (words, sum(value_of.get(gram, 0) / counts[gram] for gram in own)) for words, own in grams
            ]
        # The terms cut a word at its apostrophe.
        whole = {part: word for word in _WHOLE_WORD.findall(text) for part in re.split("['’]", word)}
        return ((whole.get(word, word), value / len(words)) for words, value in pieces for word in words)

    def _weighted(self, block: Block, texts: Sequence[str]) -> Any:
        column_of = self._columns[block]
        rows = [
            [column_of[term] for term in KINDS[block](text, self._cut) if term in column_of] for text in texts
        ]
        return _unit_tfidf(_counts(rows, len(column_of)), self.idf[block])

    @cached_property
    def _columns(self) -> dict[Block, dict[str, int]]:
        return {block: dict(zip(own, range(len(own)), strict=True)) for block, own in self.names.items()}


def _commonest_terms(texts: Iterable[list[str]]) -> tuple[list[str], Any]:
    """In alphabetical order, with their counts in each text."""
    column_of = defaultdict[str, int](count().__next__)
    rows = [list(map(column_of.__getitem__, terms)) for terms in texts]
    counts, names = _counts(rows, len(column_of)), list(column_of)
    columns = np.array(sorted(range(len(names)), key=names.__getitem__))
    columns = columns[np.sort(np.argsort(-counts.sum(axis=0).A1[columns])[:MAX_TERMS])]
    return [names[column] for column in columns.tolist()], counts[:, columns]


def _counts(rows: Sequence[list[int]], width: int) -> Any:
    columns, ends = np.fromiter(chain.from_iterable(rows), np.int32), np.cumsum([0, *map(len, rows)])
    counts = sparse.csr_matrix((np.ones(len(columns), np.float32), columns, ends), (len(rows), width))
    counts.sum_duplicates()
    return counts


def _unit_tfidf(counts: Any, idf: Floats) -> Any:
    """It overwrites the counts."""
    counts.data = (1 + np.log(counts.data)) * idf[counts.indices].astype(np.float32)
    lengths = np.sqrt(counts.power(2, dtype=np.float64).sum(axis=1)).A1
    counts.data /= np.repeat(lengths, np.diff(counts.indptr))
    return counts


def _texts(block: Block, memes: Sequence[Meme]) -> list[str]:
    return [plain_letters(meme.text if block.reads == "text" else meme.sections.text) for meme in memes]
