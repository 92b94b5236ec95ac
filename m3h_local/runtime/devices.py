"""Where models run, and in which precision. On a CPU, the precision is known without importing torch."""

import os
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from m3h_local.errors import M3HError
from m3h_local.runtime.gpu import support
from m3h_local.runtime.launchers import adopt_launch
from m3h_local.settings import Settings

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True)
class Hardware:
    device: "torch.device"
    precision: str

    @property
    def dtype(self) -> "torch.dtype":
        import torch

        return {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}[self.precision]

    def autocast(self) -> "torch.autocast":
        import torch

        return torch.autocast(self.device.type, self.dtype, enabled=self.precision != "fp32")


def choose_hardware(settings: Settings) -> Hardware:
    device = _choose_device(settings)
    return Hardware(device, native_precision(device) if settings.precision == "auto" else settings.precision)


def chosen_precision(settings: Settings) -> str:
    if wants_gpu(settings):
        return choose_hardware(settings).precision
    return _cpu_precision() if settings.precision == "auto" else settings.precision


def uses_int8(quantization: str, settings: Settings) -> bool:
    """`auto` asks for it on an x86 CPU that would otherwise compute in fp32, unless a precision is named."""
    if quantization != "auto":
        return quantization == "int8"
    if settings.precision != "auto" or wants_gpu(settings):
        return False
    return _cpu_precision() == "fp32" and "avx2" in cpu_flags()


def reasoner_precision(settings: Settings, *, may_round: bool = True) -> dict[str, str]:
    """What `auto` stands for here."""
    quantization = settings.reasoner.quantization
    if quantization == "auto":
        quantization = "int8" if may_round and uses_int8("auto", settings) else "none"
    return {"quantization": quantization, "precision": chosen_precision(settings)}


def as_when_transcribing(settings: Settings) -> Settings:
    """Stored results of `--ocr vlm` may name floats where `auto` now means eight bits."""
    was_in_floats = (settings.ocr.engine, settings.reasoner.quantization) == ("vlm", "auto")
    return settings.updated({"reasoner.quantization": "none"} if was_in_floats else {}, chosen=False)


@cache
def cpu_flags() -> frozenset[str]:
    with suppress(OSError):
        return frozenset(Path("/proc/cpuinfo").read_text().split())
    return frozenset()


def wants_gpu(settings: Settings) -> bool:
    if settings.device == "auto":
        return os.environ.get("DS_ACCELERATOR") != "cpu" and support.is_usable()
    return settings.device != "cpu"


def _choose_device(settings: Settings) -> "torch.device":
    import torch

    adopt_launch()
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


def native_precision(device: "torch.device") -> str:
    import torch

    if device.type == "cuda":
        # A V100 only emulates bf16, slowly; it is native from compute capability 8.
        return "bf16" if torch.cuda.get_device_capability(device)[0] >= 8 else "fp16"
    return _cpu_precision()


def _cpu_precision() -> str:
    return "bf16" if {"avx512_bf16", "amx_bf16"} & cpu_flags() else "fp32"
