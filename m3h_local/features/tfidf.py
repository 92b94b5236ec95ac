"""TF-IDF of a meme's words, its characters and its reasoning, stored as plain lists."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer

from m3h_local.features.blocks import Block
from m3h_local.records import Floats, Meme

WORDS, CHARACTERS = Block("text_words", "text"), Block("text_characters", "text")
KINDS: dict[Block, dict[str, Any]] = {
    WORDS: {"ngram_range": (1, 2)},
    CHARACTERS: {"analyzer": "char_wb", "ngram_range": (2, 5)},
    Block("reasoning_words", "reasoning"): {"ngram_range": (1, 2)},
}
MAX_TERMS = 100_000


@dataclass(frozen=True)
class Terms:
    vectorizers: dict[Block, TfidfVectorizer]

    @classmethod
    def fit(cls, memes: Sequence[Meme]) -> "Terms":
        vectorizers = {}
        for block in KINDS:
            vectorizer, texts = _vectorizer(block, max_features=MAX_TERMS), _texts(block, memes)
            if any(map(vectorizer.build_analyzer(), texts)):
                vectorizers[block] = vectorizer.fit(texts)
        return cls(vectorizers)

    @classmethod
    def restore(cls, vocabularies: Mapping[str, list[str]], arrays: Mapping[str, Floats]) -> "Terms":
        named = {block.name: block for block in KINDS}
        vectorizers = {named[k]: _vectorizer(named[k], vocabulary=terms) for k, terms in vocabularies.items()}
        for block, vectorizer in vectorizers.items():
            vectorizer.idf_ = arrays[f"idf.{block.name}"]
        return cls(vectorizers)

    @property
    def vocabularies(self) -> dict[str, list[str]]:
        return {block.name: terms.tolist() for block, terms in self._names.items()}

    @property
    def arrays(self) -> dict[str, Floats]:
        return {f"idf.{block.name}": vectorizer.idf_ for block, vectorizer in self.vectorizers.items()}

    def blocks(self, memes: Sequence[Meme]) -> dict[Block, Any]:
        """Sparse matrices, with a unit vector in each row."""
        return {
            block: own.transform(_texts(block, memes)) for block, own in self.vectorizers.items() if memes
        }

    def of(self, memes: Sequence[Meme]) -> Any:
        """The blocks side by side."""
        nothing = sparse.csr_matrix((len(memes), 0), dtype=np.float32)
        return sparse.hstack([nothing, *self.blocks(memes).values()], format="csr")

    def by_word(self, block: Block, text: str, columns: NDArray[np.intp], values: Floats) -> dict[str, float]:
        """Shares out the values of a text's terms among the words that they are part of."""
        totals, vectorizer = defaultdict[str, float](float), self.vectorizers[block]
        value_of = dict(zip(self._names[block][columns], values.tolist(), strict=True))
        if block == WORDS:
            for term, value in value_of.items():
                for word in term.split():
                    totals[word] += value / len(term.split())
            return totals
        analyse, words_in = vectorizer.build_analyzer(), vectorizer.build_tokenizer()
        grams = [(words_in(piece), analyse(piece)) for piece in text.lower().split()]
        counts = Counter(gram for _, own in grams for gram in own)
        for words, own in grams:
            for word in words:
                totals[word] += sum(value_of.get(gram, 0) / counts[gram] for gram in own) / len(words)
        return totals

    @cached_property
    def _names(self) -> dict[Block, Any]:
        return {block: own.get_feature_names_out() for block, own in self.vectorizers.items()}


def _vectorizer(block: Block, **options: Any) -> TfidfVectorizer:
    return TfidfVectorizer(sublinear_tf=True, dtype=np.float32, **KINDS[block], **options)


def _texts(block: Block, memes: Sequence[Meme]) -> list[str]:
    return [meme.ocr_text if block.reads == "text" else meme.sections.text for meme in memes]
