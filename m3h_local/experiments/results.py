"""What an experiment found, and whether a stored result is that of the same request."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import stdev
from typing import Any

import numpy as np
import pandas

from m3h_local.analysis import metrics
from m3h_local.records import Indicators


@dataclass(frozen=True)
class Difference:
    """In macro-F1, with a paired interval."""

    against: str
    macro_f1: float
    interval: metrics.Interval


@dataclass(frozen=True)
class AblationRow:
    """Scores are fractions, and means over seeds. A row that was not run has the reason and no scores."""

    name: str
    not_run: str | None = None
    macro_f1: float | None = None
    weighted_f1: float | None = None
    micro_f1: float | None = None
    # The 95% bootstrap interval of macro_f1, over the groups of the scored rows.
    interval: metrics.Interval | None = None
    macro_f1_by_seed: list[float] = field(default_factory=list)
    difference: Difference | None = None
    paper_macro_f1: float | None = None
    paper_weighted_f1: float | None = None
    # Name to revision.
    models: dict[str, str] = field(default_factory=dict)

    @property
    def seed_deviation(self) -> float | None:
        return stdev(self.macro_f1_by_seed) if len(self.macro_f1_by_seed) > 1 else None


@dataclass(frozen=True)
class Ablation:
    grid: str
    task: str
    protocol: str
    n: int
    seeds: list[int]
    rows: list[AblationRow]
    left_out: dict[str, int]
    settings: dict[str, object]
    # A digest of the data and the settings, by which the same command knows its own output.
    request: str
    format: str = "m3h-ablation"
    format_version: int = 1

    def to_pandas(self) -> pandas.DataFrame:
        return pandas.json_normalize(list(map(asdict, self.rows)), max_level=1)


@dataclass(frozen=True)
class Measurement:
    # A row for each seed, and a column for each of the three averages.
    by_seed: metrics.Numbers
    # The mean macro-F1 over seeds, on each bootstrap sample.
    draws: metrics.Numbers

    @classmethod
    def of(cls, truth: Indicators, by_seed: Sequence[Indicators], groups: Sequence[str]) -> "Measurement":
        scores = [list(vars(metrics.f1_scores(truth, predicted)).values()) for predicted in by_seed]
        draws = [metrics.resampled_f1(truth, predicted, groups)[:, 0] for predicted in by_seed]
        return cls(np.array(scores), np.mean(draws, axis=0))

    def minus(self, other: "Measurement", name: str) -> Difference:
        gain = float((self.by_seed - other.by_seed)[:, 0].mean())
        return Difference(name, gain, metrics.interval(self.draws - other.draws))


def would_lose(files: Sequence[Path], requests: Callable[[Any], Sequence[str]]) -> bool:
    """Whether the files hold anything but the result of one of `requests`. The first file is its JSON."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        stored = json.loads(files[0].read_bytes())
        return stored["request"] not in requests(stored)
    return any(file.exists() for file in files)
