"""Checks that this machine can run m3h."""

import importlib.util
import os
import platform
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import Literal

import torch
from rich.filesize import decimal

from m3h_local.api.models import needed_models
from m3h_local.classifier.run.store import Run, load_run
from m3h_local.errors import M3HError, ModelUnavailableError
from m3h_local.notices import count
from m3h_local.records import Check
from m3h_local.runtime.devices import choose_hardware, native_precision, wants_gpu
from m3h_local.runtime.gpu import support
from m3h_local.runtime.models.store import find_model, locate
from m3h_local.runtime.ranks import ALONE, join_launch
from m3h_local.runtime.storage.atomic import check_writable, free_bytes
from m3h_local.settings import Settings, load_settings
from m3h_local.stages.cache.row_store import RowStore
from m3h_local.stages.ocr import paddle
from m3h_local.stages.reasoning.adapter import Adapter

# Embeddings take about 15 kB a meme, and a training checkpoint up to 150 MB.
ENOUGH_DISK = 2_000_000_000
TOO_LITTLE_DISK = 100_000_000


def doctor(
    *,
    run: str | Path | Run | None = None,
    settings: Settings | None = None,
    try_stages: bool = False,
    deepspeed_config: str | Path | None = None,
) -> list[Check]:
    """Check the devices, DeepSpeed, PaddleOCR, the models that the settings or the run need, and the disk.

    With `try_stages`, two drawn memes then go through each stage, and BART trains for two steps. That
    alone downloads. With `deepspeed_config` too, every rank of a `deepspeed` launch calls this.
    """
    return list(checks(settings or load_settings(), run, try_stages, deepspeed_config))


def checks(
    settings: Settings, run: str | Path | Run | None, try_stages: bool, deepspeed_config: str | Path | None
) -> Iterator[Check]:
    """Each as soon as it is known. In a launch, a rank other than the first yields only what stops it."""
    run = None if run is None else load_run(run)
    machine = [*_devices(settings), _deepspeed(settings), *_paddle(settings)]
    disk = _disk(settings)
    if os.environ.get("RANK", "0") == "0":
        yield from (*machine, *_models(settings, run), disk)
    if not try_stages or any(own.status == "fault" for own in (*machine, disk) if own.subject != "PaddleOCR"):
        return
    from m3h_local.api import doctor_stages
    from m3h_local.classifier.bart.training.engines import read_zero_config

    ranks, zero_config = ALONE, None
    if deepspeed_config is not None:
        zero_config = read_zero_config(Path(deepspeed_config))
        ranks = join_launch(choose_hardware(settings).device, training=True)
    yield from doctor_stages.try_stages(settings, run, ranks, zero_config)


def _devices(settings: Settings) -> Iterator[Check]:
    cpu = native_precision(torch.device("cpu"))
    yield Check("CPU", "ok", f"{count(torch.get_num_threads(), 'thread')}; native precision {cpu}")
    if (library := platform.libc_ver())[0] == "glibc":
        asked = (
            f"GLIBC={library[1].split('.')[1]} and Python {platform.python_version()} on {platform.machine()}"
        )
        yield Check("System", "ok", f"glibc {library[1]}; build its wheelhouse with {asked}")
    build, unusable = support.build(), support.unusable_gpu()
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    for index in range(gpus):
        device = torch.device("cuda", index)
        found = torch.cuda.get_device_properties(device)
        finding = f"{found.name}, {decimal(found.total_memory)}; native precision {native_precision(device)}"
        try:
            support.check_kernels(device)
        except M3HError as error:
            status: Literal["warning", "fault"] = "fault" if wants_gpu(settings) else "warning"
            yield Check(f"GPU {index}", status, f"{finding}; {build}", str(error))
        else:
            yield Check(f"GPU {index}", "ok", f"{finding}; supported by {build}")
    if gpus:
        return
    if settings.device.startswith("cuda") or (unusable and settings.device != "cpu"):
        finding, fix = unusable or (f"none is seen by {build}", "Check nvidia-smi and CUDA_VISIBLE_DEVICES.")
        status = "fault" if settings.device.startswith("cuda") or settings.preset != "cpu" else "warning"
        yield Check("GPU", status, finding, f"{fix} Or use --set device=cpu.")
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


def _models(settings: Settings, run: Run | None) -> Iterator[Check]:
    for need in needed_models(settings, run):
        try:
            stored = locate(need.name, need.setting, settings, need.revision, download=False)
        except (M3HError, OSError) as error:
            is_absent = isinstance(error, ModelUnavailableError)
            if is_absent and need.fallback:
                fix = f"Without it {need.fallback}. Use `m3h models fetch --out DIR` and --models DIR."
                yield Check(need.setting, "warning", f"{need.name} is not on this machine", fix)
            elif is_absent and error.__cause__:
                fix = "It is downloaded on first use. Offline, use `m3h models fetch` and --models DIR."
                yield Check(need.setting, "warning", f"{need.name} is not on this machine", fix)
            else:
                yield Check(need.setting, "fault", f"{need.name} cannot be used", str(error))
        else:
            yield Check(need.setting, "ok", f"{need.name} at {stored.revision}")
    yield from _adapter(settings)


def _adapter(settings: Settings) -> Iterator[Check]:
    if not (name := settings.reasoner.adapter):
        return
    try:
        adapter = Adapter.open(name)
        base = find_model("reasoner.model", settings, download=False)
    except ModelUnavailableError:
        yield Check("reasoner.adapter", "ok", f"{name} is whole; its model is not here to compare")
    except M3HError as error:
        yield Check("reasoner.adapter", "fault", f"{name} cannot be used", str(error))
    else:
        mismatch = adapter.mismatch(base)
        yield Check("reasoner.adapter", "warning" if mismatch else "ok", f"{name} is whole", mismatch)


def _disk(settings: Settings) -> Check:
    free = free_bytes(settings.cache)
    finding = f"{decimal(free)} free for {settings.cache}"
    try:
        check_writable(settings.cache, "--cache")
        _check_locks(settings.cache)
    except M3HError as error:
        return Check("Disk", "fault", finding, str(error))
    if free < ENOUGH_DISK:
        fix = "Free some space, clear a stage with `m3h cache --clear`, or choose another --cache."
        return Check("Disk", "fault" if free < TOO_LITTLE_DISK else "warning", finding, fix)
    return Check("Disk", "ok", finding)


def _check_locks(cache: Path) -> None:
    cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="doctor-", dir=cache) as folder:
        try:
            RowStore(Path(folder, "rows.sqlite")).put({})
        except M3HError as error:
            raise M3HError(
                f"The cache needs file locks, which fail there ({error.__cause__}). "
                "Put --cache on a local disk."
            ) from error
