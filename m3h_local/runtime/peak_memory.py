"""The most memory that a piece of work takes."""

from threading import Event, Thread
from typing import Self

import psutil
import torch

SAMPLING_SECONDS = 0.02


class PeakMemory:
    """The process's is sampled, since the system's own peak cannot be reset. torch counts a GPU's."""

    def __init__(self, device: torch.device) -> None:
        self.device, self._resident = device, 0
        self._done, self._sampler = Event(), Thread(target=self._sample, daemon=True)

    def __enter__(self) -> Self:
        if self.device.type == "cuda":
            torch.cuda.init()
            torch.cuda.reset_peak_memory_stats(self.device)
        self._sampler.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._sampler.join()

    def on(self, device: torch.device) -> int:
        return torch.cuda.max_memory_reserved(device) if device.type == "cuda" else self._resident

    def _sample(self) -> None:
        process = psutil.Process()
        while True:
            self._resident = max(self._resident, process.memory_info().rss)
            if self._done.wait(SAMPLING_SECONDS):
                return
