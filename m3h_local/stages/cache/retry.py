"""Computes batches so that a bad row fails alone, and a batch too large for memory shrinks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from m3h_local.errors import M3HError, RowError, first_line
from m3h_local.notices import log
from m3h_local.runtime.memory import is_out_of_memory, release_memory
from m3h_local.stages.cache.row_store import Result

Item = TypeVar("Item")
Outcome = Result | RowError
# So many in a row suggest that the model is at fault, not the memes.
MAX_CONSECUTIVE_FAULTS = 25


class ModelFault(RowError):
    """The model failed on a row that could be read."""


@dataclass
class Attempts(Generic[Item]):
    name: str
    compute: Callable[[Sequence[Item]], Sequence[Result]]
    batch_size: int
    _faults: int = 0
    _last_good: Item | None = None

    def outcomes(self, items: Sequence[Item]) -> list[Outcome]:
        found: list[Outcome] = []
        while len(found) < len(items):
            found += self._apart(items[len(found) : len(found) + self.batch_size])
        return found

    def note(self, item: Item, outcome: Outcome) -> None:
        """Take each row in order, cached ones too, and stop if the model no longer works at all."""
        if not isinstance(outcome, RowError):
            self._faults, self._last_good = 0, item
        self._faults += isinstance(outcome, ModelFault)
        if self._faults < MAX_CONSECUTIVE_FAULTS:
            return
        if self._last_good is None or isinstance(self._apart([self._last_good])[0], RowError):
            raise M3HError(
                f"Stopped after {self._faults} rows in a row; the last: {outcome}. "
                "Mend that and repeat the command; finished rows are cached."
            )
        self._faults = 0

    def _apart(self, items: Sequence[Item]) -> list[Outcome]:
        try:
            return list(self.compute(items))
        except M3HError:
            raise
        except Exception as error:
            if len(items) == 1:
                fault = ModelFault(f"{self.name} failed: {first_line(error)}")
                return [RowError(str(error)) if isinstance(error, RowError) else fault]
            lacked_memory = is_out_of_memory(error)
        # Outside the handler, whose traceback holds the failed batch's tensors.
        half = (len(items) + 1) // 2
        if lacked_memory:
            release_memory()
            self.batch_size = half
            log.warning(f"{self.name} ran out of memory; going on in batches of {half}.")
        return self.outcomes(items[:half]) + self.outcomes(items[half:])
