"""Checks that this machine can run m3h, without downloading anything or loading a model."""

import importlib.util
import os
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Literal

import torch
from rich.filesize import decimal

from m3h_local.api.models import needed_models
from m3h_local.classifier.run import Run
from m3h_local.devices import check_torch_supports, native_precision, wants_gpu
from m3h_local.errors import M3HError, ModelUnavailableError
from m3h_local.models.store import locate
from m3h_local.notices import count
from m3h_local.settings import Settings, load_settings
from m3h_local.stages.ocr import paddle
from m3h_local.staging import check_writable, free_bytes

# Embeddings take about 15 kB a meme, and a training checkpoint up to 150 MB.
ENOUGH_DISK = 2_000_000_000
TOO_LITTLE_DISK = 100_000_000


@dataclass(frozen=True)
class Check:
    """A warning limits what can be done; a fault stops the settings that were checked."""

    subject: str
    status: Literal["ok", "warning", "fault"]
    finding: str
    fix: str = ""


def doctor(*, run: str | Path | Run | None = None, settings: Settings | None = None) -> list[Check]:
    """Check the devices, DeepSpeed, PaddleOCR, the models that the settings or the run need, and the disk."""
    settings = settings or load_settings()
    return [
        *_devices(settings),
        _deepspeed(settings),
        *_paddle(settings),
        *_models(settings, run),
        _disk(settings),
    ]


def _devices(settings: Settings) -> Iterator[Check]:
    cpu = native_precision(torch.device("cpu"))
    yield Check("CPU", "ok", f"{count(torch.get_num_threads(), 'thread')}; native precision {cpu}")
    build = f"torch {torch.__version__}, " + (
        f"CUDA {torch.version.cuda}" if torch.version.cuda else "no CUDA"
    )
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    for index in range(gpus):
        device = torch.device("cuda", index)
        found = torch.cuda.get_device_properties(device)
        finding = f"{found.name}, {decimal(found.total_memory)}; native precision {native_precision(device)}"
        try:
            check_torch_supports(device)
        except M3HError as error:
            status: Literal["warning", "fault"] = "fault" if wants_gpu(settings) else "warning"
            yield Check(f"GPU {index}", status, f"{finding}; {build}", str(error))
        else:
            yield Check(f"GPU {index}", "ok", f"{finding}; supported by {build}")
    if gpus:
        return
    if settings.device.startswith("cuda") or (shutil.which("nvidia-smi") and settings.device != "cpu"):
        yield Check(
            "GPU",
            "fault" if settings.device.startswith("cuda") else "warning",
            f"none is usable by {build}",
            "Check CUDA_VISIBLE_DEVICES, and install a torch whose CUDA version is at most the one that "
            "nvidia-smi shows: for a V100, torch 2.14 with CUDA 12.6. Or use --set device=cpu.",
        )
    else:
        yield Check("GPU", "ok", f"none, so models run on the CPU; {build}")


def _deepspeed(settings: Settings) -> Check:
    if not importlib.util.find_spec("deepspeed"):
        return Check(
            "DeepSpeed", "warning", "not installed", "For several GPUs, install the deepspeed extra."
        )
    version = metadata.version("deepspeed")
    if wants_gpu(settings):
        return Check("DeepSpeed", "ok", f"{version}; ZeRO-2 as configured compiles nothing on GPUs")
    tools = {
        "a C++ compiler": shutil.which(os.environ.get("CXX", "c++")),
        "ninja": shutil.which("ninja"),
        "Python's headers": Path(sysconfig.get_path("include"), "Python.h").exists(),
    }
    if lacking := [name for name, found in tools.items() if not found]:
        return Check(
            "DeepSpeed",
            "warning",
            f"{version}; CPU ranks compile an operator, and lack {' and '.join(lacking)}",
            "Install g++ and python3-dev, and activate the environment so that ninja is on PATH. "
            "`m3h train` needs none of them.",
        )
    return Check("DeepSpeed", "ok", f"{version}; a C++ compiler, ninja and Python's headers are at hand")


def _paddle(settings: Settings) -> Iterator[Check]:
    if settings.ocr.engine == "vlm":
        return
    if not paddle.is_installed():
        yield Check(
            "PaddleOCR",
            "warning" if settings.ocr.may_fall_back else "fault",
            "not installed",
            "Install the paddle extra, or let the vision-language model transcribe with --ocr vlm.",
        )
        return
    # In a process of its own, since a broken native library can crash the one that loads it.
    probe = subprocess.run([sys.executable, "-c", "import cv2, onnxruntime"], capture_output=True, text=True)
    if probe.returncode:
        cause = (probe.stderr.strip().splitlines() or ["it crashed"])[-1]
        fix = "Without libGL, install opencv-contrib-python-headless over OpenCV, as `make install` does."
        yield Check("PaddleOCR", "fault", f"OpenCV or ONNX Runtime does not load: {cause}", fix)
    else:
        yield Check("PaddleOCR", "ok", metadata.version("paddleocr"))


def _models(settings: Settings, run: str | Path | Run | None) -> Iterator[Check]:
    for need in needed_models(settings, run):
        try:
            stored = locate(need.name, need.setting, settings, need.revision, download=False)
        except (M3HError, OSError) as error:
            is_absent = isinstance(error, ModelUnavailableError)
            if is_absent and need.optional:
                fix = "Without it the vision-language model transcribes. Get it with `m3h models fetch`."
                yield Check(need.setting, "warning", f"{need.name} is not on this machine", fix)
            elif is_absent and error.__cause__:
                fix = "It is downloaded on first use. Offline, use `m3h models fetch` and --models DIR."
                yield Check(need.setting, "warning", f"{need.name} is not on this machine", fix)
            else:
                yield Check(need.setting, "fault", f"{need.name} cannot be used", str(error))
        else:
            yield Check(need.setting, "ok", f"{need.name} at {stored.revision}")


def _disk(settings: Settings) -> Check:
    free = free_bytes(settings.cache)
    finding = f"{decimal(free)} free for {settings.cache}"
    try:
        check_writable(settings.cache, "--cache")
    except M3HError as error:
        return Check("Disk", "fault", finding, str(error))
    if free < ENOUGH_DISK:
        fix = "Free some space, clear a stage with `m3h cache --clear`, or choose another --cache."
        return Check("Disk", "fault" if free < TOO_LITTLE_DISK else "warning", finding, fix)
    return Check("Disk", "ok", finding)
