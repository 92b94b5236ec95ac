"""Tells writing that the recogniser could not read from writing that it could."""

import math
from collections.abc import Sequence
from typing import NamedTuple
from unicodedata import east_asian_width

from PIL import Image

from m3h_local.stages.ocr.reading_order import Line, in_reading_order

# Another script is read with little confidence, or as the few letters that look like Latin ones. Real text
# has about two letters in a stretch as long as its line is high.
LEAST_CONFIDENCE, FEWEST_LETTERS = 0.85, 0.9
# The detector also finds faces and patterns, which are seldom so much longer than they are high.
LEAST_ELONGATION = 1.5
# Writing is unread if it is this share of all the writing, and this share of the picture.
SHARE_OF_WRITING, SHARE_OF_PICTURE = 0.5, 0.01


class Transcript(NamedTuple):
    text: str
    is_unread: bool = False


def transcript(lines: Sequence[Line], image: Image.Image, min_confidence: float) -> Transcript:
    """Where the writing is unread, even what passes `min_confidence` is mostly nonsense."""
    writing = [own for own in lines if own.sides[0] >= LEAST_ELONGATION * own.sides[1]]
    lost = area([own for own in writing if not is_read(own)])
    is_unread = lost > max(SHARE_OF_WRITING * area(writing), SHARE_OF_PICTURE * image.width * image.height)
    kept = filter(is_read, writing) if is_unread else lines
    return Transcript(
        in_reading_order([own for own in kept if own.text and own.confidence >= min_confidence]), is_unread
    )


def is_read(line: Line) -> bool:
    letters = sum(2 if east_asian_width(own) == "W" else 1 for own in line.text if not own.isspace())
    return line.confidence >= LEAST_CONFIDENCE and letters * line.sides[1] >= FEWEST_LETTERS * line.sides[0]


def area(lines: Sequence[Line]) -> float:
    return sum(math.prod(own.sides) for own in lines)
