"""One meme can be seen in several ways: by another OCR engine, with other reasoning, or with none."""

import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from m3h_local.classifier.features import Features
from m3h_local.records import Meme

Item = TypeVar("Item")


@dataclass(frozen=True)
class Views:
    features: Features
    # The meme that each shows, by its row among the training rows followed by the validation rows.
    origins: list[int]

    def take(self, rows: Sequence[int]) -> "Views":
        return Views(self.features.take(rows), [self.origins[row] for row in rows])

    def __add__(self, other: "Views") -> "Views":
        return Views(self.features + other.features, self.origins + other.origins)

    def split(self, boundary: int) -> tuple[list[Meme], list[Meme]]:
        """The views of training rows, and those of validation rows."""
        pairs = list(zip(self.features.memes, self.origins, strict=True))
        return [m for m, origin in pairs if origin < boundary], [
            m for m, origin in pairs if origin >= boundary
        ]

    def with_reasoning(self) -> "Views":
        return self.take([row for row, meme in enumerate(self.features.memes) if any(meme.sections)])

    def text_alone(self) -> "Views":
        """Each distinct text of each meme, once."""
        texts = {key: row for row, key in enumerate(self.texts) if key[1]}
        distinct = self.take(list(texts.values()))
        return Views(distinct.features.without_reasoning(), distinct.origins)

    @property
    def texts(self) -> list[tuple[int, str]]:
        return [(origin, m.ocr_text) for origin, m in zip(self.origins, self.features.memes, strict=True)]

    def by_origin(self, items: Sequence[Item]) -> dict[int, list[Item]]:
        grouped = defaultdict(list)
        for origin, item in zip(self.origins, items, strict=True):
            grouped[origin].append(item)
        return grouped


def draw_epochs(
    usual: Sequence[Sequence[Item]], bare: Sequence[Sequence[Item]], dropout: float, epochs: int, seed: int
) -> list[list[Item]]:
    """For each epoch, one view of each meme: a bare one with the chance `dropout`, else a usual one."""
    draws = random.Random(seed)
    return [
        [
            draws.choice(without if without and draws.random() < dropout else own)
            for own, without in zip(usual, bare, strict=True)
        ]
        for _ in range(epochs)
    ]
