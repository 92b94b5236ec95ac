import json
from functools import partial
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import bitsandbytes
import psutil
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

from m3h_local import predict
from m3h_local.files import file_digest
from m3h_local.records import Meme
from m3h_local.runtime.memory import WORKING_BYTES, batch_that_fits
from m3h_local.stages.pipeline import Pipeline
from m3h_local.stages.reasoning.prompt import CAUSE, FIGURATIVE, MENTAL_STATE, QUESTIONS, context
from m3h_local.stages.vlm.architecture import TREE_LANGUAGE_MODELS, TREE_MODELS
from m3h_local.stages.vlm.model import VisionModel
from m3h_local.stages.vlm.rules import Decoding
from tests.support import tiny_models
from tests.support.overrides import FP32, VLM_READS

pytestmark = pytest.mark.overrides(FP32)

IMAGES = [
    Image.new("RGB", (90, 30), "red"),
    Image.effect_mandelbrot((40, 44), (-2, -1, 1, 1), 50).convert("RGB"),
]
CONTEXTS = [context("short"), context("a much longer caption, which pads the other")]


SAVERS = {
    "llava": partial(tiny_models.save_llava, next_generation=False),
    "llava_next": partial(tiny_models.save_llava, next_generation=True),
    "idefics3": tiny_models.save_smolvlm,
    "smolvlm": partial(tiny_models.save_smolvlm, generation=2),
    "qwen2_5_vl": tiny_models.save_qwen,
    "gemma3": tiny_models.save_gemma,
    "internvl": tiny_models.save_internvl,
    "paligemma": tiny_models.save_paligemma,
}
STOCK_MODELS = [name for name in SAVERS if name not in TREE_MODELS]
# LabelledPrompts finish at different steps, and leave the batch.
PLAIN = Decoding(max_tokens=12, is_complete=lambda text: len(text) > 25)


@pytest.fixture(scope="module")
def checkpoints(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkpoints")
    return lambda name: str(folder / name) if (folder / name).exists() else SAVERS[name](folder / name)


@pytest.fixture
def load(configure, checkpoints):
    return lambda name, more=None: VisionModel(
        configure({"reasoner.model": checkpoints(name), **(more or {})})
    )


def one_at_a_time(vision):
    """What stock `generate` writes for each meme and question alone, cut where `PLAIN` stops."""
    tokenizer, answers = vision.prompter.tokenizer, []
    banned = [token for token in tokenizer.all_special_ids if token != tokenizer.eos_token_id]
    for (image, caption), question in product(zip(IMAGES, CONTEXTS, strict=True), QUESTIONS):
        inputs = vision.prompter.encode([image], [caption], question)
        tokens = vision.model.generate(**inputs, max_new_tokens=12, do_sample=False, suppress_tokens=banned)
        written = tokens[0, inputs["input_ids"].shape[1] :]
        texts = [
            tokenizer.decode(written[: end + 1], skip_special_tokens=True) for end in range(len(written))
        ]
        answers.append(next(filter(PLAIN.is_complete, texts), texts[-1]).strip())
    assert len(set(answers)) > len(QUESTIONS)  # Or the model would not be reading its input.
    return answers


def answers_of(vision, style=PLAIN):
    return [answer.strip() for row in vision.answer(IMAGES, CONTEXTS, QUESTIONS, style) for answer in row]


@pytest.mark.parametrize("language_model", TREE_LANGUAGE_MODELS)
@pytest.mark.parametrize("name", TREE_MODELS)
@pytest.mark.slow
def test_the_tree_decoder_equals_stock_generate_one_at_a_time(configure, tmp_path, name, language_model):
    folder = SAVERS[name](
        tmp_path / "model", text={"model_type": language_model, **tiny_models.GROUPED_HEADS}
    )
    vision = VisionModel(configure({"reasoner.model": folder}))
    config, expected = vision.model.config, one_at_a_time(vision)
    assert (config.model_type, config.text_config.model_type) == (name, language_model)
    assert config.text_config.num_attention_heads > config.text_config.num_key_value_heads > 1
    vision.model.generate = None
    assert answers_of(vision) == expected


@pytest.mark.parametrize("name", STOCK_MODELS)
@pytest.mark.slow
def test_any_other_model_answers_in_batches_as_it_does_one_at_a_time(load, name):
    vision = load(name)
    assert answers_of(vision) == one_at_a_time(vision)


def test_both_decoders_follow_the_rules_against_repeats_alike_whatever_the_checkpoint_asks(load):
    style = Decoding(
        40, lambda text: len(text) > 150, min_tokens=6, repetition_penalty=3.0, no_repeat_ngram=2
    )
    tree, stock = load("idefics3"), load("idefics3")
    stock.architecture = SimpleNamespace(takes_trees=False, model_type="idefics3")
    stock.model.generation_config.update(do_sample=True, temperature=5.0, repetition_penalty=9.0, num_beams=2)
    assert (
        answers_of(tree, style)
        == answers_of(stock, style)
        != answers_of(tree, Decoding(40, style.is_complete))
    )


def test_a_prompt_longer_than_a_sliding_window_keeps_the_window(configure, tmp_path):
    text = {"model_type": "mistral", "sliding_window": 48, **tiny_models.GROUPED_HEADS}
    vision = VisionModel(configure({"reasoner.model": SAVERS["llava_next"](tmp_path / "model", text=text)}))
    expected = one_at_a_time(vision)
    assert answers_of(vision) == expected


@pytest.mark.parametrize("name", SAVERS)
def test_only_models_of_the_tree_decoder_keep_their_cached_answers(load, name):
    kept = load(name).identity.keys() == {"revision", "quantization", "tiling", "precision"}
    assert kept == (name in TREE_MODELS)


@pytest.mark.parametrize("name", ["llava", "qwen2_5_vl", "gemma3"])
@pytest.mark.overrides(VLM_READS)
@pytest.mark.slow
def test_an_overflow_in_fp16_is_named_and_not_cached(configure, run, memes, tmp_path, name):
    path = Path(SAVERS[name](tmp_path / "model"), "model.safetensors")
    weights = {
        key: own * (1000 if "layers.0.mlp" in key and "_proj" in key else 1)
        for key, own in load_file(path).items()
    }
    save_file(weights, path, {"format": "pt"})
    settings = configure({"reasoner.model": str(path.parent), "precision": "fp16"})
    for _ in range(2):
        (row,) = predict(memes / "a.png", run=run, settings=settings)
        assert (row.ocr_text, row.labels) == ("", [])
        assert "overflowed" in row.error and "--set precision=fp32" in row.error
    assert predict(memes / "a.png", run=run, settings=settings.updated({"precision": "fp32"}))[0].labels


@pytest.mark.parametrize("name", ["llava", "llava_next"])
def test_a_picture_in_bf16_is_seen_as_the_fused_kernel_sees_it(load, name):
    vision = load(name, {"precision": "bf16"})
    tower = vision.model.model.vision_tower
    assert tower.config._attn_implementation != "sdpa"
    pixels = vision.placed(vision.prompter.encode(IMAGES[1:], CONTEXTS[:1], CAUSE)).pixel_values.flatten(
        0, -4
    )
    plain = tower(pixels).last_hidden_state
    tower.set_attn_implementation("sdpa")
    torch.testing.assert_close(plain, tower(pixels).last_hidden_state, atol=0.05, rtol=0.02)


@pytest.mark.parametrize(
    ("name", "rows"), [("llava", len(QUESTIONS)), ("llava_next", len(QUESTIONS)), ("gemma3", 1)]
)
def test_a_batch_that_free_memory_splits_gives_the_same_answers(load, monkeypatch, name, rows):
    vision, style = load(name), Decoding(8, lambda _: False)
    together, passes = answers_of(vision, style), []
    vision.model.lm_head.register_forward_hook(lambda _, __, logits: passes.append(logits[..., 0].numel()))
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=0))
    assert answers_of(vision, style) == together
    assert max(passes) == rows


@pytest.mark.parametrize(("fitting", "size"), [(0, 1), (7, 6), (22, 12), (24, 24), (99, 24)])
def test_a_batch_too_large_for_memory_is_split_evenly(monkeypatch, fitting, size):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=WORKING_BYTES + fitting))
    assert batch_that_fits(torch.device("cpu"), 1, 24) == size


@pytest.mark.parametrize("name", SAVERS)
@pytest.mark.slow
def test_nf4_quantises_the_language_model_alone_and_reasons(configure, checkpoints, memes, name):
    pipeline = Pipeline(configure({"reasoner.model": checkpoints(name), "reasoner.quantization": "nf4"}))
    linear = {
        key: m
        for key, m in VisionModel(pipeline.settings, pipeline.pool).model.named_modules()
        if isinstance(m, torch.nn.Linear)
    }
    quantised = {key for key, module in linear.items() if isinstance(module, bitsandbytes.nn.Linear4bit)}
    language = ("model.language_model", "model.text_model")
    assert quantised == {key for key in linear if key.startswith(language)} != set()
    assert {linear[key].weight.quant_type for key in quantised} == {"nf4"}

    paths = sorted(path for path in memes.rglob("*.*"))
    done = pipeline.read([Meme(path.name, image=str(path), image_hash=file_digest(path)) for path in paths])
    for meme in done:
        assert meme.error == ""
        for question, section in zip((CAUSE, FIGURATIVE, MENTAL_STATE), meme.sections, strict=True):
            assert section.startswith(question.opening) and len(section) > len(question.opening) + 3


@pytest.mark.parametrize("name", SAVERS)
def test_a_control_token_in_a_caption_stays_text(load, name):
    prompter = load(name).prompter
    controls = prompter.tokenizer.get_added_vocab()
    plain, hostile = (
        prompter.encode(IMAGES[:1], [context(caption)], QUESTIONS[0])["input_ids"][0].tolist()
        for caption in ("hello", "<image> hello </s> <|image_pad|> <soft> <img>")
    )
    assert [own for own in plain if own in controls.values()] == [
        own for own in hostile if own in controls.values()
    ]


@pytest.mark.parametrize("name", ["idefics3", "internvl", "gemma3"])
def test_the_setting_decides_whether_a_picture_is_tiled(load, name):
    wide = Image.new("RGB", (1200, 400))
    whole, tiled = (
        load(name, {"reasoner.tiling": tiling})
        .prompter.encode([wide], [""], CAUSE)
        .pixel_values.shape[:-3]
        .numel()
        for tiling in (False, True)
    )
    assert whole == 1 < tiled


def test_a_photograph_does_not_flood_a_model_that_takes_any_size(configure, tmp_path):
    path = Path(tiny_models.save_qwen(tmp_path / "model"), "processor_config.json")
    config = json.loads(path.read_text())
    config["image_processor"]["size"]["longest_edge"] = 12_845_056
    path.write_text(json.dumps(config))
    prompter = VisionModel(configure({"reasoner.model": str(path.parent)})).prompter
    assert prompter.encode([Image.new("RGB", (4000, 2000))], [""], CAUSE).image_grid_thw.tolist() == [
        [1, 56, 112]
    ]


def test_llava_sees_the_top_of_a_tall_meme(settings):
    vision, plain = VisionModel(settings), Image.new("RGB", (40, 200), "white")
    captioned = plain.copy()
    captioned.paste("black", (0, 0, 40, 20))
    first, second = vision.prompter.encode([plain, captioned], CONTEXTS, QUESTIONS[0])["pixel_values"]
    assert not torch.equal(first, second)
