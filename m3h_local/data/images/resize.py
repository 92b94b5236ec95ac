"""Fits a picture of any shape to what a model can take."""

import numpy as np
from PIL import Image, ImageOps

# No model here looks at more, and a batch of photographs would fill the memory.
LONGEST_SIDE = 4000
# The models that take the picture whole, as OCR does not, look at no more than this.
WHOLE_SIDE = 2048
SHORTEST_STRIP = 1500


def shrunk(image: Image.Image, side: int = LONGEST_SIDE) -> Image.Image:
    if max(image.size) <= side:
        return image
    scale = side / max(image.size)
    size = (max(1, round(image.width * scale)), max(1, round(image.height * scale)))
    return image.resize(size, Image.Resampling.LANCZOS, reducing_gap=3)


def pad_to_square(image: Image.Image) -> Image.Image:
    side = max(image.size)
    return ImageOps.pad(image, (side, side), color=(127, 127, 127))


def strips(image: Image.Image) -> list[Image.Image]:
    """Cut a very tall comic across, between its lines of text. Shrunk whole, it could not be read."""
    height = max(SHORTEST_STRIP, 2 * image.width)
    found, top = [], 0
    while image.height - top > 1.5 * height:
        start = top + 2 * height // 3
        band = np.asarray(image.crop((0, start, image.width, top + height)).convert("L"), dtype=np.int16)
        detail = np.abs(np.diff(band, axis=1)).sum(axis=1)
        # Summed over some rows, so that the gap between a letter and its accent is not taken for a gutter.
        cut = start + 8 + int(np.convolve(detail, np.ones(17), mode="valid").argmin())
        found.append(image.crop((0, top, image.width, cut)))
        top = cut
    return [shrunk(strip) for strip in (*found, image.crop((0, top, image.width, image.height)))]
