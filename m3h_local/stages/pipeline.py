"""Gives memes the text and reasoning that they lack. A model is loaded only when some row needs it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from m3h_local.errors import M3HError, RowError
from m3h_local.notices import count, log
from m3h_local.ranks import ALONE, Ranks
from m3h_local.records import Meme, Sections
from m3h_local.settings import Settings
from m3h_local.stages.mapping import RowStage
from m3h_local.stages.ocr.engines import choose_reader, ocr_stage
from m3h_local.stages.reasoning.local import LocalReasoner
from m3h_local.stages.reasoning.sections import parse_sections
from m3h_local.stages.row_store import Result
from m3h_local.stages.vision_model import VisionModel

NOTHING_TO_READ = "no text or reasoning to classify"


class Pipeline:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.vision = VisionModel(settings)
        self.reasons = settings.reasoner.engine != "none"

    def complete(self, memes: Sequence[Meme], ranks: Ranks = ALONE) -> list[Meme]:
        """Return every meme, in order; one that cannot be classified carries the cause in `error`."""
        memes = [
            meme
            if meme.error or meme.ocr_text or any(meme.sections)
            else replace(meme, error=NOTHING_TO_READ)
            for meme in ranks.share(self.as_supplied(memes), self._run_models, _owner)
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
            if redo and not meme.image and not meme.image_error:
                meme = replace(meme, image_error="--redo needs this row's image")
            lacking = not meme.ocr_source or (self.reasons and not source)
            supplied.append(replace(meme, error=meme.image_error) if lacking and meme.image_error else meme)
        return supplied

    def reasoning_sources(self, memes: Sequence[Meme]) -> set[str]:
        """Where the memes' reasoning will come from, known before any is written."""
        return {
            LocalReasoner(self.vision).source
            if self._lacks_reasoning(meme)
            else meme.reasoning_source or "none"
            for meme in self.as_supplied(memes)
            if not meme.error and (meme.image or meme.ocr_text or any(meme.sections))
        }

    def _run_models(self, memes: list[Meme]) -> list[Meme]:
        cache = self.settings.cache
        # Found first, so that a missing reasoner fails before hours of OCR.
        reasoner = LocalReasoner(self.vision) if any(map(self._lacks_reasoning, memes)) else None
        try:
            if any(map(_lacks_text, memes)):
                reader = choose_reader(self.settings, self.vision)
                memes = _apply(
                    ocr_stage(reader), memes, _lacks_text, partial(_with_text, reader.source), cache
                )
            if reasoner:
                fill = partial(_with_reasoning, reasoner.source)
                memes = _apply(reasoner.stage(), memes, self._lacks_reasoning, fill, cache)
        finally:
            self.vision.unload()
        return memes

    def _lacks_reasoning(self, meme: Meme) -> bool:
        return self.reasons and bool(meme.image) and not meme.error and not any(meme.sections)


def _lacks_text(meme: Meme) -> bool:
    return bool(meme.image) and not meme.error and not meme.ocr_source


def _with_text(source: str, meme: Meme, result: Result) -> Meme:
    return replace(meme, ocr_text=str(result["ocr_text"]), ocr_source=source)


def _with_reasoning(source: str, meme: Meme, result: Result) -> Meme:
    sections = Sections(*(str(result[name]) for name in Sections._fields))
    return replace(meme, sections=sections, reasoning_source=source)


def _apply(
    stage: RowStage[Meme],
    memes: Sequence[Meme],
    needs: Callable[[Meme], bool],
    fill: Callable[[Meme, Result], Meme],
    cache: Path,
) -> list[Meme]:
    results = iter(stage.run(list(filter(needs, memes)), cache))

    def filled(meme: Meme) -> Meme:
        result = next(results)
        return replace(meme, error=str(result)) if isinstance(result, RowError) else fill(meme, result)

    return [filled(meme) if needs(meme) else meme for meme in memes]


def _owner(meme: Meme) -> int:
    """Copies of one picture go to one rank, which computes it once."""
    return int(meme.image_hash or "0", 16)
