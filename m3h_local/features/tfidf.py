"""TF-IDF of a meme's words, its characters and its reasoning, stored as plain lists."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer

from m3h_local.records import Floats, Meme

_WORDS = {"ngram_range": (1, 2)}
KINDS: dict[str, dict[str, Any]] = {
    "text_words": _WORDS,
    "text_characters": {"analyzer": "char_wb", "ngram_range": (2, 5)},
    "reasoning_words": _WORDS,
}
MAX_TERMS = 100_000


@dataclass(frozen=True)
class Terms:
    vectorizers: dict[str, TfidfVectorizer]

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
        vectorizers = {block: _vectorizer(block, vocabulary=terms) for block, terms in vocabularies.items()}
        for block, vectorizer in vectorizers.items():
            vectorizer.idf_ = arrays[f"idf.{block}"]
        return cls(vectorizers)

    @property
    def vocabularies(self) -> dict[str, list[str]]:
        return {block: own.get_feature_names_out().tolist() for block, own in self.vectorizers.items()}

    @property
    def arrays(self) -> dict[str, Floats]:
        return {f"idf.{block}": vectorizer.idf_ for block, vectorizer in self.vectorizers.items()}

    def of(self, memes: Sequence[Meme]) -> Any:
        """A sparse matrix, in which each block of a row is a unit vector."""
        blocks = [
            vectorizer.transform(_texts(block, memes)) for block, vectorizer in self.vectorizers.items()
        ]
        return sparse.hstack([sparse.csr_matrix((len(memes), 0), dtype=np.float32), *blocks], format="csr")


def _vectorizer(block: str, **options: Any) -> TfidfVectorizer:
    return TfidfVectorizer(sublinear_tf=True, dtype=np.float32, **KINDS[block], **options)


def _texts(block: str, memes: Sequence[Meme]) -> list[str]:
    return [meme.ocr_text if block.startswith("text") else meme.sections.text for meme in memes]
