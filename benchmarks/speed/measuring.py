"""Times a contender in a process of its own, so that its memory and its warm caches are its own."""

import multiprocessing
import os
import re
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Generic, ParamSpec, TypeVar
from unittest.mock import patch

import torch

from m3h_local.cli import HUGE_PAGES

Output = TypeVar("Output")
Arguments = ParamSpec("Arguments")


@dataclass(frozen=True)
class Timing(Generic[Output]):
    # For one item, by repeat.
    seconds: list[float]
    items: int
    peak_bytes: int
    gpu_bytes: int
    output: Output

    @property
    def typical(self) -> float:
        return median(self.seconds)

    def describe(self, name: str, unit: str) -> str:
        spread = f"{min(self.seconds):.3g} to {max(self.seconds):.3g}"
        gpu = f", GPU {self.gpu_bytes / 1e9:.1f} GB" if self.gpu_bytes else ""
        passes, peak = f"{len(self.seconds)} passes over {self.items}", f"{self.peak_bytes / 1e9:.1f} GB"
        return f"{name}: {self.typical:.3g} s a {unit} ({spread}; {passes}), peak {peak}{gpu}"


def apart(work: Callable[Arguments, Output], *args: Arguments.args, **kwargs: Arguments.kwargs) -> Output:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(work, *args, **kwargs).result()


def as_command(
    work: Callable[Arguments, Output], *args: Arguments.args, **kwargs: Arguments.kwargs
) -> Output:
    """Apart, with the allocator that the `m3h` command chooses."""
    with patch.dict(os.environ, {HUGE_PAGES: "1"}):
        return apart(work, *args, **kwargs)


def timed(work: Callable[[], Output], items: int, repeats: int = 2) -> Timing[Output]:
    seconds = []
    for _ in range(repeats):
        start = _now()
        output = work()
        seconds.append((_now() - start) / items)
    gpu = sum(map(torch.cuda.max_memory_reserved, range(torch.cuda.device_count())))
    return Timing(seconds, items, peak_bytes(os.getpid()), gpu, output)


def peak_bytes(process: int) -> int:
    """Unlike getrusage's figure, this one does not inherit the parent's."""
    (kilobytes,) = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{process}/status").read_text())
    return 1024 * int(kilobytes)


def _now() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()
