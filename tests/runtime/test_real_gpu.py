"""The CUDA paths on a real GPU, against the CPU's results. Only the small weights for OCR are downloaded.

.venv/bin/pytest tests/runtime/test_real_gpu.py
"""

import json
import os
import subprocess
from statistics import fmean

import numpy as np
import pytest
import torch

import m3h_local
from tests.runtime.test_vision_model import SAVERS
from tests.support import invented, tiny_models
from tests.support.overrides import VLM_READS
from tests.support.processes import PROGRAMS, ROOT, free_port

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="torch sees no GPU"),
    pytest.mark.usefixtures("no_hub"),
]
DTYPES = {"fp16": torch.float16, "bf16": torch.bfloat16}
# How far a score may be from the CPU's in fp32.
TOLERANCES = {"fp16": 0.02, "bf16": 0.08}
# A random model's best tokens are often nearly tied, so rounding changes some of its answers.
LEAST_AGREEMENT = {"fp16": 0.75, "bf16": 0.5}
# Alone, since a blend would give it no weight, and without dropout, which each device draws differently.
BART = {"classifier.head": "bart", "classifier.dropout": 0, "training.learning_rate": 0.003}


@pytest.fixture(params=["fp16", "bf16"])
def precision(request):
    if request.param == "bf16" and not torch.cuda.is_bf16_supported(including_emulation=False):
        pytest.skip("this GPU has no bf16")
    return request.param


@pytest.fixture
def on(configure, tmp_path_factory):
    """Settings with a cache of their own, so that no device is served what another computed."""

    def build(device, precision="fp32", more=None):
        own = {"device": device, "precision": precision, "cache": tmp_path_factory.mktemp("cache")}
        return configure(own | (more or {}))

    return build


@pytest.fixture
def pictured(tmp_path):
    rows = invented.anxiety_rows(4)
    for number, row in enumerate(rows):
        size = (360, 120 + 40 * number)
        row["image"] = str(invented.draw_caption(tmp_path / f"{row['id']}.png", row["text"], size))
    return rows


@pytest.fixture
def sections(run, pictured):
    """What a model writes about memes whose text is given."""

    def write(settings):
        memes = [{"text": row["text"], "image": row["image"]} for row in pictured]
        rows = m3h_local.predict(memes, run=run, settings=settings)
        assert [row.error for row in rows] == [None] * len(memes)
        written = [own for row in rows for own in (row.figurative_understanding, row.mental_state)]
        assert len(set(written)) > 2  # Or the model would not be reading its input.
        return written

    return write


def agreement(some, others):
    return fmean(one == other for one, other in zip(some, others, strict=True))


def scores(data, run, settings):
    return np.array([[*row.scores.values()] for row in m3h_local.predict(data, run=run, settings=settings)])


def losses(run):
    return [epoch.loss for epoch in run.manifest.bart.epochs]


@pytest.mark.parametrize("name", SAVERS)
def test_a_vision_language_model_writes_what_it_does_on_a_cpu(on, sections, tmp_path, name):
    model = {"reasoner.model": SAVERS[name](tmp_path / "model")}
    assert sections(on("cuda", more=model)) == sections(on("cpu", more=model))


@pytest.mark.parametrize("name", SAVERS)
def test_it_transcribes_and_reasons_in_nf4(on, seen, memes, tmp_path, name, precision):
    model = {"reasoner.model": SAVERS[name](tmp_path / "model"), "reasoner.quantization": "nf4"}
    settings = on("cuda", precision, model)
    result = m3h_local.prepare(memes, task="anxiety", out=tmp_path / "out", settings=settings)
    assert (result.n, result.failed) == (3, {})
    assert seen == {(kind, "cuda", DTYPES[precision]) for kind in ("Linear", "Linear4bit")}


@pytest.mark.parametrize("quantization", ["none", "nf4"])
@pytest.mark.parametrize("name", ["llava", "llava_next", "idefics3"])
def test_the_tree_decoder_agrees_with_stock_generate(
    on, sections, monkeypatch, tmp_path, name, quantization, precision
):
    model = {"reasoner.model": SAVERS[name](tmp_path / "model"), "reasoner.quantization": quantization}
    as_trees = sections(on("cuda", precision, model))
    monkeypatch.setattr("m3h_local.stages.vlm.architecture.TREE_MODELS", ())
    share = agreement(as_trees, sections(on("cuda", precision, model)))
    print(f"{share:.0%} of the sections are the same")
    assert share >= LEAST_AGREEMENT[precision]


def test_features_are_those_of_a_cpu(on, pictured, tmp_path, precision):
    more = {"picture.model": tiny_models.save_siglip(tmp_path / "siglip"), "classifier.head": "linear"}
    run = m3h_local.train(pictured, task="anxiety", out=tmp_path / "run", settings=on("cpu", more=more))
    with (
        m3h_local.Labeller(run, settings=on("cpu", more=more)) as cpu,
        m3h_local.Labeller(run, settings=on("cuda", precision, more)) as gpu,
    ):
        expected, found = cpu.embed(pictured), gpu.embed(pictured)
    assert {"text_embedding", "text_states", "picture"} <= expected.keys()
    for name, block in expected.items():
        error = np.linalg.norm(found[name] - block) / np.linalg.norm(block)
        print(f"{name} is off by {error:.2%}")
        assert error < TOLERANCES[precision] / 2


@pytest.mark.parametrize("decoder", ["cue", "stock"])
def test_bart_learns_and_labels_as_on_a_cpu(on, seen, table, tmp_path, decoder, precision):
    recipe = BART | {"classifier.decoder": decoder}
    settings = on("cuda", precision, recipe)
    run = m3h_local.train(table, task="anxiety", out=tmp_path / "gpu", settings=settings)
    on_gpu = scores(table, run, settings)
    assert seen == {("Linear", "cuda", DTYPES[precision])}
    on_cpu = scores(table, run, on("cpu"))
    expected = m3h_local.train(table, task="anxiety", out=tmp_path / "cpu", settings=on("cpu", more=recipe))
    print(f"losses {losses(run)} and {losses(expected)}; scores within {abs(on_gpu - on_cpu).max():.2g}")
    assert losses(run)[-1] < losses(run)[0]
    assert losses(run) == pytest.approx(losses(expected), abs=TOLERANCES[precision])
    assert on_gpu == pytest.approx(on_cpu, abs=TOLERANCES[precision])


def test_deepspeed_trains_as_one_process_does(on, config_file, table, tmp_path, precision):
    pytest.importorskip("deepspeed")
    recipe = BART | {"training.device_batch_size": 4}
    flags = [f"--set={k}={v}" for k, v in (recipe | {"device": "cuda", "precision": precision}).items()]
    flags += ["--task=anxiety", f"--train={table}", f"--out={tmp_path / 'zero'}", f"--config={config_file}"]
    launched = subprocess.run(
        ["deepspeed", "--num_gpus=1", f"--master_port={free_port()}", "scripts/train.py", *flags],
        cwd=ROOT,
        env=os.environ | {"PATH": f"{PROGRAMS}:{os.environ['PATH']}", "DS_ACCELERATOR": "cuda"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert launched.returncode == 0, launched.stdout + launched.stderr
    print(launched.stdout, launched.stderr)
    assert "DeepSpeed runs ZeRO stage 2" in launched.stderr
    settings, run = on("cuda", precision, recipe), m3h_local.load_run(tmp_path / "zero")
    alone = m3h_local.train(table, task="anxiety", out=tmp_path / "alone", settings=settings)
    print(f"losses {losses(run)} and {losses(alone)}")
    assert losses(run) == pytest.approx(losses(alone), abs=TOLERANCES[precision])
    assert scores(table, run, settings) == pytest.approx(
        scores(table, run, on("cpu")), abs=TOLERANCES[precision]
    )


def test_llava_in_nf4_is_distilled_and_takes_its_adapter(on, sections, pictured, tmp_path, precision):
    recipe = {"reasoner.quantization": "nf4", "distill.learning_rate": 0.01, "distill.epochs": 2}
    settings = on("cuda", precision, recipe)
    result = m3h_local.distill(pictured, task="anxiety", out=tmp_path / "adapter", settings=settings)
    print(f"the loss went from {result.loss_before:.2f} to {result.loss_after:.2f}")
    assert result.loss_after < result.loss_before - 0.5
    assert sections(settings.updated({"reasoner.adapter": str(result.folder)})) != sections(settings)


@pytest.mark.overrides(VLM_READS)
def test_doctor_tries_every_stage(m3h):
    flags = ["--set=device=auto", "--set=precision=auto", "--set=reasoner.quantization=nf4"]
    result = m3h("doctor", "--try", "--json", *flags)
    checks = {check["subject"]: check for check in json.loads(result.out)["checks"]}
    assert result.code == 0
    assert torch.cuda.get_device_name() in checks["GPU 0"]["finding"]
    for subject in ("OCR", "reasoning", "embedding and retrieval", "encoding", "BART training"):
        assert (checks[subject]["device"], checks[subject]["peak_bytes"] > 0) == ("cuda:0", True)
