"""Reasoning by stock `generate`, which tiles the picture and asks for all three sections in one answer."""

from typing import Any

from m3h_local.data.images.decode import picture_of
from m3h_local.records import Meme
from m3h_local.stages.reasoning.prompt import TEACHER_PROMPT, context


def question(meme: Meme) -> str:
    return f"{context(meme.ocr_text)}\n{TEACHER_PROMPT}"


def inputs_of(processor: Any, meme: Meme) -> Any:
    content = [{"type": "image", "image": picture_of(meme)}, {"type": "text", "text": question(meme)}]
    return processor.apply_chat_template(
        [{"role": "user", "content": content}],
        add_generation_prompt=True,
        tokenize=True,
        return_dict=True,
        return_tensors="pt",
    )


def generate(model: Any, processor: Any, meme: Meme, **lengths: int) -> str:
    inputs = inputs_of(processor, meme).to(model.device, model.dtype)
    (tokens,) = model.generate(**inputs, **lengths, do_sample=False)
    return str(processor.decode(tokens[inputs["input_ids"].shape[1] :], skip_special_tokens=True))
