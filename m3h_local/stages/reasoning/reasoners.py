"""Chooses what writes a meme's reasoning."""

from typing import Protocol

from m3h_local.records import Meme
from m3h_local.settings import Settings
from m3h_local.stages.cache.function import CachedStage
from m3h_local.stages.reasoning.comet import CometReasoner
from m3h_local.stages.reasoning.local import LocalReasoner
from m3h_local.stages.reasoning.teacher import Teacher
from m3h_local.stages.vlm.model import VisionModel


class Reasoner(Protocol):
    source: str

    def stage(self) -> CachedStage[Meme]:
        """Its results hold the three sections, and `seconds` and `tokens` where those are known."""

    def unload(self) -> None: ...


def choose_reasoner(settings: Settings, vision: VisionModel) -> Reasoner:
    if settings.reasoner.engine == "openai":
        return Teacher(settings)
    if settings.reasoner.engine == "comet":
        return CometReasoner(settings)
    return LocalReasoner(vision)
