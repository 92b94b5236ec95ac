"""Draws the demo's memes. The captions are model-written, and the pictures are simple shapes."""

import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

SIDE = 640
INK, SKIN = "#1d1d27", "#ffd166"


@dataclass(frozen=True)
class Sample:
    name: str
    caption: str
    background: str
    scene: Callable[[ImageDraw.ImageDraw], None]

    def draw(self) -> Image.Image:
        image = Image.new("RGB", (SIDE, SIDE), self.background)
        canvas = ImageDraw.Draw(image)
        self.scene(canvas)
        canvas.rectangle((0, 0, SIDE, 190), fill="white")
        caption, font = textwrap.fill(self.caption, 30), ImageFont.load_default(38)
        canvas.multiline_text((SIDE / 2, 95), caption, INK, font, anchor="mm", align="center", spacing=10)
        return image


def _worried_face(canvas: ImageDraw.ImageDraw, x: int, y: int) -> None:
    canvas.circle((x, y), 85, fill=SKIN, outline=INK, width=5)
    for side in (-1, 1):
        canvas.circle((x + 32 * side, y - 12), 21, fill="white", outline=INK, width=3)
        canvas.circle((x + 32 * side, y - 12), 6, fill=INK)
        canvas.line((x + 14 * side, y - 54, x + 52 * side, y - 40), fill=INK, width=6)
    canvas.arc((x - 32, y + 34, x + 32, y + 78), 195, 345, fill=INK, width=6)


def _standing(canvas: ImageDraw.ImageDraw, x: int) -> None:
    canvas.rounded_rectangle((x - 80, 500, x + 80, 700), 50, fill="#ef476f", outline=INK, width=5)
    _worried_face(canvas, x, 430)


def _awake_in_bed(canvas: ImageDraw.ImageDraw) -> None:
    canvas.circle((530, 280), 50, fill="#fff3b0")
    canvas.circle((555, 265), 45, fill="#22335b")
    canvas.rectangle((30, 380, 60, 630), fill="#8d5a3b")
    canvas.rectangle((30, 550, 610, 595), fill="#8d5a3b")
    canvas.rectangle((580, 480, 610, 630), fill="#8d5a3b")
    canvas.rounded_rectangle((60, 470, 260, 550), 30, fill="white")
    _worried_face(canvas, 175, 430)
    canvas.rounded_rectangle((235, 440, 580, 555), 40, fill="#4ea8de", outline=INK, width=5)


def _ringing_phone(canvas: ImageDraw.ImageDraw) -> None:
    _standing(canvas, 170)
    canvas.rounded_rectangle((400, 290, 550, 570), 22, fill=INK)
    canvas.rounded_rectangle((412, 310, 538, 550), 10, fill="#caf0f8")
    canvas.circle((445, 510), 19, fill="#e63946")
    canvas.circle((505, 510), 19, fill="#2a9d8f")
    for reach in (115, 140):
        box = (475 - reach, 430 - reach, 475 + reach, 430 + reach)
        canvas.arc(box, -25, 25, fill=INK, width=6)
        canvas.arc(box, 155, 205, fill=INK, width=6)


def _coming_storm(canvas: ImageDraw.ImageDraw) -> None:
    canvas.rectangle((0, 560, SIDE, SIDE), fill="#74c69d")
    for x, y in ((370, 300), (440, 270), (520, 280), (575, 315), (470, 325)):
        canvas.circle((x, y), 62, fill="#3d405b")
    bolt = [(480, 370), (430, 465), (468, 465), (440, 550), (525, 435), (484, 435), (520, 370)]
    canvas.polygon(bolt, fill="#ffe600", outline=INK)
    _standing(canvas, 160)


def _pizza(canvas: ImageDraw.ImageDraw) -> None:
    canvas.circle((320, 415), 190, fill="#dda15e", outline=INK, width=5)
    canvas.circle((320, 415), 165, fill=SKIN)
    for x, y in ((250, 330), (380, 320), (320, 410), (220, 450), (420, 440), (310, 520)):
        canvas.circle((x, y), 26, fill="#d62828")


SAMPLES = (
    Sample(
        "bedtime",
        "Me, finally in bed after a long day, more awake than I have ever been",
        "#22335b",
        _awake_in_bed,
    ),
    Sample(
        "phone",
        "When the phone rings and I have to talk to a stranger without a script",
        "#e9edc9",
        _ringing_phone,
    ),
    Sample("pizza", "Pizza is just an open sandwich with excellent marketing", "#fefae0", _pizza),
    Sample(
        "storm",
        "Three good days in a row, so something terrible must be on its way",
        "#bde0fe",
        _coming_storm,
    ),
)


def draw_samples(folder: Path) -> list[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{sample.name}.png" for sample in SAMPLES]
    for sample, path in zip(SAMPLES, paths, strict=True):
        sample.draw().save(path)
    return paths
