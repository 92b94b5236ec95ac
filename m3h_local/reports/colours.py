"""A picture's hue, saturation and brightness, and their averages over pictures."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from PIL import Image
from tqdm import tqdm

from m3h_local.data.images.decode import picture_of
from m3h_local.errors import RowError
from m3h_local.records import Meme

# Below this mean saturation, once opposite hues have cancelled, no hue stands out.
FAINTEST_HUE = 0.005


@dataclass(frozen=True)
class Colour:
    # Hue is an angle, so it is averaged as a direction whose length is the saturation. Grey adds nothing.
    tint: complex
    saturation: float
    brightness: float

    @property
    def hue(self) -> float | None:
        """In degrees from red."""
        return float(np.angle(self.tint, deg=True) % 360) if abs(self.tint) >= FAINTEST_HUE else None


def colour_of(picture: Image.Image) -> Colour:
    pixels = picture.resize((128, 128), Image.Resampling.NEAREST).convert("HSV")
    hue, saturation, brightness = np.asarray(pixels).reshape(-1, 3).T / 255
    tint = (saturation * np.exp(2j * np.pi * hue)).mean()
    return Colour(complex(tint), float(saturation.mean()), float(brightness.mean()))


def mean_colour(colours: Sequence[Colour]) -> Colour:
    tint, saturation, brightness = np.mean([[c.tint, c.saturation, c.brightness] for c in colours], axis=0)
    return Colour(complex(tint), float(saturation.real), float(brightness.real))


def colours_by_picture(memes: Sequence[Meme]) -> dict[str, Colour]:
    colours = {}
    distinct = {meme.image_hash: meme for meme in memes if meme.image_hash}
    for name, meme in tqdm(distinct.items(), "colours", unit="meme", delay=5):
        with suppress(RowError):
            colours[name] = colour_of(picture_of(meme))
    return colours
