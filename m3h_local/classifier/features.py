"""What the heads know of a meme before any training."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from m3h_local.data.prepared import KnownVectors
from m3h_local.devices import choose_hardware
from m3h_local.models.store import StoredModel
from m3h_local.ranks import ALONE, Ranks
from m3h_local.records import Floats, Meme, Sections
from m3h_local.settings import Settings
from m3h_local.stages.embedding import Embedder
from m3h_local.stages.encoder_states import Encoder
from m3h_local.stages.text_vectors import TextVectors


class Parts(NamedTuple):
    text: bool
    reasoning: bool

    def of(self, meme: Meme) -> Meme:
        meme = meme if self.text else replace(meme, ocr_text="")
        return meme if self.reasoning else replace(meme, sections=Sections(), reasoning_source="")


BOTH = Parts(text=True, reasoning=True)


@dataclass(frozen=True)
class Features:
    """Both arrays have the shape (memes, parts, width)."""

    memes: Sequence[Meme]
    vectors: Floats
    # Of width 0 without an encoder.
    states: Floats
    searches_by: Parts = BOTH

    @property
    def queries(self) -> Floats:
        return self.vectors * np.array(self.searches_by, dtype=np.float32)[:, None]

    def take(self, rows: Sequence[int]) -> "Features":
        rows = list(rows)
        return replace(
            self,
            memes=[self.memes[row] for row in rows],
            vectors=self.vectors[rows],
            states=self.states[rows],
        )

    def without_reasoning(self) -> "Features":
        kept = np.array([[1], [0]], dtype=np.float32)
        memes = list(map(Parts(text=True, reasoning=False).of, self.memes))
        return replace(self, memes=memes, vectors=self.vectors * kept, states=self.states * kept)

    def __add__(self, other: "Features") -> "Features":
        return replace(
            self,
            memes=[*self.memes, *other.memes],
            vectors=np.concatenate([self.vectors, other.vectors]),
            states=np.concatenate([self.states, other.states]),
        )


class FeatureExtractor:
    """Finds its models when it is built, at the given revisions by role."""

    def __init__(self, settings: Settings, revisions: dict[str, str | None] | None = None) -> None:
        choose_hardware(settings)  # A GPU that cannot be used is named before any download.
        revisions = revisions or {}
        self.stages: dict[str, TextVectors] = {"embedder": Embedder(settings, revisions.get("embedder"))}
        if settings.uses_encoder:
            self.stages["encoder"] = Encoder(settings, revisions.get("encoder"))

    @property
    def models(self) -> dict[str, StoredModel]:
        return {role: stage.stored for role, stage in self.stages.items()}

    def extract(
        self, memes: Sequence[Meme], known: Sequence[KnownVectors] = (), ranks: Ranks = ALONE
    ) -> Features:
        """A meme on which a model failed carries the cause in `error`."""
        memes, vectors = self.stages["embedder"].embed(memes, known, ranks)
        states = np.zeros((len(memes), 2, 0), dtype=np.float32)
        if "encoder" in self.stages:
            memes, states = self.stages["encoder"].embed(memes, (), ranks)
        return Features(memes, vectors, states)

    def finished(self, memes: Sequence[Meme], known: Sequence[KnownVectors]) -> list[bool]:
        done = [
            stage.finished(memes, known if role == "embedder" else ()) for role, stage in self.stages.items()
        ]
        return list(map(all, zip(*done, strict=True)))

    def unload(self) -> None:
        for stage in self.stages.values():
            stage.unload()
