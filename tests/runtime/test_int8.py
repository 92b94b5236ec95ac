"""Models in 8 bits, and when they are used."""

import gc

import numpy as np
import psutil
import pytest
import torch
from hypothesis import given
from hypothesis import settings as examples
from hypothesis import strategies as st
from transformers import AutoModelForImageTextToText

from m3h_local import load_run, load_settings, predict, prepare, train
from m3h_local.classifier.run.continuation import settings_to_predict
from m3h_local.runtime import devices, weight_packing
from m3h_local.runtime.weight_packing import Int8Linear, pack_weights
from m3h_local.stages.features.encoder_states import Encoder
from m3h_local.stages.features.sentence_embedding import Embedder
from m3h_local.stages.ocr.vlm import VlmReader
from m3h_local.stages.reasoning.prompt import CAUSE
from m3h_local.stages.vlm.model import VisionModel
from tests.e2e.test_stored_formats import STORED
from tests.runtime.test_vision_model import CONTEXTS, IMAGES, PLAIN, SAVERS
from tests.support.fake_cuda import fake_v100
from tests.support.invented import anxiety_rows, read_rows
from tests.support.overrides import FP32, NO_PRIOR

pytestmark = pytest.mark.overrides(FP32)

AUTO = {"precision": "auto", "classifier.head": "linear", "reasoner.engine": "none"}
IN_INT8 = {"embedder.quantization": "int8", "encoder.quantization": "int8"}


@pytest.fixture
def cpu(monkeypatch):
    return lambda *flags: monkeypatch.setattr(devices, "cpu_flags", lambda: frozenset(flags))


def layer_and_rows(width, rows, bias=True):
    torch.manual_seed(width)
    return torch.nn.Linear(width, 24, bias).requires_grad_(False), torch.randn(2, rows, width)


def error(found, exact):
    return float((found - exact).norm() / exact.norm())


@examples(max_examples=25, derandomize=True, deadline=None, database=None)
@given(st.integers(8, 200), st.integers(1, 9), st.booleans())
def test_a_layer_is_near_its_floats_and_a_row_owes_nothing_to_its_batch(width, rows, bias):
    layer, inputs = layer_and_rows(width, rows, bias)
    exact = layer(inputs)
    pack_weights(layer, int8=True)
    assert 0 < error(layer(inputs), exact) < 0.03
    inputs = torch.cat([inputs, 1000 * inputs, 0 * inputs])
    torch.testing.assert_close(layer(inputs)[0], layer(inputs[0]), atol=1e-4, rtol=0)
    assert layer(inputs).isfinite().all()


def test_the_kernel_never_overflows_and_so_equals_the_sums_in_floats(monkeypatch):
    def output():
        layer, inputs = layer_and_rows(33, 3)  # An odd width is not rotated, so every value is at its limit.
        layer.weight.fill_(1)
        pack_weights(layer, int8=True)
        return layer(torch.cat([inputs.abs().sign(), inputs]))

    by_kernel = output()
    monkeypatch.setattr(weight_packing, "has_kernels", lambda: False)
    torch.testing.assert_close(by_kernel, output(), atol=1e-3, rtol=0)


def test_one_huge_channel_does_not_drown_the_others():
    layer, inputs = layer_and_rows(256, 50, bias=False)
    inputs[..., 7], layer.weight[:, 7] = 40, 0
    exact = layer(inputs)
    pack_weights(layer, int8=True)
    # Rounded as they stand, the others would be off by 40 / 127 / sqrt(12), or 9%.
    assert error(layer(inputs), exact) < 0.06


@pytest.mark.parametrize(
    ("flags", "asked", "expected"),
    [
        (["avx2"], {}, True),
        (["avx2", "avx512_bf16"], {}, False),
        (["asimd"], {}, False),
        (["avx2"], {"precision": "fp32"}, False),
        (["avx2"], {"reasoner.quantization": "none"}, False),
        (["avx2", "amx_bf16"], {"reasoner.quantization": "int8"}, True),
    ],
)
def test_it_stands_in_only_for_fp32_that_nobody_asked_for(cpu, flags, asked, expected):
    cpu(*flags)
    settings = load_settings("cpu", overrides={"device": "cpu", **asked})
    assert devices.uses_int8(settings.reasoner.quantization, settings) == expected


@pytest.mark.parametrize("name", ["llava", "smolvlm", "qwen2_5_vl", "gemma3"])
def test_a_reasoner_in_8_bits_has_nearly_the_same_logits(configure, tmp_path, name):
    folder, logits = SAVERS[name](tmp_path / "model"), []
    for quantization in ("none", "int8"):
        vision = VisionModel(configure({"reasoner.model": folder, "reasoner.quantization": quantization}))
        assert len(vision.answer(IMAGES, CONTEXTS, [CAUSE], PLAIN)) == 2
        with torch.inference_mode():
            logits.append(vision.model(**vision.prompter.encode(IMAGES[:1], CONTEXTS[:1], CAUSE)).logits[0])
    assert isinstance(vision.model.lm_head, Int8Linear)
    assert 0 < torch.nn.functional.cosine_similarity(*logits).neg().add(1).median() < 0.05


def test_a_rounded_reasoner_transcribes_with_a_copy_in_floats(configure, cpu):
    cpu("avx2")
    vision = VisionModel(configure(AUTO | {"ocr.engine": "auto"}))
    vision.answer(IMAGES, CONTEXTS, [CAUSE], PLAIN)
    assert isinstance(vision.model.lm_head, Int8Linear)
    reader = VlmReader(vision)
    assert reader.read(IMAGES) == VlmReader(VisionModel(configure())).read(IMAGES)
    assert not isinstance(reader.vision.model.lm_head, Int8Linear)


@pytest.mark.parametrize("name", ["llava", "smolvlm"])
def test_a_narrow_checkpoint_is_rounded_as_if_widened_first_and_then_unmapped(configure, tmp_path, name):
    folder = SAVERS[name](tmp_path / "model")
    AutoModelForImageTextToText.from_pretrained(folder).bfloat16().save_pretrained(folder)
    settings = configure({"reasoner.model": folder, "reasoner.quantization": "int8"})
    vision, wide = VisionModel(settings), VisionModel(settings, in_floats=True)
    pack_weights(wide.model, int8=True)
    inputs = vision.prompter.encode(IMAGES[:1], CONTEXTS[:1], CAUSE)
    with torch.inference_mode():
        assert torch.equal(vision.model(**inputs).logits, wide.model(**inputs).logits)
    narrow = VisionModel(configure({"reasoner.model": folder, "precision": "bf16"}))
    pack_weights(narrow.model, int8=True)
    gc.collect()
    assert not [own for own in psutil.Process().memory_maps() if own.path.startswith(str(folder))]


@pytest.mark.slow
def test_a_run_keeps_the_precision_of_its_features_on_any_machine(configure, cpu, tmp_path):
    cpu("avx2")
    run = train(anxiety_rows(), task="anxiety", out=tmp_path / "run", settings=configure(AUTO))
    assert run.manifest.settings.items() >= IN_INT8.items()
    here = predict(anxiety_rows(4), run=run, settings=configure(AUTO))
    prepare(anxiety_rows(4), task="anxiety", out=tmp_path / "prepared", settings=configure(AUTO))
    cpu("asimd")
    elsewhere = configure(AUTO | {"cache": tmp_path / "empty"})
    assert settings_to_predict(run, elsewhere).flat().items() >= IN_INT8.items()
    for row, then in zip(predict(tmp_path / "prepared", run=run, settings=elsewhere), here, strict=True):
        assert row.scores == pytest.approx(then.scores, abs=1e-4)


def test_training_on_prepared_data_uses_its_vectors(configure, cpu, tmp_path, monkeypatch):
    cpu("avx2")
    prepare(anxiety_rows(), task="anxiety", out=tmp_path / "prepared", settings=configure(AUTO))
    for kind in (Embedder, Encoder):
        monkeypatch.setattr(kind, "encode", lambda *_: pytest.fail("computed again"))
    # The definitions' vectors are cached in the real CPU's precision.
    run = train(
        tmp_path / "prepared", task="anxiety", out=tmp_path / "run", settings=configure(AUTO | NO_PRIOR)
    )
    assert [run.manifest.settings[key] for key in IN_INT8] == ["none", "int8"]


def test_a_released_run_stays_in_floats(cpu, tmp_path):
    cpu("avx2")
    models = {"embedder.model": str(STORED / "embedder")}
    models |= dict.fromkeys(("classifier.model", "encoder.model"), str(STORED / "classifier"))
    settings = load_settings("cpu", overrides={"cache": tmp_path, "device": "cpu", **models})
    run = load_run(STORED / "run")
    assert not Encoder(settings_to_predict(run, settings)).is_int8
    rows = predict(STORED / "memes.jsonl", run=run, settings=settings.updated({"flag_sensitive": False}))
    for row, then in zip(rows, read_rows(STORED / "predictions.jsonl"), strict=True):
        assert row.scores == pytest.approx(then["scores"], abs=1e-4)


@pytest.mark.parametrize("kind", [Embedder, Encoder])
def test_a_gpu_makes_the_features_of_an_int8_run_too(configure, no_hub, monkeypatch, kind):
    monkeypatch.delenv("DS_ACCELERATOR", raising=False)
    texts = ["awake all night", "the phone rings again"]
    on_cpu = kind(configure(IN_INT8)).encode(texts)
    assert not np.array_equal(on_cpu, kind(configure()).encode(texts))
    with fake_v100():
        on_gpu = kind(configure(IN_INT8 | {"device": "auto", "precision": "auto"})).encode(texts)
    assert error(torch.tensor(on_gpu), torch.tensor(on_cpu)) < 0.02
