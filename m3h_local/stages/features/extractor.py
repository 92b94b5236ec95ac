"""The cached stage behind each block. It encodes each distinct text or picture once."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from operator import attrgetter
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeVar

import numpy as np

from m3h_local.data.images.decode import whole_picture
from m3h_local.data.lettering import plain_letters
from m3h_local.errors import RowError
from m3h_local.notices import log, some
from m3h_local.records import Floats, Meme, VectorKey
from m3h_local.runtime.devices import Hardware, choose_hardware, chosen_precision
from m3h_local.runtime.models.store import StoredModel
from m3h_local.runtime.ranks import ALONE, Ranks
from m3h_local.settings import Settings
from m3h_local.stages.cache.function import CachedFunction, Earlier
from m3h_local.stages.cache.row_store import Result, as_bytes
from m3h_local.stages.features import rounding, shipped
from m3h_local.stages.features.blocks import Block, Features
from m3h_local.stages.stage import Stage

if TYPE_CHECKING:
    from torch import nn

Model = TypeVar("Model", bound="nn.Module")
# A text of so few bytes fits any model, so none is loaded to count its tokens.
SURELY_READ_BYTES = 128


class Input(NamedTuple):
    key: VectorKey
    meme: Meme


class Extractor(Stage[Input]):
    """Its blocks read either pictures or words."""

    blocks: ClassVar[tuple[Block, ...]]
    # Of its results in the cache.
    name: ClassVar[str]
    version: ClassVar[int] = 1
    # The section of the settings that names its model, if it has one.
    role: ClassVar[str] = ""
    # Whether its vectors in eight bits are so unlike those in floats that neither may serve for the other.
    keeps_int8_apart: ClassVar[bool] = True

    @classmethod
    def is_wanted(cls, settings: Settings) -> bool:
        return settings.classifier.head != "bart" and settings.flat().get(f"{cls.role}.model") != ""

    @classmethod
    def reads_pictures(cls) -> bool:
        return cls.blocks[0].reads == "picture"

    @classmethod
    def is_dispensable(cls, settings: Settings) -> bool:
        """Words alone give a label, so work goes on without a model for pictures that nobody named."""
        return cls.reads_pictures() and f"{cls.role}.model" not in settings.chosen

    @abstractmethod
    def encode(self, inputs: Sequence[Any]) -> Floats:
        """A vector for each text, or for each Pillow image."""

    @cached_property
    def is_int8(self) -> bool:
        return False

    @property
    def is_rounded(self) -> bool:
        return self.settings.round_vectors

    @property
    def options(self) -> Mapping[str, object]:
        """The settings that change its vectors, and so are part of their keys in the cache."""
        return {}

    def unread_endings(self, texts: Sequence[str]) -> dict[str, str]:
        """By text, the end of it that lies past the model's limit, if any does."""
        long = [text for text in texts if len(text.encode()) > SURELY_READ_BYTES]
        identity = {"revision": self.revision, "finds": "ending"}
        counting = CachedFunction(
            self.name, 1, identity, {"ending": "string"}, 256, plain_letters, self._endings
        )
        found = zip(long, counting.run(long, self.settings.cache), strict=True)
        return {
            text: str(own["ending"]) for text, own in found if not isinstance(own, RowError) and own["ending"]
        }

    def _endings(self, texts: Sequence[str]) -> list[Result]:
        with self.pool.turn(self.role):
            return [{"ending": self._ending(text)} for text in texts]

    def _ending(self, text: str) -> str:
        return ""

    @cached_property
    def hardware(self) -> Hardware:
        return choose_hardware(self.settings)

    @cached_property
    def stored(self) -> StoredModel:
        return self.pool.find(self.role, self.settings)

    @cached_property
    def revision(self) -> str:
        return self.stored.revision if self.role else ""

    @cached_property
    def function(self) -> CachedFunction[Input]:  # type: ignore[override]
        identity = {"revision": self.revision, "precision": chosen_precision(self.settings), **self.options}
        quantization = {"quantization": "int8"} if self.is_int8 else {}
        batch_size, content = self.settings.embedder.batch_size, attrgetter("key.content")
        unrounded = identity | (quantization if self.keeps_int8_apart else {})
        in_floats = Earlier(self.version, unrounded, converted=lambda row: self._result(_floats(row)))
        return CachedFunction(
            self.name,
            self.version,
            identity | quantization | ({"stored": "rounded"} if self.is_rounded else {}),
            {"vector": "binary"},
            batch_size,
            content,
            self._compute,
            earlier=[in_floats] * self.is_rounded,
            longest_first=True,
        )

    def inputs(self, meme: Meme) -> list[Input]:
        keys = (self._key(meme, block) for block in self.blocks)
        return [
            Input(key, meme)
            for key in keys
            if key.content and not (key in meme.vectors or self._shipped(key))
        ]

    def fill(self, meme: Meme, item: Input, result: Result) -> Meme:
        vector = rounding.from_bytes(as_bytes(result["vector"])) if self.is_rounded else _floats(result)
        return replace(meme, vectors={**meme.vectors, item.key: vector})

    def fail(self, meme: Meme, error: RowError) -> Meme:
        return replace(meme, image_error=str(error)) if self.reads_pictures() else super().fail(meme, error)

    def extract(self, memes: Sequence[Meme], ranks: Ranks = ALONE) -> Features:
        """A meme on whose words the model failed carries the cause in `error`."""
        done = self.apply(memes, ranks)
        if self.reads_pictures() and (unread := {m.image_hash: m for m in done if self.inputs(m)}):
            causes = [f"{meme.reference} ({meme.image_error})" for meme in unread.values()]
            log.warning(f"The words alone are used for {some(causes)}.")
        found = {
            block: [self._vector(*pair, block) for pair in zip(memes, done, strict=True)]
            for block in self.blocks
        }
        width = next((len(own) for each in found.values() for own in each if own is not None), 0)
        absent = np.zeros(width, np.float32)
        blocks = {
            block: np.array([absent if own is None else own for own in each], np.float32).reshape(
                len(done), width
            )
            for block, each in found.items()
        }
        return Features([replace(m, error=own.error) for m, own in zip(memes, done, strict=True)], blocks)

    def _vector(self, given: Meme, done: Meme, block: Block) -> Floats | None:
        """One that the meme brought along is rounded as any other, so that its source makes no difference."""
        if stored := self._shipped(key := self._key(done, block)):
            return rounding.from_bytes(stored)
        if key in given.vectors and self.is_rounded:
            return rounding.from_bytes(rounding.to_bytes(given.vectors[key]))
        return done.vectors.get(key)

    def _shipped(self, key: VectorKey) -> bytes | None:
        return (
            shipped.vectors().get(shipped.name_of(self.name, self.version, key)) if self.is_rounded else None
        )

    def _key(self, meme: Meme, block: Block) -> VectorKey:
        contents = {"text": meme.text, "reasoning": meme.sections.text, "picture": meme.image_hash}
        # What prepared data brings along is in floats.
        revision = self.revision + " int8" * (self.keeps_int8_apart and self.is_int8)
        return VectorKey(self.role, revision, plain_letters(contents[block.reads]))

    def _compute(self, inputs: Sequence[Input]) -> list[Result]:
        read = [whole_picture(own.meme) if self.reads_pictures() else own.key.content for own in inputs]
        with self.pool.turn(self.role):
            vectors = self.encode(read)
        if not np.isfinite(vectors).all():
            raise FloatingPointError("its output is not finite. Try --set precision=fp32")
        return list(map(self._result, vectors.astype("<f4")))

    def _result(self, vector: Floats) -> Result:
        return {"vector": rounding.to_bytes(vector) if self.is_rounded else vector.tobytes()}

    def readied(self, model: Model) -> Model:
        """Only its linear layers leave fp32, as under autocast, which would convert them at every call."""
        import torch

        from m3h_local.runtime.inference import speed_up

        for module in model.modules():
            if isinstance(module, torch.nn.Linear) and not self.is_int8:
                module.to(self.hardware.dtype)
        speed_up(model.to(self.hardware.device), int8=self.is_int8)
        return model


def _floats(result: Result) -> Floats:
    return np.frombuffer(as_bytes(result["vector"]), "<f4")


def past_limit(text: str, tokenizer: Any, limit: int) -> str:
    tokens = tokenizer(plain_letters(text), add_special_tokens=False, verbose=False).input_ids
    return str(tokenizer.decode(tokens[limit - tokenizer.num_special_tokens_to_add() :])).strip()
