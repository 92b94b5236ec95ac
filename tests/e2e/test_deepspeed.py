import json
import re
import shutil
from dataclasses import asdict

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from m3h_local import load_run, load_settings, predict, train
from m3h_local.classifier.bart.backbone import Backbone
from m3h_local.classifier.bart.fine_tuning import FineTuning
from m3h_local.classifier.bart.training.batching import BatchPlan
from m3h_local.classifier.bart.training.engines import TorchEngine, complete_zero_config, read_zero_config
from m3h_local.classifier.bart.training.trainer import LabelledPrompts
from m3h_local.data.task_files import load_task
from m3h_local.errors import M3HError
from m3h_local.runtime.devices import Hardware, choose_hardware
from m3h_local.runtime.models.store import find_model
from m3h_local.runtime.ranks import ALONE
from m3h_local.settings import OcrSettings
from tests.support.codebook import TASK
from tests.support.colours import coloured
from tests.support.invented import anxiety_rows, draw_caption, read_rows, write_rows
from tests.support.overrides import FP32, PADDLE_BY_NAME, VLM_READS
from tests.support.processes import ROOT, launch
from tests.support.tiny_models import write_config

TROUBLED = ["--module", "tests.support.troubled_rank"]


@pytest.mark.slow
@pytest.mark.overrides(FP32)
def test_two_ranks_get_the_weights_of_one_process_even_after_a_kill(config_file, tmp_path):
    # 33 rows leave a last batch of one, so a rank stands empty; accumulation and clipping both act.
    rows = anxiety_rows(14)
    training = write_rows(tmp_path / "training.jsonl", rows[:33])
    validation = write_rows(tmp_path / "validation.jsonl", rows[33:])
    overrides = {"classifier.dropout": 0, "training.device_batch_size": 2, "training.learning_rate": 0.003}
    data = ["--task", "anxiety", "--train", training, "--validation", validation, "--config", config_file]

    data += ["--out", tmp_path / "two", "--set", "training.checkpoint_steps=3"]
    # Two calls make a step, so this is in the eighth of ten.
    dying = {"DIE_AT": "m3h_local.classifier.bart.training.engines.ZeroEngine.learn 16"}
    launch(TROUBLED, "train", *data, overrides=overrides, environment=dying, succeeds=False)
    assert not (tmp_path / "two").exists()
    notices = launch(["scripts/train.py"], *data, overrides=overrides)
    overrides["training.device_batch_size"] = 8
    settings = load_settings("cpu", config_file, overrides)
    one = train(training, validation=validation, task="anxiety", out=tmp_path / "one", settings=settings)
    two = load_run(tmp_path / "two")

    assert "DeepSpeed runs ZeRO stage 2 on 2 ranks" in notices
    assert "Resuming after step 6." in notices
    assert (one.manifest.bart.engine, two.manifest.bart.engine) == ("torch", "deepspeed")
    assert one.manifest.bart.global_batch == two.manifest.bart.global_batch == 8
    losses = [[epoch.loss for epoch in run.manifest.bart.epochs] for run in (one, two)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)
    for name in ("adapter_model.safetensors", "head.safetensors"):
        weights = [load_file(run.bart_folder / name) for run in (one, two)]
        gaps = torch.cat([(weights[0][key] - weights[1][key]).abs().flatten() for key in weights[0]])
        # A step moves a weight by up to 3e-3. Adam magnifies rounding where a gradient is nearly zero.
        assert gaps.mean() < 2e-6
        assert gaps.max() < 5e-4
    files = [
        {p.relative_to(tmp_path / name) for p in (tmp_path / name).rglob("*")} for name in ("one", "two")
    ]
    assert files[0] == files[1]


@pytest.mark.slow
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
    assert len(run.examples) == 6
    for example in run.examples:
        assert example.ocr_text == rows[example.id].ocr_text
        assert example.labels == (("Nervousness", "Impending Doom")[example.id.startswith("ID")],)


@pytest.mark.slow
@pytest.mark.overrides(FP32 | VLM_READS)
def test_a_rank_takes_over_a_slow_ranks_memes_and_rows_keep_their_order(config_file, settings, run, tmp_path):
    for number in range(9):
        draw_caption(tmp_path / "memes" / f"{number:02}.png", f"meme {number % 7}")
    (tmp_path / "memes" / "05.png").write_bytes(b"")
    (tmp_path / "tallies").mkdir()
    # Each of six pictures is transcribed, then reasoned about. So few make rounds of one.
    stalling = {"TALLIES": str(tmp_path / "tallies"), "STALL_UNTIL": "10"}
    command = ["predict", tmp_path / "memes", "--run", run, "--config", config_file]
    notices = launch(
        TROUBLED,
        *command,
        "--out",
        tmp_path / "p.jsonl",
        overrides={"reasoner.batch_size": 1},
        environment=stalling,
        succeeds=False,
    )
    assert [(tmp_path / "tallies" / rank).stat().st_size for rank in "01"] == [10, 2]
    assert notices.count("05.png: the file is empty") == 1
    alone = settings.updated({"cache": tmp_path / "other", "reasoner.batch_size": 1})
    expected = predict(tmp_path / "memes", run=run, settings=alone)
    assert read_rows(tmp_path / "p.jsonl") == list(map(asdict, expected))


@pytest.mark.slow
def test_ranks_share_the_questions_and_give_the_result_of_one_process(taught, tmp_path):
    table = write_rows(tmp_path / "memes.jsonl", coloured(tmp_path / "memes", 18))
    labels = "".join(f'{label} = "{definition}"\n' for label, definition in TASK.labels.items())
    (task := tmp_path / "task.toml").write_text(f'name = "{TASK.name}"\n[labels]\n{labels}')
    own = taught | FP32 | {"reasoner.engine": "none", "answers.ask": "auto"}
    flags = ["--task", task, "--config", write_config(tmp_path / "c.toml", own), "--cache", tmp_path / "two"]
    (tmp_path / "tallies").mkdir()
    tallying = {"TALLIES": str(tmp_path / "tallies"), "STALL_UNTIL": "0"}
    launch(TROUBLED, "predict", table, *flags, "--out", tmp_path / "p.jsonl", environment=tallying)
    launch(["--module", "m3h_local", "train"], "--train", table, *flags, "--out", tmp_path / "run")

    alone = load_settings("cpu", overrides=own | {"cache": tmp_path / "one"})
    expected = predict(table, task=task, settings=alone)
    assert read_rows(tmp_path / "p.jsonl") == list(map(asdict, expected))
    passes = [(tmp_path / "tallies" / f"asked-{rank}").stat().st_size for rank in "01"]
    assert sum(passes) == sum(bool(row.answers) for row in expected)
    term = train(table, task=task, out=tmp_path / "alone", settings=alone).manifest.answers
    assert load_run(tmp_path / "run").manifest.answers.weight == pytest.approx(term.weight, abs=1e-3) != 0


@pytest.mark.slow
def test_no_gathering_thread_outlives_python_to_abort_a_finished_rank(config_file, table, tmp_path):
    training = ["train", "--task", "anxiety", "--train", table, "--config", config_file]

    notices = launch(["--module", "tests.support.leaving_rank"], *training, "--out", tmp_path / "run")

    assert notices.count("The group of the last gather ended.") == 2


@pytest.mark.slow
def test_fp16_training_recovers_from_overflow_by_lowering_the_loss_scale(config_file, table, tmp_path):
    config = read_zero_config(ROOT / "configs" / "ds_zero2.json")
    config["fp16"] |= {"initial_scale_power": 18, "hysteresis": 1}  # Beyond fp16's range.
    (tmp_path / "zero.json").write_text(json.dumps(config))
    data = ["--task", "anxiety", "--train", table, "--config", config_file, "--out", tmp_path / "run"]
    overrides = {"precision": "fp16", "training.epochs": 8}
    notices = launch(
        ["tests/support/train_with_fp16.py"],
        *data,
        "--deepspeed-config",
        tmp_path / "zero.json",
        overrides=overrides,
    )
    fit = load_run(tmp_path / "run").manifest.bart
    assert fit.precision == "fp16"
    assert "on overflow, and lowered the loss scale" in notices
    assert fit.epochs[-1].loss < 0.5 * fit.epochs[0].loss


@pytest.mark.slow
def test_a_loss_scale_at_its_minimum_is_a_message(config_file, table, tmp_path):
    config = read_zero_config(ROOT / "configs" / "ds_zero2.json")
    config["fp16"] |= {"initial_scale_power": 30, "min_loss_scale": 2**29, "hysteresis": 1}
    (tmp_path / "zero.json").write_text(json.dumps(config))
    data = ["--task", "anxiety", "--train", table, "--config", config_file, "--out", tmp_path / "run"]
    data += ["--deepspeed-config", tmp_path / "zero.json", "--set=precision=fp16"]
    notices = launch(["tests/support/train_with_fp16.py"], *data, succeeds=False)
    assert "Error: The gradients overflow in fp16" in notices and "Traceback" not in notices


def test_one_process_stops_too_when_no_loss_scale_is_small_enough():
    layer = torch.nn.Linear(1, 1)
    engine = TorchEngine(
        layer, torch.optim.AdamW(layer.parameters()), Hardware(torch.device("cpu"), "fp16"), 1, 1
    )
    with pytest.raises(FloatingPointError, match="smallest loss scale"):
        for _ in range(13):
            engine.learn(layer.weight.sum() * torch.inf)


@pytest.mark.slow
@pytest.mark.overrides(FP32)
def test_doctor_tries_every_rank_and_two_steps_of_zero(config_file):
    printed = launch(["--module", "m3h_local"], "doctor", "--try", "--config", config_file, stream="stdout")
    for rank in "01":
        assert printed.count(f"reasoning on rank {rank}: cpu, fp32") == 1
        assert re.search(rf"ok +BART training on rank {rank}: .*2 steps of 8 rows.*under DeepSpeed", printed)
    assert printed.count("Disk: ") == 1


@pytest.mark.downloads
@pytest.mark.overrides(PADDLE_BY_NAME)
def test_the_first_rank_chooses_the_ocr_engine_for_all(config_file, paddle, run, tmp_path):
    """Only the second rank's cache holds PaddleOCR's weights."""
    for key in ("detection_model", "recognition_model"):
        repository = tmp_path / "hub-1" / f"models/{getattr(OcrSettings(), key)}".replace("/", "--")
        shutil.copytree(paddle[f"ocr.{key}"], repository / "snapshots" / ("a" * 40))
        (repository / "refs").mkdir()
        (repository / "refs" / "main").write_text("a" * 40)
    for number in range(8):
        draw_caption(tmp_path / "memes" / f"{number}.png", f"meme {number}")
    (tmp_path / "rank.py").write_text(
        f"import os; os.environ['HF_HUB_CACHE'] = '{tmp_path}/hub-' + os.environ['RANK']\n"
        "from m3h_local.cli import main; main()"
    )
    command = ["predict", tmp_path / "memes", "--run", run, "--config", config_file, "--ocr", "auto"]
    launch(
        [tmp_path / "rank.py"], *command, "--out", tmp_path / "p.jsonl", environment={"HF_HUB_OFFLINE": "1"}
    )
    assert {row["ocr_source"] for row in read_rows(tmp_path / "p.jsonl")} == {"vlm:llava"}


def test_a_fit_that_was_cached_with_overlapping_communication_still_serves(settings, monkeypatch):
    config = read_zero_config(ROOT / "configs" / "ds_zero2.json")
    assert config["zero_optimization"]["overlap_comm"] is False
    released = config | {"zero_optimization": config["zero_optimization"] | {"overlap_comm": True}}
    backbone = Backbone(find_model("classifier.model", settings), load_task("anxiety"), settings)
    rows, fit = (
        LabelledPrompts([[0, 10 + number, 2] for number in range(4)], np.eye(6, dtype=bool)[:4]),
        FineTuning._train,
    )
    monkeypatch.setattr(FineTuning, "_train", lambda _, *arguments: fit(FineTuning(backbone), *arguments))
    then, now = (FineTuning(backbone, ALONE, own).run(rows, rows) for own in (released, config))
    assert then.head.folder == now.head.folder


@pytest.mark.parametrize(("capability", "precision"), [((7, 0), "fp16"), ((8, 0), "bf16")])
def test_a_v100_gets_fp16_with_loss_scaling_and_later_gpus_bf16(gpu, capability, precision):
    gpu(capability, ["sm_70", "sm_80", "sm_90a"])
    hardware = choose_hardware(load_settings())
    config = read_zero_config(ROOT / "configs" / "ds_zero2.json")
    config = complete_zero_config(config, hardware, BatchPlan(3, 5, 1), 1.0)
    assert [name for name in ("fp16", "bf16") if config[name]["enabled"]] == [precision]
    assert config["fp16"]["loss_scale"] == 0  # Dynamic.
    assert load_settings().preset == "gpu"


def test_a_torch_build_without_v100_kernels_is_named(gpu):
    gpu((7, 0), ["sm_75", "sm_120"])
    with pytest.raises(M3HError, match=r"sm_70.*CUDA 12\.6"):
        choose_hardware(load_settings())
