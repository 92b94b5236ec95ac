"""The stages that some settings ask for. A model is loaded only when some row needs it."""

import math
from collections.abc import Collection, Sequence
from functools import partial
from itertools import filterfalse
from threading import RLock
from typing import Any

from m3h_local.data.posts import with_post_text
from m3h_local.errors import ModelAbsentError
from m3h_local.notices import log
from m3h_local.records import Meme, checked_for_words
from m3h_local.runtime.devices import wants_gpu
from m3h_local.runtime.models.store import StoredModel, find_model
from m3h_local.runtime.pool import ModelPool
from m3h_local.runtime.ranks import ALONE, Ranks
from m3h_local.settings import Settings
from m3h_local.stages.answers.stage import Answering
from m3h_local.stages.cache.chunks import in_chunks
from m3h_local.stages.features.blocks import Features
from m3h_local.stages.features.bridge import BridgedEmbedder
from m3h_local.stages.features.choice import why_multilingual
from m3h_local.stages.features.extractor import Extractor
from m3h_local.stages.features.registry import EXTRACTORS
from m3h_local.stages.loop import Loop, look_up
from m3h_local.stages.ocr.engines import Ocr
from m3h_local.stages.reasoning.reasoners import Reasoning
from m3h_local.stages.reposts import Thumbnails
from m3h_local.stages.stage import Stage
from m3h_local.stages.supplied import announce_gaps, as_supplied
from m3h_local.stages.vlm.model import VisionModel
from m3h_local.tasks import Task

# Enough to fill a batch of any model that reads pictures.
FEWEST_PICTURES = 16


class Pipeline:
    """Unless it is to keep the reasoner, it frees that and OCR after each reading, to make room."""

    def __init__(
        self, settings: Settings, pool: ModelPool | None = None, *, keep_reasoner: bool = False
    ) -> None:
        self.settings, self.pool, self._keep_reasoner = settings, pool or ModelPool(), keep_reasoner
        self._given, vision = settings, VisionModel(settings, self.pool)
        self.ocr, self.reasoning, self.answering = Ocr(vision), Reasoning(vision), Answering(vision)
        self.stages: list[Stage[Any]] = [self.ocr, self.reasoning]
        # Those whose models have been found, and those that wait for `find_models`.
        self.extractors: list[Extractor] = []
        self._waiting = [kind(settings, self.pool) for kind in EXTRACTORS if kind.is_wanted(settings)]
        self._lock = RLock()

    @property
    def models(self) -> dict[str, StoredModel]:
        """By role, those behind the features."""
        return {extractor.role: extractor.stored for extractor in self.extractors if extractor.role}

    def extractor(self, role: str) -> Extractor:
        return next(extractor for extractor in self.extractors if extractor.role == role)

    def find_models(self, memes: Sequence[Meme] = (), ranks: Ranks = ALONE) -> None:
        """Those for words, and those for pictures once some meme has one. The first rank decides for all."""
        has_pictures = any(meme.image_hash for meme in memes)
        with self._lock:
            for extractor in [own for own in self._waiting if has_pictures or not own.reads_pictures()]:
                if ranks.from_first(partial(_can_be_had, extractor)):
                    self.extractors.append(extractor)
                self._waiting.remove(extractor)

    def choose_embedder(self, memes: Sequence[Meme], task: Task, ranks: Ranks = ALONE) -> bool:
        """For memes that have been read. It says whether the embedder is now another than it was."""
        settings = self._given
        if cause := why_multilingual(memes, task, settings):
            name = settings.multilingual.model
            log.info(f"{cause}, so {name} reads all the text.")
            ranks.from_first(lambda: _find_multilingual(settings))
            settings = settings.updated({"embedder.model": name}, chosen=False)
        if settings.embedder == self.settings.embedder:
            return False
        self.find_models(ranks=ranks)
        self.pool.release("embedder")
        self.settings, place = settings, self.extractors.index(self.extractor("embedder"))
        self.extractors[place] = BridgedEmbedder(settings, self.pool)
        return True

    def go_without(self, role: str) -> None:
        self.extractors.remove(self.extractor(role))
        self.settings = self.settings.updated({f"{role}.model": ""}, chosen=False)
        self.pool.release(role)

    def as_supplied(self, memes: Sequence[Meme]) -> list[Meme]:
        memes = with_post_text(memes, self.settings.post_text)
        return as_supplied(memes, self.settings.reasoner.engine, self.settings.redo)

    def needs_model(self, meme: Meme) -> bool:
        return any(stage.inputs(meme) for stage in self.stages)

    def read(
        self,
        memes: Sequence[Meme],
        ranks: Ranks = ALONE,
        *,
        text_only: bool = False,
        redo: bool = True,
        quiet: bool = False,
    ) -> list[Meme]:
        """Every meme, in order, with its text and reasoning. One that failed carries the cause in `error`."""
        settings = self.settings
        engine = "none" if text_only else settings.reasoner.engine
        memes = as_supplied(with_post_text(memes, settings.post_text), engine, settings.redo if redo else ())
        if stages := self._needed(memes, text_only):
            with self._lock:
                memes = self._run(stages, memes, ranks)
        memes = [meme if meme.image_hash else checked_for_words(meme) for meme in memes]
        if not quiet:
            announce_gaps(memes, reasons=engine != "none")
        return memes

    def features(
        self, memes: Sequence[Meme], ranks: Ranks = ALONE, roles: Collection[str] | None = None
    ) -> Features:
        """Of memes that have been read, from all the models that were found or those in some `roles`."""
        features = Features(memes)
        for extractor in self.extractors:
            if roles is None or extractor.role in roles:
                more = extractor.extract(features.memes, ranks)
                features = Features(more.memes, {**features.blocks, **more.blocks})
        return features

    def answered(self, memes: Sequence[Meme], ranks: Ranks = ALONE) -> list[Meme]:
        """With the answers to their open questions. The reasoner stays loaded, since more may follow."""
        with self._lock:
            self.answering.prepare(memes, ranks)
            return Loop([self.answering], FEWEST_PICTURES, FEWEST_PICTURES).run(memes, ranks)

    def free_reasoner(self) -> None:
        if not self._keep_reasoner:
            self.pool.release("reasoner", "comet", "ocr")

    def finished(self, memes: Sequence[Meme], *, text_only: bool = False) -> list[bool]:
        """Whether each meme's slow work is cached: its reading if it needs any, else its features."""
        stages = self._needed(memes, text_only)
        for stage in stages:
            stage.prepare((), ALONE)
        finished = []
        for part in in_chunks(memes):
            read = iter(look_up(stages, list(filter(self.needs_model, part))))
            supplied = iter(look_up(self.extractors, list(filterfalse(self.needs_model, part))))
            finished += [isinstance(next(read if self.needs_model(m) else supplied), Meme) for m in part]
        return finished

    def _needed(self, memes: Sequence[Meme], text_only: bool) -> list[Stage[Any]]:
        asked = [stage for stage in self.stages if not (text_only and stage is self.reasoning)]
        return [stage for stage in asked if any(map(stage.inputs, memes))]

    def _run(self, stages: Sequence[Stage[Any]], memes: Sequence[Meme], ranks: Ranks) -> list[Meme]:
        for stage in stages:
            stage.prepare(memes, ranks)
        later: list[Stage[Any]] = [
            *(own for own in self.extractors if own.reads_pictures()),
            Thumbnails(self.settings),
        ]
        batch = self.settings.reasoner.batch_size
        reads_ahead = len(stages) > 1 and self.ocr.is_on_cpu and wants_gpu(self.settings)
        window = batch * math.ceil(FEWEST_PICTURES / batch)
        # Two copies of one model take turns in memory.
        for together in [[own] for own in stages] if self.ocr.has_own_copy else [stages]:
            try:
                memes = Loop(together, window, batch, later, reads_ahead).run(memes, ranks)
            finally:
                self.free_reasoner()
        return list(memes)


def _find_multilingual(settings: Settings) -> None:
    try:
        find_model("multilingual.model", settings)
    except ModelAbsentError as error:
        raise ModelAbsentError(
            f"{error} To go on with the English model, which will miss most of their labels, "
            "pass --set multilingual.model= with no value."
        ) from error


def _can_be_had(extractor: Extractor) -> bool:
    try:
        extractor.prepare((), ALONE)
    except ModelAbsentError as error:
        if not extractor.is_dispensable(extractor.settings):
            raise
        log.warning(f"The pictures are not looked at, and the memes' words alone are used. {error}")
        return False
    return True
