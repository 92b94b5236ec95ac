"""Whether torch can use this machine's GPUs, and why not."""

import os
import shutil
import sys
import warnings
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from m3h_local.errors import M3HError, first_line
from m3h_local.notices import log
from m3h_local.runtime.gpu import driver

if TYPE_CHECKING:
    import torch

# Of NVIDIA's driver, WSL's and AMD's.
DEVICE_FILES = ("/dev/nvidiactl", "/dev/dxg", "/dev/kfd")


def is_usable() -> bool:
    """The first call that finds a GPU which torch cannot use says so."""
    has_driver = shutil.which("nvidia-smi") or any(Path(file).exists() for file in DEVICE_FILES)
    if not has_driver and "torch" not in sys.modules:  # Work that is all cached need not wait for its import.
        return False
    import torch

    if fault := unusable_gpu():
        _announce(*fault)
    return torch.cuda.is_available()


@cache
def _announce(finding: str, fix: str) -> None:
    log.warning(
        f"This machine has a GPU, but {finding}, so models run on the CPU. {fix} "
        "Pass --set device=cpu to skip this notice."
    )


@cache
def unusable_gpu() -> tuple[str, str] | None:
    """The finding and its fix. Remembered, since torch gives its own warning only once."""
    import torch

    with warnings.catch_warnings(record=True) as complaints:
        warnings.simplefilter("always")
        if torch.cuda.is_available() or driver.are_hidden():
            return None
    if gpus := driver.gpus():
        gpu = min(gpus, key=lambda gpu: not gpu.needs_cuda_12)
        finding, fix = f"{build()} cannot use the {gpu.name} with driver {gpu.driver}", gpu.fix
    elif complaints:
        said = first_line(Warning(complaints[0].message)).partition(". Please")[0]
        finding = f"{build()} cannot use the GPU ({said})"
        fix = "Check the driver with nvidia-smi. For a V100 or a driver before 580: " + driver.torch_fix(
            cuda_12=True
        )
    else:
        return None
    if "CUDA_VISIBLE_DEVICES" in os.environ:
        fix += " Check CUDA_VISIBLE_DEVICES too."
    return finding, fix


def build() -> str:
    import torch

    return f"torch {torch.__version__} " + (
        f"for CUDA {torch.version.cuda}" if torch.version.cuda else "without CUDA"
    )


def check_kernels(device: "torch.device") -> None:
    """Compiled kernels serve later GPUs of their own generation, and PTX serves any later one."""
    import torch

    major, minor = torch.cuda.get_device_capability(device)
    built = [arch.partition("_") for arch in torch.cuda.get_arch_list()]
    versions = [(kind, int(number.rstrip("af"))) for kind, _, number in built if kind in ("sm", "compute")]
    own = 10 * major + minor
    if versions and not any(v <= own and (kind == "compute" or v // 10 == major) for kind, v in versions):
        is_old = own < min(version for _, version in versions)
        raise M3HError(
            f"This torch build has no kernels for your GPU (sm_{own}). {driver.torch_fix(cuda_12=is_old)}"
        )
