"""Where models run, and in which precision."""

import gc
import math
import os
from dataclasses import dataclass

import psutil
import torch

from m3h_local.errors import M3HError
from m3h_local.gpu import support
from m3h_local.settings import Settings

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
# For a forward pass.
WORKING_BYTES = 2 * 10**9


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    precision: str

    @property
    def dtype(self) -> torch.dtype:
        return DTYPES[self.precision]

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, self.dtype, enabled=self.precision != "fp32")


def choose_hardware(settings: Settings) -> Hardware:
    device = _choose_device(settings)
    return Hardware(device, native_precision(device) if settings.precision == "auto" else settings.precision)


def release_memory() -> None:
    gc.collect()
    torch.cuda.empty_cache()


def batch_that_fits(device: torch.device, bytes_each: int, items: int) -> int:
    """The size that takes the items in the fewest even batches, in the memory that is free now."""
    if device.type == "cuda":
        unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        free = torch.cuda.mem_get_info(device)[0] + unused
    else:
        free = psutil.virtual_memory().available
    most = max(1, (free - WORKING_BYTES) // bytes_each)
    return math.ceil(items / math.ceil(items / most))


def is_out_of_memory(error: BaseException) -> bool:
    # torch's CPU allocator and cuBLAS raise plain RuntimeErrors.
    signs = ("can't allocate memory", "out of memory", "ALLOC_FAILED")
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or any(s in str(error) for s in signs)


def wants_gpu(settings: Settings) -> bool:
    if settings.device == "auto":
        return os.environ.get("DS_ACCELERATOR") != "cpu" and support.is_usable()
    return settings.device != "cpu"


def _choose_device(settings: Settings) -> torch.device:
    if not wants_gpu(settings):
        return torch.device("cpu")
    named = settings.device.partition(":")[2]
    device = torch.device("cuda", int(named or os.environ.get("LOCAL_RANK", "0")))
    if fault := support.unusable_gpu():
        raise M3HError("{}. {} Or use --set device=cpu.".format(*fault))
    if device.index >= torch.cuda.device_count():
        raise M3HError(f"torch sees no GPU {device}. Check the driver, or use --set device=cpu.")
    support.check_kernels(device)
    return device


def native_precision(device: torch.device) -> str:
    if device.type == "cuda":
        # A V100 only emulates bf16, slowly; it is native from compute capability 8.
        return "bf16" if torch.cuda.get_device_capability(device)[0] >= 8 else "fp16"
    features = torch.cpu.get_capabilities()
    return "bf16" if features.get("avx512_bf16") or features.get("amx_bf16") else "fp32"
