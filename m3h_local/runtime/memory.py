"""How much memory a batch may take, how much a piece of work took, and giving it back."""

import ctypes
import gc
import math
import platform
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Event, Thread
from typing import TYPE_CHECKING

import psutil

if TYPE_CHECKING:
    import torch

# For a forward pass.
WORKING_BYTES = 2 * 10**9
SAMPLING_SECONDS = 0.02


@contextmanager
def without_garbage_collection() -> Iterator[None]:
    """While millions of objects are made and kept, it would walk them again and again."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def release_memory() -> None:
    if torch := sys.modules.get("torch"):  # Without it, no model has been loaded.
        gc.collect()
        torch.cuda.empty_cache()
        trim_heap()


def trim_heap() -> None:
    """glibc would keep the memory of freed weights, which can be over a gigabyte."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def batch_that_fits(device: "torch.device", bytes_each: int, items: int) -> int:
    """The size that takes the items in the fewest even batches, in the memory that is free now."""
    import torch

    if device.type == "cuda":
        unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        free = torch.cuda.mem_get_info(device)[0] + unused
    else:
        free = psutil.virtual_memory().available
    most = max(1, (free - WORKING_BYTES) // bytes_each)
    return math.ceil(items / math.ceil(items / most))


def is_out_of_memory(error: BaseException) -> bool:
    import torch

    # torch's CPU allocator and cuBLAS raise plain RuntimeErrors.
    signs = ("can't allocate memory", "out of memory", "ALLOC_FAILED")
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or any(s in str(error) for s in signs)


@contextmanager
def peak_memory(device: "torch.device") -> Iterator[Callable[["torch.device"], int]]:
    """The process's is sampled, since the system's own peak cannot be reset. torch counts a GPU's."""
    import torch

    process, done = psutil.Process(), Event()
    resident = process.memory_info().rss

    def sample() -> None:
        nonlocal resident
        while not done.wait(SAMPLING_SECONDS):
            resident = max(resident, process.memory_info().rss)

    if device.type == "cuda":
        torch.cuda.init()
        torch.cuda.reset_peak_memory_stats(device)
    sampler = Thread(target=sample, daemon=True)
    sampler.start()
    try:
        yield lambda used: torch.cuda.max_memory_reserved(used) if used.type == "cuda" else resident
    finally:
        done.set()
        sampler.join()
