"""The cached stage behind each block. It encodes each distinct text or picture once."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from m3h_local.data.images.decode import whole_picture
from m3h_local.data.lettering import plain_letters
from m3h_local.data.prepared import KnownVectors
from m3h_local.errors import RowError
from m3h_local.notices import log, some
from m3h_local.records import Floats, Meme
from m3h_local.runtime.devices import Hardware, choose_hardware, chosen_precision
from m3h_local.runtime.models.store import StoredModel, find_model
from m3h_local.runtime.ranks import ALONE, Ranks
from m3h_local.settings import Settings
from m3h_local.stages.cache.function import UNFINISHED, RowStage, Stage
from m3h_local.stages.cache.row_store import Result, as_floats
from m3h_local.stages.features.blocks import Block, Features

# A text of so few bytes fits any model, so none is loaded to count its tokens.
SURELY_READ_BYTES = 128


class Extractor(ABC):
    """Its blocks read either pictures or words. It finds its model when built, and loads it as `_model`."""

    blocks: ClassVar[tuple[Block, ...]]
    stage: ClassVar[str]
    # The section of the settings that names its model, if it has one.
    role: ClassVar[str] = ""

    def __init__(self, settings: Settings, revision: str | None = None) -> None:
        self.settings, self.precision, self._revision = settings, chosen_precision(settings), revision
        self.revision = self.stored.revision if self.role else ""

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

    @property
    def is_int8(self) -> bool:
        return False

    @property
    def options(self) -> Mapping[str, object]:
        """The settings that change its vectors, and so are part of their keys in the cache."""
        return {}

    def unread_endings(self, texts: Sequence[str]) -> dict[str, str]:
        """By text, the end of it that lies past the model's limit, if any does."""
        long = [text for text in texts if len(text.encode()) > SURELY_READ_BYTES]
        stage = Stage(
            self.stage, 1, {"revision": self.revision, "finds": "ending"}, {"ending": "string"}, 256
        )
        counting = RowStage(stage, plain_letters, lambda batch: [{"ending": self._ending(t)} for t in batch])
        found = zip(long, counting.run(long, self.settings.cache), strict=True)
        return {
            text: str(own["ending"]) for text, own in found if not isinstance(own, RowError) and own["ending"]
        }

    def _ending(self, text: str) -> str:
        return ""

    @cached_property
    def hardware(self) -> Hardware:
        return choose_hardware(self.settings)

    @cached_property
    def stored(self) -> StoredModel:
        return find_model(f"{self.role}.model", self.settings, self._revision)

    def unload(self) -> None:
        self.__dict__.pop("_model", None)

    def extract(
        self, memes: Sequence[Meme], known: Sequence[KnownVectors] = (), ranks: Ranks = ALONE
    ) -> Features:
        """A meme on whose words the model failed carries the cause in `error`."""
        contents = {block: [_content(meme, block) for meme in memes] for block in self.blocks}
        owners = {
            own: meme for each in contents.values() for own, meme in zip(each, memes, strict=True) if own
        }
        usable = () if self.is_int8 else known
        supplied = [
            own.by_content for own in usable if (self.role, self.revision) == (own.role, own.revision)
        ]
        vectors = {text: source[text] for source in supplied for text in owners if text in source}
        # Batches of like length spend little on padding.
        wanted, failures = sorted(owners.keys() - vectors.keys(), key=lambda own: (-len(own), own)), {}
        outcomes = ranks.share(wanted, lambda part: self._stage(owners).run(part, self.settings.cache))
        for content, outcome in zip(wanted, outcomes, strict=True):
            if isinstance(outcome, RowError):
                failures[content] = str(outcome)
            else:
                vectors[content] = as_floats(outcome["vector"])
        if self.reads_pictures() and (unread := [key for key in failures if failures[key] != UNFINISHED]):
            causes = [f"{owners[key].reference} ({failures.pop(key)})" for key in unread]
            log.warning(f"The words alone are used for {some(causes)}.")
        absent = np.zeros(len(next(iter(vectors.values()), ())), dtype=np.float32)
        blocks = {
            block: np.array([vectors.get(own, absent) for own in each]).reshape(len(memes), len(absent))
            for block, each in contents.items()
        }
        errors = (
            next(filter(None, map(failures.get, own)), "") for own in zip(*contents.values(), strict=True)
        )
        return Features([replace(m, error=m.error or e) for m, e in zip(memes, errors, strict=True)], blocks)

    def cache_pictures(self, memes: Sequence[Meme]) -> None:
        """Any failure is left for `extract` to report."""
        owners = {meme.image_hash: meme for meme in memes}
        self._stage(owners).run(list(owners), self.settings.cache)

    def _stage(self, owners: Mapping[str, Meme]) -> RowStage[str]:
        def compute(contents: Sequence[str]) -> list[Result]:
            inputs = [whole_picture(owners[own]) for own in contents] if self.reads_pictures() else contents
            vectors = self.encode(inputs)
            if not np.isfinite(vectors).all():
                raise FloatingPointError("its output is not finite. Try --set precision=fp32")
            return [{"vector": vector.tobytes()} for vector in vectors.astype("<f4")]

        identity = {"revision": self.revision, "precision": self.precision, **self.options}
        identity |= {"quantization": "int8"} if self.is_int8 else {}
        stage = Stage(self.stage, 1, identity, {"vector": "binary"}, self.settings.embedder.batch_size)
        return RowStage(stage, str, compute)


def past_limit(text: str, tokenizer: Any, limit: int) -> str:
    tokens = tokenizer(plain_letters(text), add_special_tokens=False, verbose=False).input_ids
    return str(tokenizer.decode(tokens[limit - tokenizer.num_special_tokens_to_add() :])).strip()


def _content(meme: Meme, block: Block) -> str:
    contents = {"text": meme.ocr_text, "reasoning": meme.sections.text, "picture": meme.image_hash}
    return plain_letters(contents[block.reads])
