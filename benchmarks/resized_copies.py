"""Counts the resized copies that join their picture's group, and the new captions that wrongly do.

python -m benchmarks.resized_copies memes/
"""

import argparse
import random
import tempfile
import time
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from m3h_local import Source, load_settings
from m3h_local.data.images.decode import picture_of
from m3h_local.data.sources import load
from m3h_local.data.task_files import load_task
from m3h_local.stages.reposts import grouped

# They differ in one word.
CAPTIONS = ("me on a monday", "me on a friday")


def draw_crowd(folder: Path, copies: int) -> None:
    chance = random.Random(0)
    for version in range(len(CAPTIONS)):
        with Image.open(folder / f"0-caption{version}.jpg") as picture:
            for number in range(copies):
                scale = chance.uniform(0.6, 1)
                copy = picture.resize((round(scale * picture.width), round(scale * picture.height)))
                copy.save(folder / f"crowd{version}-{number}.jpg", quality=chance.randint(60, 95))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sample", type=int, default=300)
    parser.add_argument("--quality", type=int, default=60)
    parser.add_argument("--crowd", type=int, default=0, help="Copies of each caption on the first picture.")
    flags, task = parser.parse_args(), load_task("anxiety")
    with tempfile.TemporaryDirectory() as scratch:
        settings, folder = load_settings("cpu", overrides={"cache": scratch}), Path(scratch, "memes")
        folder.mkdir()
        originals = load(Source(flags.folder, sample=flags.sample), task, settings).memes
        for number, picture in enumerate(map(picture_of, originals)):
            picture.save(folder / f"{number}-original.png", compress_level=1)
            size = (round(0.6 * picture.width), round(0.6 * picture.height))
            copy = picture.resize(size, Image.Resampling.BICUBIC)
            copy.save(folder / f"{number}-copy.jpg", quality=flags.quality)
            for version, caption in enumerate(CAPTIONS):
                captioned, font = picture.copy(), ImageFont.load_default(max(10, picture.height // 25))
                ImageDraw.Draw(captioned).text(
                    (10, 10), caption, "white", font, stroke_width=1, stroke_fill="black"
                )
                captioned.save(folder / f"{number}-caption{version}.jpg", quality=85)
        draw_crowd(folder, flags.crowd)
        memes, start = load(folder, task, settings).memes, time.perf_counter()
        group = {meme.id: meme.group for meme in grouped(memes, settings.cache)}
        seconds = time.perf_counter() - start
    for title, one, other in (
        ("Copies at 60% size that joined", "original.png", "copy.jpg"),
        ("Pairs of captions on one picture that joined", "caption0.jpg", "caption1.jpg"),
    ):
        joined = sum(group[f"{n}-{one}"] == group[f"{n}-{other}"] for n in range(len(originals)))
        print(f"{title}: {joined} of {len(originals)}")
    for version in range(len(CAPTIONS) if flags.crowd else 0):
        groups = {own for name, own in group.items() if name.startswith(f"crowd{version}")}
        print(f"Groups among {flags.crowd} copies of '{CAPTIONS[version]}': {len(groups)}")
    print(f"{1000 * seconds / len(memes):.0f} ms a picture")


if __name__ == "__main__":
    main()
