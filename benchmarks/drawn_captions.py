"""Draws a labelled table's captions onto plain backgrounds, for a dataset whose pictures are not at hand.

    python -m benchmarks.drawn_captions --task anxiety --train train.csv --text-from plain.json --out drawn/

It holds out the rows that `m3h train` would. `training.jsonl` keeps the table's reasoning, for `m3h distill`;
`held-out.jsonl` has only pictures and labels, so that OCR and the reasoner must do their work. The two
`given-` tables are the same parts as the table gives them.
"""

import argparse
import json
import random
import textwrap
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from m3h_local import load_settings
from m3h_local.data.sources import load
from m3h_local.data.splits import split_validation
from m3h_local.data.task_files import load_task
from m3h_local.experiments.corpus import Corpus
from m3h_local.records import Meme

SIDE, MARGIN = 640, 30
BACKGROUNDS = ("#ffffff", "#f1ead8", "#dcebf5", "#e3f0dc", "#e9e9e9")


def draw(caption: str, background: str) -> Image.Image:
    """In the largest type that fits."""
    image = Image.new("RGB", (SIDE, SIDE), background)
    canvas = ImageDraw.Draw(image)
    for size in range(44, 10, -2):
        font, lines = ImageFont.load_default(size), textwrap.fill(caption, int(1.7 * SIDE / size))
        left, top, right, bottom = canvas.multiline_textbbox((0, 0), lines, font)
        if max(right - left, bottom - top) <= SIDE - 2 * MARGIN:
            break
    canvas.multiline_text((SIDE / 2, SIDE / 2), lines, "black", font, anchor="mm", align="center")
    return image


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for flag in ("--task", "--train", "--text-from", "--out"):
        parser.add_argument(flag, required=True)
    arguments = parser.parse_args()
    task, settings, out = load_task(arguments.task), load_settings("cpu"), Path(arguments.out)
    memes = Corpus.read({"training": arguments.train}, task, settings).memes
    captions = {meme.id: meme.ocr_text for meme in load(arguments.text_from, task, settings).memes}
    training, held_out = split_validation(memes, settings.training.validation_share, settings.seed)
    (out / "images").mkdir(parents=True, exist_ok=True)

    def row(meme: Meme, *, taught: bool) -> str:
        image, caption = f"images/{meme.id}.png", captions[meme.id]
        draw(caption, random.Random(meme.id).choice(BACKGROUNDS)).save(out / image)
        lesson = {"ocr_text": caption, **meme.sections._asdict()} if taught else {}
        return json.dumps({"id": meme.id, "image": image, "labels": meme.labels, **lesson}) + "\n"

    for name, part in (("training", training), ("held-out", held_out)):
        rows = [row(meme, taught=part is training) for meme in part if captions.get(meme.id)]
        given = [
            {"id": m.id, "labels": m.labels, "ocr_text": m.ocr_text, **m.sections._asdict()} for m in part
        ]
        (out / f"given-{name}.json").write_text(json.dumps(given), encoding="utf-8")
        (out / f"{name}.jsonl").write_text("".join(rows), encoding="utf-8")
        print(f"{name}: {len(rows):,} of {len(part):,} rows have a caption and were drawn.")


if __name__ == "__main__":
    main()
