import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from m3h_local import load_run, load_settings, predict, train
from m3h_local.classifier.batches import BatchPlan
from m3h_local.classifier.engines import complete_zero_config, read_zero_config
from m3h_local.devices import choose_hardware
from m3h_local.errors import M3HError
from tests.invented import anxiety_rows, draw_caption, write_rows

ROOT = Path(__file__).parents[1]
PROGRAMS = Path(sys.executable).parent


def launch(target, *arguments, overrides):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launcher = ["--num_accelerators", 2, "--master_addr", "127.0.0.1", "--master_port", port]
    flags = [f"--set={key}={value}" for key, value in overrides.items()]
    environment = {
        "DS_ACCELERATOR": "cpu",
        "OMP_NUM_THREADS": "1",
        "PATH": f"{PROGRAMS}:{os.environ['PATH']}",
    }
    finished = subprocess.run(
        list(map(str, [PROGRAMS / "deepspeed", *launcher, *target, *arguments, *flags])),
        cwd=ROOT,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stderr


def test_two_ranks_get_the_weights_of_one_process(config_file, tmp_path):
    # 33 rows leave a last batch of one, so a rank stands empty; accumulation and clipping both act.
    rows = anxiety_rows(14)
    training = write_rows(tmp_path / "training.jsonl", rows[:33])
    validation = write_rows(tmp_path / "validation.jsonl", rows[33:])
    overrides = {"classifier.dropout": 0, "training.device_batch_size": 2, "training.learning_rate": 0.003}
    data = ["--task", "anxiety", "--train", training, "--validation", validation, "--config", config_file]

    notices = launch(["scripts/train.py"], *data, "--out", tmp_path / "two", overrides=overrides)
    overrides["training.device_batch_size"] = 8
    settings = load_settings("cpu", config_file, overrides)
    one = train(training, validation=validation, task="anxiety", out=tmp_path / "one", settings=settings)
    two = load_run(tmp_path / "two")

    assert "DeepSpeed runs ZeRO stage 2 on 2 ranks" in notices
    assert (one.manifest.bart.engine, two.manifest.bart.engine) == ("torch", "deepspeed")
    assert one.manifest.bart.global_batch == two.manifest.bart.global_batch == 8
    losses = [[epoch.loss for epoch in run.manifest.bart.epochs] for run in (one, two)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)
    for name in ("adapter_model.safetensors", "head.safetensors"):
        weights = [load_file(run.bart_folder / name) for run in (one, two)]
        torch.testing.assert_close(*weights, atol=2e-5, rtol=0)
    files = [
        {p.relative_to(tmp_path / name) for p in (tmp_path / name).rglob("*")} for name in ("one", "two")
    ]
    assert files[0] == files[1]


def test_ranks_share_out_a_folder_of_images_and_train_in_bf16(config_file, settings, tmp_path):
    for number in range(8):
        draw_caption(tmp_path / "sorted" / ("NV", "ID")[number % 2] / f"{number}.png", f"meme {number}")
    data = ["--task", "anxiety", "--train", tmp_path / "sorted", "--config", config_file]
    launch(
        ["--module", "m3h_local", "train"], *data, "--out", tmp_path / "run", overrides={"precision": "bf16"}
    )

    run = load_run(tmp_path / "run")
    assert run.manifest.bart.precision == "bf16"
    rows = {row.id: row for row in predict(tmp_path / "sorted", run=run, settings=settings)}
    assert len(run.retriever.examples) == 6
    for example in run.retriever.examples:
        assert example.ocr_text == rows[example.id].ocr_text
        assert example.labels == (("Nervousness", "Impending Doom")[example.id.startswith("ID")],)


def test_fp16_training_recovers_from_overflow_by_lowering_the_loss_scale(config_file, table, tmp_path):
    config = read_zero_config(ROOT / "configs" / "ds_zero2.json")
    config["fp16"] |= {"initial_scale_power": 18, "hysteresis": 1}  # Beyond fp16's range.
    (tmp_path / "zero.json").write_text(json.dumps(config))
    data = ["--task", "anxiety", "--train", table, "--config", config_file, "--out", tmp_path / "run"]
    overrides = {"precision": "fp16", "training.epochs": 8}
    notices = launch(
        ["tests/train_with_fp16.py"], *data, "--deepspeed-config", tmp_path / "zero.json", overrides=overrides
    )
    fit = load_run(tmp_path / "run").manifest.bart
    assert fit.precision == "fp16"
    assert "on overflow, and lowered the loss scale" in notices
    assert fit.epochs[-1].loss < 0.5 * fit.epochs[0].loss


@pytest.fixture
def gpu(monkeypatch):
    def pretend(capability, architectures):
        monkeypatch.delenv("DS_ACCELERATOR", raising=False)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: architectures)
        return choose_hardware(load_settings())

    return pretend


@pytest.mark.parametrize(("capability", "precision"), [((7, 0), "fp16"), ((8, 0), "bf16")])
def test_a_v100_gets_fp16_with_loss_scaling_and_later_gpus_bf16(gpu, capability, precision):
    hardware = gpu(capability, ["sm_70", "sm_80", "sm_90a"])
    config = read_zero_config(ROOT / "configs" / "ds_zero2.json")
    config = complete_zero_config(config, hardware, BatchPlan(3, 5, 1), 1.0)
    assert [name for name in ("fp16", "bf16") if config[name]["enabled"]] == [precision]
    assert config["fp16"]["loss_scale"] == 0  # Dynamic.
    assert load_settings().preset == "gpu"


def test_a_torch_build_without_v100_kernels_is_named(gpu):
    with pytest.raises(M3HError, match=r"sm_70.*CUDA 12\.6"):
        gpu((7, 0), ["sm_75", "sm_120"])
