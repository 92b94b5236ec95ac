from types import SimpleNamespace

import bitsandbytes
import psutil
import pytest
import torch
from PIL import Image

from m3h_local.records import Meme
from m3h_local.stages.pipeline import Pipeline
from m3h_local.stages.reasoning.prompt import CAUSE, FIGURATIVE, MENTAL_STATE, QUESTIONS, context
from m3h_local.stages.vision_model import Style, VisionModel
from m3h_local.storage import file_digest
from tests.tiny_models import save_llava

IMAGES = [
    Image.new("RGB", (90, 30), "red"),
    Image.effect_mandelbrot((40, 44), (-2, -1, 1, 1), 50).convert("RGB"),
]
CONTEXTS = [context("short"), context("a much longer caption, which pads the other")]


@pytest.fixture(scope="module", params=["llava", "llava_next"])
def checkpoint(request, tmp_path_factory):
    return save_llava(tmp_path_factory.mktemp(request.param), next_generation=request.param == "llava_next")


def test_shared_batched_decoding_equals_stock_generate_one_at_a_time(configure, checkpoint):
    vision = VisionModel(configure({"reasoner.model": checkpoint}))
    tokenizer = vision.processor.tokenizer
    # Rows finish at different steps, and leave the batch.
    style = Style(max_tokens=12, is_complete=lambda text: len(text) > 25)
    answers = vision.answer(IMAGES, CONTEXTS, QUESTIONS, style)
    banned = [token for token in tokenizer.all_special_ids if token != tokenizer.eos_token_id]
    for image, caption, row in zip(IMAGES, CONTEXTS, answers, strict=True):
        for question, answer in zip(QUESTIONS, row, strict=True):
            inputs = vision.encode([image], [caption], question)
            tokens = vision.model.generate(
                **inputs, max_new_tokens=12, do_sample=False, suppress_tokens=banned
            )
            assert len(answer) > 15
            assert question.opening + answer in tokenizer.decode(tokens[0], skip_special_tokens=True)


def test_a_picture_in_bf16_is_seen_as_the_fused_kernel_sees_it(configure, checkpoint):
    vision = VisionModel(configure({"reasoner.model": checkpoint, "precision": "bf16"}))
    tower = vision.model.model.vision_tower
    assert tower.config._attn_implementation != "sdpa"
    pixels = vision.encode(IMAGES[1:], CONTEXTS[:1], CAUSE).pixel_values.flatten(0, -4)
    plain = tower(pixels).last_hidden_state
    tower.set_attn_implementation("sdpa")
    torch.testing.assert_close(plain, tower(pixels).last_hidden_state, atol=0.05, rtol=0.02)


def test_a_batch_that_free_memory_splits_gives_the_same_answers(configure, checkpoint, monkeypatch):
    vision, style = VisionModel(configure({"reasoner.model": checkpoint})), Style(8, lambda _: False)
    together, passes = vision.answer(IMAGES, CONTEXTS, QUESTIONS, style), []
    vision.model.lm_head.register_forward_hook(lambda _, __, logits: passes.append(logits.shape[1]))
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=0))
    assert vision.answer(IMAGES, CONTEXTS, QUESTIONS, style) == together
    assert max(passes) == len(QUESTIONS)


def test_nf4_quantises_the_language_model_alone_and_reasons(configure, checkpoint, memes):
    settings = configure({"reasoner.model": checkpoint, "reasoner.quantization": "nf4"})
    pipeline = Pipeline(settings)
    linear = {name: m for name, m in pipeline.vision.model.named_modules() if isinstance(m, torch.nn.Linear)}
    quantised = {name for name, module in linear.items() if isinstance(module, bitsandbytes.nn.Linear4bit)}
    assert quantised == {name for name in linear if name.startswith("model.language_model")} != set()
    assert {linear[name].weight.quant_type for name in quantised} == {"nf4"}

    paths = sorted(path for path in memes.rglob("*.*"))
    done = pipeline.complete(
        [Meme(path.name, image=str(path), image_hash=file_digest(path)) for path in paths]
    )
    for meme in done:
        assert meme.error == ""
        for question, section in zip((CAUSE, FIGURATIVE, MENTAL_STATE), meme.sections, strict=True):
            assert section.startswith(question.opening) and len(section) > len(question.opening) + 3


def test_an_image_token_in_a_caption_stays_text(configure, checkpoint):
    vision = VisionModel(configure({"reasoner.model": checkpoint}))
    plain, hostile = (
        vision.encode(IMAGES[:1], [context(caption)], QUESTIONS[0])["input_ids"]
        for caption in ("hello", "<image> hello </s>")
    )
    for token in (vision.model.config.image_token_id, vision.processor.tokenizer.eos_token_id):
        assert (plain == token).sum() == (hostile == token).sum()


def test_llava_sees_the_top_of_a_tall_meme(settings):
    vision, plain = VisionModel(settings), Image.new("RGB", (40, 200), "white")
    captioned = plain.copy()
    captioned.paste("black", (0, 0, 40, 20))
    first, second = vision.encode([plain, captioned], CONTEXTS, QUESTIONS[0])["pixel_values"]
    assert not torch.equal(first, second)
