"""The one shape of every stage: what it needs computed for a meme, and what it makes of the results."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Generic, Protocol, TypeVar

from m3h_local.errors import Miss, Refusal, RowError
from m3h_local.records import Meme
from m3h_local.runtime.pool import ModelPool
from m3h_local.runtime.ranks import ALONE, Ranks
from m3h_local.settings import Settings
from m3h_local.stages.cache.retry import Item, Outcome
from m3h_local.stages.cache.row_store import Result

Taken = TypeVar("Taken", contravariant=True)


class Cached(Protocol[Taken]):
    def run(self, items: Sequence[Taken], cache: Path) -> list[Outcome]: ...

    def look_up(self, items: Sequence[Taken], cache: Path) -> list[Outcome]: ...


class Stage(ABC, Generic[Item]):
    function: Cached[Item]

    def __init__(self, settings: Settings, pool: ModelPool | None = None) -> None:
        self.settings, self.pool = settings, pool or ModelPool()

    @abstractmethod
    def inputs(self, meme: Meme) -> Sequence[Item]:
        """What has to be computed for the meme. It is empty if the meme does not need this stage."""

    def prepare(self, memes: Sequence[Meme], ranks: Ranks) -> None:
        """Finds its model, before any long work. Every rank must call this."""
        assert self.function

    @abstractmethod
    def fill(self, meme: Meme, item: Item, result: Result) -> Meme: ...

    def fail(self, meme: Meme, error: RowError) -> Meme:
        return replace(
            meme, error=meme.error or str(error), refused=meme.refused or isinstance(error, Refusal)
        )

    def apply(self, memes: Sequence[Meme], ranks: Ranks = ALONE) -> list[Meme]:
        def run(items: Sequence[Item]) -> list[Outcome]:
            return ranks.share(items, lambda part: self.function.run(part, self.settings.cache))

        return [own for own in self._filled(memes, run) if isinstance(own, Meme)]

    def look_up(self, memes: Sequence[Meme]) -> list[Meme | Miss]:
        return self._filled(memes, lambda items: self.function.look_up(items, self.settings.cache))

    def _filled(
        self, memes: Sequence[Meme], outcomes_of: Callable[[Sequence[Item]], list[Outcome]]
    ) -> list[Meme | Miss]:
        filled: list[Meme | Miss] = list(memes)
        if not (wanted := [(row, item) for row, meme in enumerate(memes) for item in self.inputs(meme)]):
            return filled
        for (row, item), outcome in zip(wanted, outcomes_of([item for _, item in wanted]), strict=True):
            if isinstance(outcome, Miss):
                filled[row] = outcome
            elif isinstance(meme := filled[row], Meme):
                filled[row] = (
                    self.fail(meme, outcome)
                    if isinstance(outcome, RowError)
                    else self.fill(meme, item, outcome)
                )
        return filled
