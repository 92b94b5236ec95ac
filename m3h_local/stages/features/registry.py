"""Every extractor, and the set of them that some settings ask for."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from m3h_local.data.prepared import KnownVectors
from m3h_local.errors import ModelAbsentError
from m3h_local.notices import log
from m3h_local.records import Meme
from m3h_local.runtime.devices import uses_int8
from m3h_local.runtime.models.store import StoredModel
from m3h_local.runtime.ranks import ALONE, Ranks
from m3h_local.settings import Settings
from m3h_local.stages.features import encoder_states, picture, sentence_embedding
from m3h_local.stages.features.blocks import Features
from m3h_local.stages.features.extractor import Extractor
from m3h_local.stages.features.picture_phrases import PhraseEncoder

EXTRACTORS: list[type[Extractor]] = [
    sentence_embedding.Embedder,
    encoder_states.Encoder,
    picture.PictureEncoder,
]
QUANTIZED = ("embedder.quantization", "encoder.quantization")


def quantization_in_use(settings: Settings) -> dict[str, Any]:
    """What a run records in place of `auto`, so that its features are made alike on every machine."""
    in_int8 = (settings.embedder.quantization == "int8", uses_int8(settings.encoder.quantization, settings))
    return {key: "int8" if own else "none" for key, own in zip(QUANTIZED, in_int8, strict=True)}


def recorded_settings(
    settings: Settings, models: Mapping[str, StoredModel], *, is_indexed: bool
) -> dict[str, Any]:
    """For a run's manifest: what was used, where that differs from what was set."""
    unused = {} if "picture" in models else {"picture.model": ""}
    return settings.portable() | unused | quantization_in_use(settings) | {"retrieval.index": is_indexed}


def optional_roles() -> list[str]:
    """The models that only the linear head reads. Setting one to nothing leaves its blocks out."""
    return [kind.role for kind in EXTRACTORS if kind.role not in ("", "embedder")]


class Extractors:
    """Finds the models for words when it is built, at the given revisions by role."""

    def __init__(self, settings: Settings, revisions: Mapping[str, str | None] | None = None) -> None:
        self.settings, self._revisions = settings, revisions or {}
        wanted = [kind for kind in EXTRACTORS if kind.is_wanted(settings)]
        self.each = [
            kind(settings, self._revisions.get(kind.role)) for kind in wanted if not kind.reads_pictures()
        ]
        self._for_pictures = [kind for kind in wanted if kind.reads_pictures()]

    @property
    def models(self) -> dict[str, StoredModel]:
        return {extractor.role: extractor.stored for extractor in self.each if extractor.role}

    @property
    def embedder(self) -> Extractor:
        return next(extractor for extractor in self.each if extractor.role == "embedder")

    @cached_property
    def phrase_encoder(self) -> PhraseEncoder:
        """Of the picture model, once there is one."""
        return PhraseEncoder(self.settings, self.models["picture"].revision)

    def prepare_for(self, memes: Sequence[Meme], ranks: Ranks = ALONE) -> None:
        """Finds the models for pictures, once some meme has one. The first rank decides for all."""
        while self._for_pictures and any(meme.image_hash for meme in memes):
            kind = self._for_pictures[0]
            if ranks.from_first(lambda: self._can_be_had(self._for_pictures[0])):
                self.each.append(kind(self.settings, self._revisions.get(kind.role)))
            del self._for_pictures[0]

    def extract(
        self, memes: Sequence[Meme], known: Sequence[KnownVectors] = (), ranks: Ranks = ALONE
    ) -> Features:
        features = Features(memes)
        for extractor in self.each:
            more = extractor.extract(features.memes, known, ranks)
            features = Features(more.memes, {**features.blocks, **more.blocks})
        return features

    def cache_pictures(self, memes: Sequence[Meme]) -> None:
        for extractor in self.each:
            if extractor.reads_pictures():
                extractor.cache_pictures(memes)

    def for_definitions(self, memes: Sequence[Meme], known: Sequence[KnownVectors]) -> Features:
        """Only the blocks that are compared with definitions, which spares the slow encoder."""
        wanted = [extractor for extractor in self.each if extractor.role in ("embedder", "picture")]
        return Features(memes, {b: v for own in wanted for b, v in own.extract(memes, known).blocks.items()})

    def unload(self) -> None:
        for extractor in self.each:
            extractor.unload()
        self.__dict__.pop("phrase_encoder", None)

    def _can_be_had(self, kind: type[Extractor]) -> bool:
        try:
            kind(self.settings, self._revisions.get(kind.role))
        except ModelAbsentError as error:
            if not kind.is_dispensable(self.settings):
                raise
            log.warning(f"The pictures are not looked at, and the memes' words alone are used. {error}")
            return False
        return True
