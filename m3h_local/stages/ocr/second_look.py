"""Reads a picture again where the first reading looks wrong: turned, or in bands at its full size."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from m3h_local.stages.ocr.reading_order import Line

# Upright text is read with a mean confidence above 0.95, and text that is upside down below 0.85.
LEAST_CONFIDENCE = 0.9
# Small type is lost in a picture that has so many times the pixels in which lines are looked for.
LARGE = 3
# In a screenshot one tone fills much of the picture. A photograph has no small type worth the time.
FLAT_SHARE, INK_CONTRAST = 0.3, 40
# In a cell of this height and width, even 9-pixel type has so many edges. A drawing's outlines have fewer.
CELL, FEWEST_EDGES = (32, 64), 100
BAND_HEIGHT, BAND_OVERLAP, MARGIN = 400, 80, 32
# Takes a picture, and the most pixels in which to look for its lines.
Read = Callable[[Image.Image, float], list[Line]]


def read_with_care(image: Image.Image, read: Read, pixels: float) -> list[Line]:
    """A line of which nothing could be read has no text, and no confidence."""
    found = read(image, pixels)
    for angle in _likely_turns([own for own in found if own.text]):
        turned = image.rotate(angle, expand=True)
        if _legible_length(again := read(turned, pixels)) > 1.5 * _legible_length(found):
            image, found = turned, again
            break
    found = [own if _is_legible(own) or own.is_upright else _turned_line(image, own, read) for own in found]
    if image.width * image.height > LARGE * pixels:
        new = _small_type(image, found, read)
        found = [
            own for own in found if _is_legible(own) or not any(_overlap(own, other) for other in new)
        ] + new
    return found


def _likely_turns(found: Sequence[Line]) -> list[int]:
    """Anticlockwise, in degrees. PaddleOCR turns a vertical line by 90, which is right for half of them."""
    if not (total := sum(own.length for own in found)):
        return []
    is_sure = sum(own.length * own.confidence for own in found) / total >= LEAST_CONFIDENCE
    if sum(own.length for own in found if own.is_upright) < total / 2:
        return [90] if is_sure else [270]
    return [] if is_sure else [180]


def _is_legible(found: Line) -> bool:
    return found.confidence >= LEAST_CONFIDENCE


def _overlap(one: Line, other: Line) -> bool:
    a, b = one.box(), other.box()
    return max(a.left, b.left) < min(a.right, b.right) and max(a.top, b.top) < min(a.bottom, b.bottom)


def _legible_length(found: Sequence[Line]) -> float:
    return sum(own.length for own in found if own.is_upright and _is_legible(own))


def _turned_line(image: Image.Image, found: Line, read: Read) -> Line:
    """One line up the side of an upright picture, as on a chart."""
    box = found.box()
    if not found.text or box.height < 3 * (box.right - box.left):
        return found
    edges = (
        max(0, box.left - 8),
        max(0, box.top - 8),
        min(image.width, box.right + 8),
        min(image.height, box.bottom + 8),
    )
    again = read(image.crop(edges).rotate(270, expand=True), math.inf)
    again = sorted((own for own in again if own.text), key=lambda own: own.box().left)
    if not again or not all(map(_is_legible, again)):
        return found
    return replace(found, text=" ".join(own.text for own in again), confidence=again[0].confidence)


def _small_type(image: Image.Image, known: Sequence[Line], read: Read) -> list[Line]:
    """The lines in whatever ink the legible ones leave unexplained."""
    tones = np.asarray(grey := image.convert("L"), dtype=np.int16)
    counts = np.array(grey.histogram())
    if counts.max() < FLAT_SHARE * tones.size:
        return []
    ink, blanked = np.abs(tones - counts.argmax()) > INK_CONTRAST, image.copy()
    for box in (own.box() for own in known if _is_legible(own)):
        left, top, right, bottom = (
            max(0, int(box.left)),
            max(0, int(box.top)),
            int(box.right) + 1,
            int(box.bottom) + 1,
        )
        ink[top:bottom, left:right] = False
        blanked.paste((int(counts.argmax()),) * 3, (left, top, right, bottom))
    ink, new = _fine_strokes(ink), []
    for start in range(0, image.height, BAND_HEIGHT):
        top, bottom = max(0, start - BAND_OVERLAP), min(image.height, start + BAND_HEIGHT + BAND_OVERLAP)
        if not ink[start : start + BAND_HEIGHT].any():
            continue
        columns = np.flatnonzero(ink[top:bottom].any(axis=0))
        left, right = max(0, int(columns[0]) - MARGIN), min(image.width, int(columns[-1]) + MARGIN)
        for own in filter(_is_legible, read(blanked.crop((left, top, right, bottom)), math.inf)):
            line = replace(own, corners=[corner + complex(left, top) for corner in own.corners])
            if start <= line.box().top + line.box().height / 2 < start + BAND_HEIGHT:
                new.append(line)
    return new


def _fine_strokes(ink: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """The ink in or near a cell that may hold small type. A line's short words lie beside such a cell."""
    from scipy.ndimage import binary_opening, maximum_filter

    height, width = CELL
    edges = np.add.reduceat(np.diff(ink, axis=1, prepend=False), range(0, ink.shape[1], width), 1, np.int32)
    # A line of type has clear rows above and below it. Hatching and photographs go on for longer.
    edges[binary_opening(edges > 0, np.ones((height, 1)))] = 0
    edges = np.add.reduceat(edges, range(0, len(edges), height))
    near = maximum_filter(edges >= FEWEST_EDGES, size=(3, 7))
    return np.asarray(ink & near.repeat(height, 0).repeat(width, 1)[: ink.shape[0], : ink.shape[1]])
