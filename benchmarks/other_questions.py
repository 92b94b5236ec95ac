"""Rewrites sections of prepared memes with other questions, for `reasoning_gap` to score beside the usual.

python -m benchmarks.other_questions prepared/ --task anxiety --out questions/
"""

import argparse
import json
from pathlib import Path

from tqdm import trange

from m3h_local import load_settings
from m3h_local.data.framing import shrunk
from m3h_local.data.pictures import picture_of
from m3h_local.data.sources import load
from m3h_local.stages.reasoning.local import untuned_style
from m3h_local.stages.reasoning.prompt import context
from m3h_local.stages.reasoning.sentences import sentences
from m3h_local.tasks import load_task
from m3h_local.vlm.model import VisionModel
from m3h_local.vlm.prompts import Question

# Each is tried alone, in place of one section's usual question.
CANDIDATES = {
    "figurative_understanding": Question("What is the joke really saying?", "The joke is that"),
    "mental_state": Question("What is the person in this meme going through?", "The person is dealing with"),
}
BATCH = 24


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--task", required=True)
    parser.add_argument("--out", type=Path, required=True)
    arguments, settings = parser.parse_args(), load_settings("cpu")
    memes = load(arguments.data, load_task(arguments.task), settings).memes
    vision, style = VisionModel(settings), untuned_style(settings.reasoner.section_tokens)
    answers: list[list[str]] = []
    for start in trange(0, len(memes), BATCH):
        batch = memes[start : start + BATCH]
        images = [shrunk(picture_of(meme)) for meme in batch]
        contexts = [context(meme.ocr_text) for meme in batch]
        answers += vision.answer(images, contexts, list(CANDIDATES.values()), style)
    arguments.out.mkdir(parents=True, exist_ok=True)
    for column, (section, question) in enumerate(CANDIDATES.items()):
        rows = [
            {"id": meme.id, "labels": meme.labels, "ocr_text": meme.ocr_text, **meme.sections._asdict()}
            | {section: " ".join(sentences(question.opening + own[column]))}
            for meme, own in zip(memes, answers, strict=True)
        ]
        (arguments.out / f"{section}.json").write_text(json.dumps(rows), encoding="utf-8")


if __name__ == "__main__":
    main()
