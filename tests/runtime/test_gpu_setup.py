"""A GPU that torch cannot use is named, and `make` installs a torch that can."""

import os
import shutil
import subprocess
import sys
import tomllib
import warnings

import pytest
import torch

from m3h_local import M3HError, doctor, load_settings
from m3h_local.runtime.devices import choose_hardware
from m3h_local.runtime.gpu.driver import CUDA_12_INDEX
from tests.support.processes import ROOT

V100 = ("Tesla V100-SXM2-32GB", "535.104.05", "7.0")


def write_program(path, lines):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{lines}\n")
    path.chmod(0o755)
    return path


@pytest.fixture
def driver(monkeypatch, tmp_path):
    """nvidia-smi shows this GPU, and torch none. With no name, there is no nvidia-smi that works."""

    def show(name=None, version=None, capability=None):
        told = f"echo {capability}" if capability else "exit 2"
        answers = f'case "$1" in *compute_cap) {told};; *) echo "{name}, {version}";; esac'
        write_program(tmp_path / "bin" / "nvidia-smi", answers if name else "exit 9")

    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    for name in ("CUDA_VISIBLE_DEVICES", "DS_ACCELERATOR", "TORCH_INDEX", "MAKEFLAGS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    return show


@pytest.mark.parametrize("preset", [[], ["--preset", "gpu"]])
def test_a_v100_with_an_old_driver_is_named_once_before_any_work(m3h, driver, table, tmp_path, preset):
    driver(*V100)
    result = m3h(
        "prepare", table, "--task", "anxiety", "--out", tmp_path / "out", "--set=device=auto", *preset
    )
    first = result.err.splitlines()[0]
    assert "cannot use the Tesla V100-SXM2-32GB with driver 535" in first
    assert f"make install TORCH_INDEX={CUDA_12_INDEX}" in first
    assert result.err.count("This machine has a GPU") == 1


def test_without_nvidia_smi_torchs_own_warning_is_passed_on(driver, monkeypatch, caplog):
    def complain():
        warnings.warn(
            "CUDA initialization: The NVIDIA driver on your system is too old. Please", stacklevel=1
        )
        return False

    driver()
    monkeypatch.setattr(torch.cuda, "is_available", complain)
    with warnings.catch_warnings(action="ignore"):
        assert load_settings().preset == "cpu"
    assert "driver on your system is too old" in caplog.text


@pytest.mark.parametrize("reason", ["no GPU", "hidden", "device=cpu"])
def test_nothing_is_said_where_no_gpu_is_wanted(driver, monkeypatch, caplog, reason):
    driver(*() if reason == "no GPU" else V100)
    if reason == "hidden":
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    choose_hardware(load_settings(overrides={"device": "cpu"} if reason == "device=cpu" else {}))
    assert caplog.text == ""


def test_asking_for_that_gpu_is_an_error_with_the_fix(driver, configure):
    driver("Tesla V100", "470.82.01")
    with pytest.raises(M3HError, match=r"Update the driver to 525 or later.*CUDA 12\.6"):
        choose_hardware(load_settings(overrides={"device": "cuda"}))
    for preset, status in (("cpu", "warning"), ("gpu", "fault")):
        (check,) = (
            own for own in doctor(settings=configure({"device": "auto"}, preset)) if own.subject == "GPU"
        )
        assert (check.status, CUDA_12_INDEX in check.fix) == (status, True)


def test_a_gpu_newer_than_the_build_is_named_too(gpu):
    gpu((12, 0), ["sm_70", "sm_90"])
    with pytest.raises(M3HError, match=r"sm_120.*PyPI's build"):
        choose_hardware(load_settings())
    gpu((12, 0), ["sm_70", "sm_90", "compute_90"])
    assert choose_hardware(load_settings()).precision == "bf16"


def planned(folder, *variables):
    """The commands that `make install` would run."""
    for name in ("Makefile", "pyproject.toml", "m3h_local/__init__.py", "m3h_local/runtime/gpu/driver.py"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(ROOT / name, folder / name)
    command = ["make", "--dry-run", "install", f"PYTHON={sys.executable} -S", *variables]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize(
    ("shown", "needs_cuda_12"),
    [
        ((), False),
        (V100, True),
        (("Tesla V100", "580.65.06", "7.0"), True),
        (("Tesla V100", "470.82.01"), True),
        (("A100", "550.54.15", "8.0"), True),
        (("A100", "580.65.06", "8.0"), False),
        (("B200", "570.86.10", "10.0"), False),
    ],
)
def test_make_installs_the_torch_that_suits_the_gpu_first(driver, tmp_path, shown, needs_cuda_12):
    driver(*shown)
    plan = planned(tmp_path)
    assert ("--index-url" in plan) == needs_cuda_12
    if needs_cuda_12:
        assert (
            plan.index("venv --clear")
            < plan.index(f"--index-url '{CUDA_12_INDEX}'")
            < plan.index("--editable")
        )
        pins = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
        for name, _, version in (pin.partition(">=") for pin in pins if pin.startswith("torch")):
            assert f"'{name}=={version.partition(',')[0]}.*'" in plan


def test_only_another_index_given_by_name_rebuilds_an_environment(driver, tmp_path):
    driver(*V100)
    (tmp_path / ".venv").mkdir()
    (tmp_path / ".venv" / "torch-index").write_text("file:///wheels\n")
    (tmp_path / ".venv" / "installed").touch()
    assert "pip" not in planned(tmp_path) + planned(tmp_path, "TORCH_INDEX=file:///wheels")
    other, default = planned(tmp_path, "TORCH_INDEX=file:///other"), planned(tmp_path, "TORCH_INDEX=")
    assert "--clear" in other and "--index-url 'file:///other'" in other
    assert "--clear" in default and "--index-url" not in default
