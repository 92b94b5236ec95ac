"""Divides training rows into global batches, and each batch among ranks and accumulation steps."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass

from m3h_local.settings import TrainingSettings

# Rows are sorted by length within this many batches: little padding, yet new company each epoch.
SORTING_WINDOW = 24


@dataclass(frozen=True)
class BatchPlan:
    ranks: int
    micro_batch: int
    accumulation: int

    @classmethod
    def nearest(cls, settings: TrainingSettings, ranks: int) -> "BatchPlan":
        """The global batch nearest to the one asked for that divides among the ranks."""
        each = max(1, round(settings.batch_size / ranks))
        micro = max(size for size in range(1, min(each, settings.device_batch_size) + 1) if each % size == 0)
        return cls(ranks, micro, each // micro)

    @property
    def global_batch(self) -> int:
        return self.ranks * self.micro_batch * self.accumulation

    def steps(self, rows: int) -> int:
        return math.ceil(rows / self.global_batch)

    def epoch(self, lengths: Sequence[int], shuffler: random.Random, *, by_length: bool) -> list[list[int]]:
        rows = shuffler.sample(range(len(lengths)), len(lengths))
        if by_length:
            windows = _chunks(rows, SORTING_WINDOW * self.global_batch)
            rows = [row for window in windows for row in sorted(window, key=lengths.__getitem__)]
        batches = _chunks(rows, self.global_batch)
        shuffler.shuffle(batches)
        return batches

    def micro_batches(self, batch: Sequence[int], rank: int) -> list[list[int]]:
        """One list for each accumulation step. In an epoch's short last batch some may be empty."""
        mine = list(batch[rank :: self.ranks])
        return [
            mine[step * self.micro_batch : (step + 1) * self.micro_batch] for step in range(self.accumulation)
        ]


def _chunks(rows: list[int], size: int) -> list[list[int]]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]
