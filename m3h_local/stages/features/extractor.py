"""The cached stage behind each block. It encodes each distinct text or picture once."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from operator import attrgetter
from typing import Any, ClassVar, NamedTuple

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
from m3h_local.stages.cache.function import CachedFunction
from m3h_local.stages.cache.row_store import Result, as_floats
from m3h_local.stages.features.blocks import Block, Features
from m3h_local.stages.stage import Stage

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
        identity |= {"quantization": "int8"} if self.is_int8 else {}
        batch_size, content = self.settings.embedder.batch_size, attrgetter("key.content")
        return CachedFunction(
            self.name,
            self.version,
            identity,
            {"vector": "binary"},
            batch_size,
            content,
            self._compute,
            longest_first=True,
        )

    def inputs(self, meme: Meme) -> list[Input]:
        keys = (self._key(meme, block) for block in self.blocks)
        return [Input(key, meme) for key in keys if key.content and key not in meme.vectors]

    def fill(self, meme: Meme, item: Input, result: Result) -> Meme:
        return replace(meme, vectors={**meme.vectors, item.key: as_floats(result["vector"])})

    def fail(self, meme: Meme, error: RowError) -> Meme:
        return replace(meme, image_error=str(error)) if self.reads_pictures() else super().fail(meme, error)

    def extract(self, memes: Sequence[Meme], ranks: Ranks = ALONE) -> Features:
        """A meme on whose words the model failed carries the cause in `error`."""
        done = self.apply(memes, ranks)
        if self.reads_pictures() and (unread := {m.image_hash: m for m in done if self.inputs(m)}):
            causes = [f"{meme.reference} ({meme.image_error})" for meme in unread.values()]
            log.warning(f"The words alone are used for {some(causes)}.")
        found = {block: [m.vectors.get(self._key(m, block)) for m in done] for block in self.blocks}
        width = next((len(own) for each in found.values() for own in each if own is not None), 0)
        absent = np.zeros(width, np.float32)
        blocks = {
            block: np.array([absent if own is None else own for own in each], np.float32).reshape(
                len(done), width
            )
            for block, each in found.items()
        }
        return Features([replace(m, error=own.error) for m, own in zip(memes, done, strict=True)], blocks)

    def _key(self, meme: Meme, block: Block) -> VectorKey:
        contents = {"text": meme.text, "reasoning": meme.sections.text, "picture": meme.image_hash}
        # What prepared data brings along is in floats.
        return VectorKey(
            self.role, self.revision + " int8" * self.is_int8, plain_letters(contents[block.reads])
        )

    def _compute(self, inputs: Sequence[Input]) -> list[Result]:
        read = [whole_picture(own.meme) if self.reads_pictures() else own.key.content for own in inputs]
        with self.pool.turn(self.role):
            vectors = self.encode(read)
        if not np.isfinite(vectors).all():
            raise FloatingPointError("its output is not finite. Try --set precision=fp32")
        return [{"vector": vector.tobytes()} for vector in vectors.astype("<f4")]


def past_limit(text: str, tokenizer: Any, limit: int) -> str:
    tokens = tokenizer(plain_letters(text), add_special_tokens=False, verbose=False).input_ids
    return str(tokenizer.decode(tokens[limit - tokenizer.num_special_tokens_to_add() :])).strip()
