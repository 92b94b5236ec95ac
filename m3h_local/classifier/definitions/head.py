"""The head as it is stored and applied. It asks whether any label matches a meme, and then which.

A match is a similarity in standard deviations above that of a meme on some other subject.
"""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file
from scipy.special import logsumexp

from m3h_local.records import Floats, Indicators, Meme
from m3h_local.stages.features.blocks import PICTURE, TEXT, TEXT_EMBEDDING, Features, unit
from m3h_local.tasks import Task

FILE = "definitions.safetensors"
# The logits for one standard deviation of a match.
SLOPE = 2.0
# Between the matches of an unrelated meme's text and of its picture, in which the text can be seen.
PART_CORRELATION = 0.3
# The match that a second label needs, beyond what the first explains.
SECOND_LABEL_CUTOFF = 2.5


@dataclass(frozen=True)
class DefinitionsHead:
    """Its arrays have a row for each defined label. The last column of a map is its intercept."""

    # From a unit vector to matches. The picture's map is empty if pictures are not compared.
    text_map: Floats
    picture_map: Floats
    # The picture's weight, where the text's is 1.
    picture_weights: Floats
    cutoffs: Floats
    # Between the labels' matches, over unrelated memes.
    correlations: Floats
    # Where each output goes among the run's labels. The one after the defined labels, if any, is `none`.
    columns: Floats
    multi_label: Floats
    # What a collection has added: to the log-odds of any label, and to the choice among them.
    relevance_shift: Floats
    label_shifts: Floats
    choice_map: Floats
    # The size of that collection. A run's manifest keeps it.
    adapted_to: int = 0

    @property
    def arrays(self) -> dict[str, Floats]:
        return {name: own for name, own in vars(self).items() if isinstance(own, np.ndarray)}

    def logits(self, features: Features) -> Floats:
        matches = self.matches(features)
        relevance, choice = self.relevance(matches)[:, None], self.choice(matches, features)
        behind = choice.max(axis=1, keepdims=True) - choice
        logits = relevance - behind
        if self.multi_label:
            logits = np.where(behind > 0, np.minimum(relevance, self._second(matches, choice)), relevance)
        return self._as_outputs(logits, relevance)

    def reads(self, features: Features) -> Indicators:
        return np.asarray(self._captions(features).any(axis=1) | self._pictures(features).any(axis=1))

    def view_of(self, meme: Meme) -> Meme:
        """Reasoning is read only where there is nothing else, and then in place of the text."""
        has_more = meme.text or (meme.image_hash and self.picture_map.size)
        return TEXT.of(meme if has_more else replace(meme, ocr_text=meme.sections.text))

    def for_outputs(self, outputs: Task) -> "DefinitionsHead":
        names = [*outputs.defined_labels, *filter(None, [outputs.catch_all])]
        return replace(self, columns=np.array(list(map(list(outputs.labels).index, names)), np.float32))

    def parts(self, features: Features) -> dict[str, Floats]:
        """What the text and the picture add to each match."""
        captions, pictures = self._captions(features), self._pictures(features)
        text = captions.any(axis=1, keepdims=True).astype(np.float32)
        # A picture that is alone counts in full.
        picture = pictures.any(axis=1, keepdims=True) * np.where(text, self.picture_weights, 1)
        deviation = np.sqrt(text**2 + picture**2 + 2 * PART_CORRELATION * text * picture).clip(1)
        return {
            "text": _mapped(captions, self.text_map) * text / deviation,
            "picture": _mapped(pictures, self.picture_map) * picture / deviation,
        }

    def matches(self, features: Features) -> Floats:
        return np.asarray(sum(self.parts(features).values()))

    def relevance(self, matches: Floats) -> Floats:
        """The log-odds that some label applies."""
        return np.asarray(logsumexp(SLOPE * (matches - self.cutoffs), axis=1) + self.relevance_shift)

    def choice(self, matches: Floats, features: Features) -> Floats:
        """Each label's logit, given that one applies."""
        adapted = self.label_shifts + _mapped(self._captions(features), self.choice_map)
        return np.asarray(SLOPE * (matches - self.cutoffs) + adapted)

    def by_part(self, features: Features) -> dict[str, Floats]:
        """How far the text and the picture each move each logit."""
        return {
            part: self._as_outputs(SLOPE * own, SLOPE * own.mean(axis=1, keepdims=True))
            for part, own in self.parts(features).items()
        }

    def save(self, folder: Path) -> None:
        arrays = {name: np.ascontiguousarray(own, np.float32) for name, own in self.arrays.items()}
        save_file(arrays, folder / FILE)

    @classmethod
    def load(cls, folder: Path) -> "DefinitionsHead":
        arrays = load_file(folder / FILE)
        return cls(**arrays, adapted_to=0)

    def _as_outputs(self, labels: Floats, relevance: Floats) -> Floats:
        """In the run's order. Labels that compete are measured from `none`, which stays at 0."""
        outputs = np.hstack([labels, -relevance * self.multi_label])[:, : len(self.columns)]
        return np.asarray(outputs[:, np.argsort(self.columns)], np.float32)

    def _second(self, matches: Floats, choice: Floats) -> Floats:
        """Labels that resemble each other match together, which is no evidence that both apply."""
        first = choice.argmax(axis=1)
        shared = self.correlations[first].clip(0, 0.95)
        own = (matches - shared * np.take_along_axis(matches, first[:, None], axis=1)) / np.sqrt(
            1 - shared**2
        )
        return np.asarray(SLOPE * np.minimum(own - SECOND_LABEL_CUTOFF, matches - self.cutoffs))

    def _captions(self, features: Features) -> Floats:
        return features.blocks[TEXT_EMBEDDING]

    def _pictures(self, features: Features) -> Floats:
        if PICTURE in features.blocks and self.picture_map.size:
            return unit(features.blocks[PICTURE])
        return np.zeros((len(features.memes), 0), np.float32)


def _mapped(vectors: Floats, linear_map: Floats) -> Floats:
    """Zeros for a meme that lacks the vector."""
    if not vectors.size:
        return np.zeros((len(vectors), len(linear_map)), np.float32)
    return np.asarray(
        (vectors @ linear_map[:, :-1].T + linear_map[:, -1]) * vectors.any(axis=1, keepdims=True)
    )
