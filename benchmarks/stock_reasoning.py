"""Reasons about prepared memes with stock `generate`, for `reasoning_gap` to score beside our reasoning.

    python -m benchmarks.stock_reasoning prepared/ --task anxiety --out stock.jsonl

It tiles each picture and asks for all three sections in one answer. Repeating it resumes.
"""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm
from transformers import AutoProcessor

from m3h_local import load_settings
from m3h_local.data.images.decode import picture_of
from m3h_local.data.sources import load
from m3h_local.data.task_files import load_task
from m3h_local.records import Meme
from m3h_local.runtime.weight_packing import pack_weights
from m3h_local.stages.reasoning.prompt import TEACHER_PROMPT, context
from m3h_local.stages.vlm.model import VisionModel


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


def main(words: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--task", required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--config", type=Path)
    arguments = parser.parse_args(words)
    settings = load_settings("cpu", arguments.config)
    memes = load(arguments.data, load_task(arguments.task), settings).memes
    vision, budget = VisionModel(settings), 3 * settings.reasoner.section_tokens
    pack_weights(vision.model)
    processor = AutoProcessor.from_pretrained(vision.stored.folder)
    with arguments.out.open("a", encoding="utf-8") as out:
        for meme in tqdm(memes[len(arguments.out.read_bytes().splitlines()) :]):
            answer = generate(vision.model, processor, meme, max_new_tokens=budget)
            row = {"id": meme.id, "labels": meme.labels, "ocr_text": meme.ocr_text, "reasoning": answer}
            print(json.dumps(row), file=out, flush=True)


if __name__ == "__main__":
    main()
