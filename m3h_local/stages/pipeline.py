"""Gives memes the text and reasoning that they lack. A model is loaded only when some row needs it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from m3h_local.errors import M3HError, RowError
from m3h_local.notices import count, log
from m3h_local.records import Meme, Sections
from m3h_local.settings import Settings
from m3h_local.stages.ocr.engines import TextReader, choose_reader, ocr_stage
from m3h_local.stages.reasoning.local import LocalReasoner
from m3h_local.stages.reasoning.sections import parse_sections
from m3h_local.stages.vision_model import VisionModel

NOTHING_TO_READ = "no text or reasoning to classify"


class Pipeline:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.vision = VisionModel(settings)
        self.reasons = settings.reasoner.engine != "none"

    def complete(self, memes: Sequence[Meme]) -> list[Meme]:
        """Return every meme, in order; one that cannot be classified carries the cause in `error`."""
        try:
            memes = self._add_reasoning(self._add_text(self.as_supplied(memes)))
        finally:
            self.vision.unload()
        memes = [
            meme
            if meme.error or meme.ocr_text or any(meme.sections)
            else replace(meme, error=NOTHING_TO_READ)
            for meme in memes
        ]
        if self.reasons and (bare := sum(not meme.error and not any(meme.sections) for meme in memes)):
            log.warning(
                f"No reasoning and no image for {count(bare, 'row')}: the text alone is used. "
                "Pass --images DIR to add reasoning, or --reasoner none to skip this notice."
            )
        return memes

    def as_supplied(self, memes: Sequence[Meme]) -> list[Meme]:
        """The memes before any model runs: reasoning parsed, and whatever is to be redone removed."""
        redo = self.settings.redo
        if redo and not any(meme.image for meme in memes):
            raise M3HError("--redo needs the pictures, and none was found. Pass --images DIR.")
        supplied = []
        for meme in memes:
            sections = parse_sections(meme.unparsed_reasoning) if meme.unparsed_reasoning else meme.sections
            if not self.reasons or "reasoning" in redo:
                sections = Sections()
            source = meme.reasoning_source if any(sections) else ""
            meme = replace(meme, sections=sections, reasoning_source=source, unparsed_reasoning="")
            if "ocr" in redo:
                meme = replace(meme, ocr_text="", ocr_source="")
            if meme.image and not meme.image_error:
                meme = replace(meme, error="")  # A row that failed when it was prepared is tried again.
            elif redo and not meme.image_error:
                meme = replace(meme, image_error="--redo needs this row's image")
            lacking = not meme.ocr_source or (self.reasons and not source)
            supplied.append(replace(meme, error=meme.image_error) if lacking and meme.image_error else meme)
        return supplied

    @cached_property
    def _reader(self) -> TextReader:
        return choose_reader(self.settings, self.vision)

    def _add_text(self, memes: list[Meme]) -> list[Meme]:
        wanted = [i for i, meme in enumerate(memes) if meme.image and not meme.error and not meme.ocr_source]
        if wanted:
            results = ocr_stage(self._reader).run([memes[i] for i in wanted], self.settings.cache)
            for i, result in zip(wanted, results, strict=True):
                if isinstance(result, RowError):
                    memes[i] = replace(memes[i], error=str(result))
                else:
                    memes[i] = replace(
                        memes[i], ocr_text=str(result["ocr_text"]), ocr_source=self._reader.source
                    )
        return memes

    def _add_reasoning(self, memes: list[Meme]) -> list[Meme]:
        wanted = [
            i for i, meme in enumerate(memes) if meme.image and not meme.error and not any(meme.sections)
        ]
        if wanted and self.reasons:
            reasoner = LocalReasoner(self.vision)
            results = reasoner.stage().run([memes[i] for i in wanted], self.settings.cache)
            for i, result in zip(wanted, results, strict=True):
                if isinstance(result, RowError):
                    memes[i] = replace(memes[i], error=str(result))
                else:
                    sections = Sections(*(str(result[name]) for name in Sections._fields))
                    memes[i] = replace(memes[i], sections=sections, reasoning_source=reasoner.source)
        return memes
