"""The GPUs as their driver sees them, and the build of torch that suits them.

`make` runs this file before anything is installed, so it uses the standard library alone.
"""

import os
import subprocess
from dataclasses import dataclass

CUDA_12_INDEX = "https://download.pytorch.org/whl/cu126"
# The oldest drivers of CUDA 12 and 13. PyPI's torch is built on 13, which also drops GPUs before 7.5.
CUDA_12_DRIVER, CUDA_13_DRIVER, CUDA_13_CAPABILITY = 525, 580, 7.5
# Blackwell, for which CUDA 12.6 has no kernels.
PAST_CUDA_12 = 10.0


@dataclass(frozen=True)
class Gpu:
    name: str
    driver: int
    # None from a driver too old to tell.
    capability: float | None

    @property
    def needs_cuda_12(self) -> bool:
        if self.capability is None or self.capability < CUDA_13_CAPABILITY:
            return True
        return self.driver < CUDA_13_DRIVER and self.capability < PAST_CUDA_12

    @property
    def fix(self) -> str:
        least = CUDA_12_DRIVER if self.needs_cuda_12 else CUDA_13_DRIVER
        reinstall = torch_fix(cuda_12=self.needs_cuda_12)
        return f"Update the driver to {least} or later. {reinstall}" if self.driver < least else reinstall


def torch_fix(*, cuda_12: bool) -> str:
    if cuda_12:
        return (
            "Install torch 2.14 for CUDA 12.6, first and in a new environment: in a checkout, "
            f"`make install TORCH_INDEX={CUDA_12_INDEX}` does so."
        )
    return (
        "Use PyPI's build of torch, in a new environment: in a checkout, `make install TORCH_INDEX=` does so."
    )


def gpus() -> list[Gpu]:
    capabilities = _ask("compute_cap")
    found = []
    for number, line in enumerate(_ask("name,driver_version")):
        name, _, driver = line.rpartition(",")
        if (major := driver.strip().partition(".")[0]).isdigit():
            capability = "".join(capabilities[number : number + 1])
            is_known = capability.replace(".", "", 1).isdigit()
            found.append(Gpu(name.strip(), int(major), float(capability) if is_known else None))
    return found


def are_hidden() -> bool:
    """Whether the user has switched the GPUs off."""
    return os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip() in ("", "-1", "NoDevFiles")


def torch_index() -> str:
    """Empty where PyPI's build will do."""
    return CUDA_12_INDEX if any(gpu.needs_cuda_12 for gpu in gpus()) else ""


def _ask(fields: str) -> list[str]:
    command = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader"]
    try:
        answer = subprocess.run(command, capture_output=True, text=True, timeout=30, check=True)
    except (OSError, subprocess.SubprocessError):
        return []
    return answer.stdout.strip().splitlines()


if __name__ == "__main__":
    print(torch_index())
