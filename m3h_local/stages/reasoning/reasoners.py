"""The stage that writes a meme's reasoning, and the choice of what writes it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Protocol

from m3h_local.records import Cost, Meme, Sections
from m3h_local.runtime.ranks import Ranks
from m3h_local.stages.cache.row_store import Result
from m3h_local.stages.reasoning.comet import CometReasoner
from m3h_local.stages.reasoning.local import LocalReasoner
from m3h_local.stages.reasoning.teacher import Teacher
from m3h_local.stages.stage import Cached, Stage
from m3h_local.stages.vlm.model import VisionModel


class Reasoner(Protocol):
    source: str

    def function(self) -> Cached[Meme]:
        """Its results hold the three sections, and `seconds` and `tokens` where those are known."""


class Reasoning(Stage[Meme]):
    def __init__(self, vision: VisionModel) -> None:
        super().__init__(vision.settings, vision.pool)
        self._vision, self._engine = vision, vision.settings.reasoner.engine

    @cached_property
    def reasoner(self) -> Reasoner:
        if self._engine == "openai":
            return Teacher(self.settings)
        if self._engine == "comet":
            return CometReasoner(self.settings, self.pool)
        return LocalReasoner(self._vision)

    def inputs(self, meme: Meme) -> list[Meme]:
        # COMET reads the text, which OCR may be about to find.
        has_text = meme.ocr_text or (meme.image and not meme.ocr_source)
        has_input = self._engine != "none" and (has_text if self._engine == "comet" else meme.image)
        return [meme] if has_input and not meme.error and not any(meme.sections) else []

    def prepare(self, memes: Sequence[Meme], ranks: Ranks) -> None:
        self.function = self.reasoner.function()
        if memes and isinstance(self.reasoner, Teacher):
            # Ahead of OCR, so that a bad key stops the command at once.
            self.reasoner.consult(list(filter(self.inputs, memes)), ranks)

    def fill(self, meme: Meme, item: Meme, result: Result) -> Meme:
        sections = Sections(*(str(result[name]) for name in Sections._fields))
        seconds, tokens = result.get("seconds"), result.get("tokens")
        cost = Cost(float(seconds) if seconds else None, int(tokens) if tokens else None)
        source = self.reasoner.source if any(sections) else ""
        return replace(meme, sections=sections, reasoning_source=source, refused=False, cost=cost)
