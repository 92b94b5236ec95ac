"""Logistic regression on TF-IDF and sentence embeddings, stored as plain arrays."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file, save_file
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression

from m3h_local.records import Floats, Indicators, Meme

_WORDS = {"ngram_range": (1, 2)}
BLOCKS: dict[str, dict[str, Any]] = {
    "text_words": _WORDS,
    "text_characters": {"analyzer": "char_wb", "ngram_range": (2, 5)},
    "reasoning_words": _WORDS,
}
MAX_TERMS = 100_000
# The logit of a label that training never saw, and less that of one it always saw.
NEVER = -20.0
WEIGHTS_FILE = "linear.safetensors"
TERMS_FILE = "terms.json"


@dataclass(frozen=True)
class LinearHead:
    vectorizers: dict[str, TfidfVectorizer]
    weights: Floats
    bias: Floats

    @classmethod
    def fit(
        cls, memes: Sequence[Meme], vectors: Floats, truth: Indicators, *, multi_label: bool, c: float
    ) -> "LinearHead":
        vectorizers = {}
        for block in BLOCKS:
            vectorizer, texts = _vectorizer(block, max_features=MAX_TERMS), _texts(block, memes)
            if any(map(vectorizer.build_analyzer(), texts)):
                vectorizers[block] = vectorizer.fit(texts)
        features = _features(vectorizers, memes, vectors)
        weights = np.zeros((truth.shape[1], features.shape[1]), dtype=np.float32)
        bias = np.where(truth.all(axis=0), -NEVER, NEVER).astype(np.float32)
        varying = np.flatnonzero(truth.any(axis=0) & ~truth.all(axis=0))
        model = LogisticRegression(C=c, max_iter=1000)
        if multi_label or len(varying) == 2:
            for label in varying:
                model.fit(features, truth[:, label])
                # Two classes share one decision function, half each.
                scale = 1 if multi_label else 0.5
                weights[label], bias[label] = scale * model.coef_[0], scale * model.intercept_[0]
        elif len(varying):
            model.fit(features, truth.argmax(axis=1))
            weights[varying], bias[varying] = model.coef_, model.intercept_
        return cls(vectorizers, weights, bias)

    def logits(self, memes: Sequence[Meme], vectors: Floats) -> Floats:
        features = _features(self.vectorizers, memes, vectors)
        return np.asarray(features @ self.weights.T + self.bias, dtype=np.float32)

    def save(self, folder: Path) -> None:
        folder.mkdir()
        terms = {block: v.get_feature_names_out().tolist() for block, v in self.vectorizers.items()}
        (folder / TERMS_FILE).write_text(json.dumps(terms), encoding="utf-8")
        idf = {f"idf.{block}": vectorizer.idf_ for block, vectorizer in self.vectorizers.items()}
        save_file({"weights": self.weights, "bias": self.bias, **idf}, folder / WEIGHTS_FILE)

    @classmethod
    def load(cls, folder: Path) -> "LinearHead":
        arrays = load_file(folder / WEIGHTS_FILE)
        vectorizers = {}
        for block, terms in json.loads((folder / TERMS_FILE).read_bytes()).items():
            vectorizers[block] = _vectorizer(block, vocabulary=terms)
            vectorizers[block].idf_ = arrays[f"idf.{block}"]
        return cls(vectorizers, arrays["weights"], arrays["bias"])


def _vectorizer(block: str, **options: Any) -> TfidfVectorizer:
    return TfidfVectorizer(sublinear_tf=True, dtype=np.float32, **BLOCKS[block], **options)


def _texts(block: str, memes: Sequence[Meme]) -> list[str]:
    return [meme.ocr_text if block.startswith("text") else meme.sections.text for meme in memes]


def _features(vectorizers: dict[str, TfidfVectorizer], memes: Sequence[Meme], vectors: Floats) -> Any:
    blocks = [vectorizer.transform(_texts(block, memes)) for block, vectorizer in vectorizers.items()]
    return sparse.hstack([*blocks, sparse.csr_matrix(vectors.reshape(len(memes), -1))], format="csr")
