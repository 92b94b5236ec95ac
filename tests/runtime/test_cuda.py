"""The CUDA paths, on a V100 that is faked: in fp16, at capability 7.0 and with the hub off."""

import json
from unittest.mock import patch

import huggingface_hub.constants
import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

import m3h_local
from m3h_local.classifier.bart.backbone import Backbone
from m3h_local.data.sources import load
from m3h_local.data.task_files import load_task
from m3h_local.experiments.backbones import AnyBackbone
from m3h_local.runtime.devices import Hardware
from m3h_local.runtime.models.store import find_model
from m3h_local.stages.features.picture import PictureEncoder
from m3h_local.stages.features.sentence_embedding import Embedder
from tests.runtime.test_vision_model import SAVERS
from tests.support import invented, tiny_models
from tests.support.codebook import TASK
from tests.support.fake_cuda import GPU, fake_v100, v100_facts
from tests.support.overrides import VLM_READS
from tests.support.processes import apart

ON_GPU = {"device": "auto", "precision": "auto"}


@pytest.fixture
def v100(no_hub, monkeypatch):
    """Models are built before it is entered. A library that looks for a kernel on the hub fails the test."""
    monkeypatch.delenv("DS_ACCELERATOR", raising=False)
    monkeypatch.delenv("USE_HUB_KERNELS", raising=False)
    return fake_v100


def test_the_fake_refuses_what_a_gpu_would(v100):
    with v100():
        on_gpu = torch.ones(2).to(GPU) * 2
        assert (on_gpu.device, on_gpu.cpu().numpy().tolist()) == (GPU, [2, 2])
        with pytest.raises(RuntimeError, match="same device"):
            on_gpu + torch.ones(2)
        with pytest.raises(TypeError, match="to numpy"):
            on_gpu.numpy()


@pytest.mark.parametrize("quantization", ["none", "nf4"])
@pytest.mark.parametrize("name", SAVERS)
@pytest.mark.overrides(VLM_READS)
@pytest.mark.slow
def test_a_vision_language_model_transcribes_reasons_and_answers(
    configure, v100, seen, memes, tmp_path, name, quantization
):
    model = {"reasoner.model": SAVERS[name](tmp_path / "model"), "reasoner.quantization": quantization}
    with v100():
        result = m3h_local.prepare(
            memes, task="anxiety", out=tmp_path / "out", settings=configure(ON_GPU | model)
        )
        asking = configure(ON_GPU | model | {"reasoner.engine": "none", "answers.ask": "auto"})
        rows = m3h_local.predict(memes, task=TASK, settings=asking)
    assert (result.n, result.failed) == (3, {})
    assert all(0 < own < 1 for row in rows for own in row.answers.values())
    kinds = {"Linear", "Linear4bit"} if quantization == "nf4" else {"Linear"}
    assert seen == {(kind, "cuda", torch.float16) for kind in kinds}


@pytest.mark.parametrize("decoder", ["cue", "stock"])
@pytest.mark.slow
def test_bart_trains_and_the_run_labels_as_on_a_cpu(configure, v100, seen, table, tmp_path, decoder):
    settings = configure(ON_GPU | {"classifier.decoder": decoder, "training.epochs": 4})
    with v100():
        run = m3h_local.train(table, task="anxiety", out=tmp_path / "run", settings=settings)
        rows = m3h_local.predict(table, run=run, settings=settings)
    assert seen == {("Linear", "cuda", torch.float16)}
    fit = run.manifest.bart
    assert (fit.precision, fit.epochs[-1].loss < fit.epochs[0].loss) == ("fp16", True)
    for on_gpu, on_cpu in zip(rows, m3h_local.predict(table, run=run, settings=configure()), strict=True):
        assert on_gpu.scores == pytest.approx(on_cpu.scores, abs=0.02)


@pytest.mark.slow
def test_llava_in_nf4_is_distilled_and_takes_its_adapter(configure, v100, seen, run, tmp_path):
    rows = invented.anxiety_rows(1)
    for row in rows:
        row["image"] = invented.draw_caption(tmp_path / f"{row['id']}.png", row["text"]).name
    lessons = invented.write_rows(tmp_path / "lessons.jsonl", rows)
    settings = configure(ON_GPU | {"reasoner.quantization": "nf4", "distill.learning_rate": 0.01})
    with v100():
        result = m3h_local.distill(lessons, task="anxiety", out=tmp_path / "adapter", settings=settings)
        adapted = settings.updated({"reasoner.adapter": str(result.folder), "redo": "reasoning"})
        assert {row.status for row in m3h_local.predict(lessons, run=run, settings=adapted)} == {"ok"}
    assert result.loss_after < result.loss_before
    assert ("Linear4bit", "cuda", torch.float16) in seen


@pytest.mark.slow
def test_the_other_models_run(configure, v100, seen, memes, tmp_path):
    others = {
        "reasoner.engine": "comet",
        "comet.model": tiny_models.save_comet(tmp_path / "comet"),
        "picture.model": tiny_models.save_siglip(tmp_path / "siglip"),
        "classifier.model": tiny_models.save_backbone(tmp_path / "roberta", "roberta"),
    }
    task = load_task("anxiety")
    with v100():
        settings = configure(ON_GPU | others)
        assert m3h_local.prepare(memes, task=task, out=tmp_path / "out", settings=settings).failed == {}
        assert PictureEncoder(settings).extract(load(memes, task, settings).memes).by_name["picture"].all()
        head = AnyBackbone(find_model("classifier.model", settings), task, settings)
        backbone = head.new_model()
        backbone.place(head.hardware)
        assert backbone.train().logits([[0, 9, 2]], head.hardware, 1).shape == (1, 6)
        assert Embedder(settings)._model.train().device == GPU
    assert seen == {("Linear", "cuda", torch.float16)}


def forward_on_torchs_fake_tensors(settings):
    head = Backbone(find_model("classifier.model", settings), load_task("anxiety"), settings)
    model, huggingface_hub.constants.HF_HUB_OFFLINE = head.new_model(), True
    with FakeTensorMode(allow_non_fake_inputs=True), patch.multiple(torch.cuda, **v100_facts()):
        for module in model.modules():
            for name, own in module.named_parameters(recurse=False):
                is_halved = isinstance(module, torch.nn.Linear | torch.nn.Embedding) and not own.requires_grad
                fake = torch.empty(own.shape, dtype=torch.float16 if is_halved else own.dtype, device=GPU)
                module._parameters[name] = torch.nn.Parameter(fake, requires_grad=False)
        tokens = torch.ones(2, 9, dtype=torch.long, device=GPU)
        with Hardware(GPU, "fp16").autocast():
            logits = model.train()(tokens, tokens)
    return logits.device, tuple(logits.shape)


@pytest.mark.parametrize("decoder", ["cue", "stock"])
@pytest.mark.slow
def test_bart_takes_cudas_own_autocast(configure, decoder):
    # Apart, since torch's fake tensors change how the process treats CUDA for good.
    assert apart(forward_on_torchs_fake_tensors, configure({"classifier.decoder": decoder})) == (GPU, (2, 6))


@pytest.mark.overrides(VLM_READS)
@pytest.mark.slow
def test_doctor_tries_every_stage_there(m3h, v100):
    with v100():
        result = m3h(
            "doctor",
            "--try",
            "--json",
            "--set=device=auto",
            "--set=precision=auto",
            "--set=reasoner.quantization=nf4",
        )
    tried = {check["subject"]: check for check in json.loads(result.out)["checks"] if check["device"]}
    assert result.code == 0
    for subject in ("OCR", "reasoning", "embedding and retrieval", "encoding", "BART training"):
        assert (tried[subject]["device"], tried[subject]["precision"]) == ("cuda:0", "fp16")
