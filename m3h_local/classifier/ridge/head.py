"""The linear head as it is stored and applied: each block adds its own term to a meme's logits."""

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file
from scipy import sparse
from scipy.special import log_softmax

from m3h_local.analysis.metrics import Numbers
from m3h_local.classifier.definitions.head import DefinitionsHead
from m3h_local.classifier.ridge.kernels import Arrays, Vectors, chunks
from m3h_local.classifier.ridge.tfidf import Terms
from m3h_local.records import Floats, Indicators
from m3h_local.stages.features.blocks import Block, Features

WEIGHTS_FILE = "linear.safetensors"
TERMS_FILE = "terms.json"
_BY_BLOCK = ("weights", "gammas", "baselines")


@dataclass(frozen=True)
class Fit:
    # By block: for each label, the weight of each training row or, for TF-IDF, of each term.
    weights: Arrays
    gammas: Arrays
    # What a block adds for a typical meme, under `BLOCK.SOURCE` for a known reasoner and else under `BLOCK.`.
    baselines: Arrays
    bias: Floats


@dataclass(frozen=True)
class Prior:
    definitions: DefinitionsHead
    weight: float
    # The part of the head's bias without which it would divide the labels as the definitions do.
    bias: Floats

    def logits(self, features: Features) -> Floats:
        logits = self.definitions.logits(features)
        logits = logits if self.definitions.multi_label else log_softmax(logits, axis=1)
        return np.asarray(self.weight * logits * self.definitions.reads(features)[:, None])


@dataclass(frozen=True)
class KernelRidgeHead:
    terms: Terms
    # By dense block: the mean and deviation that are taken out, and the training rows.
    scaling: Arrays
    anchors: Arrays
    # `whole`; and if it reads pictures, `no-picture` and `no-text` for the memes that lack one of them.
    fits: Mapping[str, Fit]
    prior: Prior | None = None

    @property
    def reads_words(self) -> bool:
        """One that was trained on pictures alone does not."""
        return bool(self.fits.get("no-picture", self.fits["whole"]).weights)

    def logits(self, features: Features) -> Floats:
        biases = np.array([self.fits[name].bias for name in fit_names(features, self.fits)], np.float32)
        biases = biases.reshape(len(features.memes), len(self.fits["whole"].bias))
        defined = self.prior.logits(features) if self.prior else 0
        return np.asarray(sum(self.contributions(features).values(), biases + defined))

    def scaled(self, factors: Floats) -> "KernelRidgeHead":
        """The same head, with each label's logit multiplied."""

        def times(arrays: Arrays) -> Arrays:
            return {name: own * factors for name, own in arrays.items()}

        fits = {
            name: Fit(times(fit.weights), fit.gammas, times(fit.baselines), fit.bias * factors)
            for name, fit in self.fits.items()
        }
        return replace(self, fits=fits)

    def lowered(self, amounts: Floats) -> "KernelRidgeHead":
        """The same head, with so much less on each label's logit."""
        return replace(
            self, fits={name: replace(fit, bias=fit.bias - amounts) for name, fit in self.fits.items()}
        )

    def contributions(self, features: Features) -> dict[Block, Floats]:
        """What each block adds to each logit. It is nothing for a meme that lacks the block."""
        for known, added in self._latest:
            if known is features:
                return added
        vectors, names = Vectors.of(features, self.terms, self.scaling), fit_names(features, self.fits)
        added = {}
        for block in filter(lambda block: block.name in self.fits["whole"].weights, vectors.blocks):
            added[block] = np.zeros((len(names), len(self.fits["whole"].bias)), np.float32)
            for name, fit in self.fits.items():
                if block.name in fit.weights and (rows := vectors.have(block) & (names == name)).any():
                    added[block][rows] = self._added(fit, block, vectors, rows)
        self._latest[:] = [(features, added)]
        return added

    @cached_property
    def _latest(self) -> list[tuple[Features, dict[Block, Floats]]]:
        """The evidence takes apart the logits that were just computed."""
        return []

    def by_part(self, features: Features) -> dict[str, Floats]:
        """How far the text, the picture and the reasoning each move each logit. Votes count as text."""
        parts = defaultdict[str, Any](float)
        for block, added in self.contributions(features).items():
            parts["text" if block.reads == "neighbors" else block.reads] += added
        if self.prior:
            for part, added in self.prior.definitions.by_part(features).items():
                parts[part] += self.prior.weight * added
        return parts

    def by_word(self, features: Features, directions: Numbers) -> Iterator[tuple[int, str, float]]:
        """By row and word of its text, how far the word's terms move the logits in that row's direction."""
        names = fit_names(features, self.fits)
        for block, matrix in self.terms.blocks(features.memes).items():
            for row in np.flatnonzero(matrix.getnnz(axis=1)).tolist() if block.reads == "text" else ():
                span = slice(*matrix.indptr[row : row + 2])
                columns, weights = matrix.indices[span], self.fits[names[row]].weights[block.name]
                values = matrix.data[span] * (weights[columns] @ directions[row])
                for word, value in self.terms.by_word(block, features.memes[row], columns, values):
                    yield row, word, value

    def _added(self, fit: Fit, block: Block, vectors: Vectors, rows: Indicators) -> Floats:
        own, weights, gamma = vectors.blocks[block][rows], fit.weights[block.name], fit.gammas[block.name]
        if sparse.issparse(own):
            added = own @ weights
        else:
            kernels = (
                np.exp(gamma * (own[part] @ self.anchors[block.name].T - 1)) for part in chunks(len(own))
            )
            added = np.concatenate([kernel @ weights for kernel in kernels])
        usual = fit.baselines.get(f"{block.name}.", np.zeros_like(fit.bias))
        baselines = [fit.baselines.get(f"{block.name}.{name}", usual) for name in vectors.strata(block)[rows]]
        return np.asarray(added - np.array(baselines))

    def save(self, folder: Path) -> None:
        folder.mkdir()
        (folder / TERMS_FILE).write_text(json.dumps(self.terms.vocabularies), encoding="utf-8")
        arrays = self.terms.arrays | {f"scaling.{name}": own for name, own in self.scaling.items()}
        arrays |= {f"anchors.{name}": block.astype(np.float16) for name, block in self.anchors.items()}
        for name, fit in self.fits.items():
            arrays[f"{name}.bias"] = fit.bias
            arrays |= {
                f"{name}.{kind}.{k}": own for kind in _BY_BLOCK for k, own in getattr(fit, kind).items()
            }
        if self.prior:
            self.prior.definitions.save(folder)
            arrays |= {
                "prior.weight": np.array([self.prior.weight], np.float32),
                "prior.bias": self.prior.bias,
            }
        save_file({name: np.ascontiguousarray(own) for name, own in arrays.items()}, folder / WEIGHTS_FILE)

    @classmethod
    def load(cls, folder: Path, migrate: Callable[[Arrays], Arrays] = dict) -> "KernelRidgeHead":
        arrays = migrate(load_file(folder / WEIGHTS_FILE))

        def under(prefix: str) -> Arrays:
            return {
                k.removeprefix(prefix): v.astype(np.float32)
                for k, v in arrays.items()
                if k.startswith(prefix)
            }

        names = ["whole", *(name for name in ("no-picture", "no-text") if f"{name}.bias" in arrays)]
        fits = {
            name: Fit(**{kind: under(f"{name}.{kind}.") for kind in _BY_BLOCK}, bias=arrays[f"{name}.bias"])
            for name in names
        }
        terms = Terms.restore(json.loads((folder / TERMS_FILE).read_bytes()), arrays)
        prior = None
        if "prior.weight" in arrays:
            prior = Prior(DefinitionsHead.load(folder), arrays["prior.weight"].item(), arrays["prior.bias"])
        return cls(terms, under("scaling."), under("anchors."), fits, prior)


def fit_names(features: Features, fits: Collection[str]) -> NDArray[np.str_]:
    """Which fit serves each meme."""
    if "no-picture" not in fits:
        return np.full(len(features.memes), "whole")
    has_text = np.array([bool(meme.text) for meme in features.memes], dtype=bool)
    return np.select([~features.have("picture"), ~has_text], ["no-picture", "no-text"], "whole")
