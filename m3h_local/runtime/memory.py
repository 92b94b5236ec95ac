"""How much a batch may take, and giving memory back."""

import gc
import math
import sys
from typing import TYPE_CHECKING

import psutil

if TYPE_CHECKING:
    import torch

# For a forward pass.
WORKING_BYTES = 2 * 10**9


def release_memory() -> None:
    if torch := sys.modules.get("torch"):  # Without it, no model has been loaded.
        gc.collect()
        torch.cuda.empty_cache()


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
