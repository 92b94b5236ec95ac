"""Orders lines as a person reads a meme: a bubble or caption at a time, not straight across panels."""

import cmath
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations

from scipy.cluster.hierarchy import DisjointSet

# Type this many times smaller than its neighbour's is a watermark or a credit, not the same sentence.
SIZE_RATIO = 2.5


@dataclass(frozen=True)
class Box:
    text: str
    left: float
    top: float
    right: float
    bottom: float

    @property
    def height(self) -> float:
        return self.bottom - self.top


@dataclass(frozen=True)
class Line:
    text: str
    # As x + iy, clockwise from the top left.
    corners: Sequence[complex]
    confidence: float = 1.0

    @property
    def length(self) -> float:
        return max((box := self.box()).right - box.left, box.height)

    @property
    def sides(self) -> tuple[float, float]:
        """Along the text and across it, however it is turned."""
        one, other = (abs(corner - self.corners[0]) for corner in (self.corners[1], self.corners[-1]))
        return max(one, other), max(1, min(one, other))

    @property
    def is_upright(self) -> bool:
        return (box := self.box()).height < 1.5 * (box.right - box.left)

    def box(self, slant: float = 0) -> Box:
        """In a picture turned so that text of this slant is level."""
        points = [corner * cmath.rect(1, -slant) for corner in self.corners]
        across, down = [point.real for point in points], [point.imag for point in points]
        return Box(self.text, min(across), min(down), max(across), max(down))


def in_reading_order(lines: Sequence[Line]) -> str:
    """One line of output for each block of text."""
    touching = DisjointSet(range(len(lines)))
    for first, second in combinations(range(len(lines)), 2):
        if _same_block(*_debiased([lines[first], lines[second]])):
            touching.merge(first, second)
    blocks = [_merge([lines[index] for index in sorted(block)]) for block in touching.subsets()]
    return "\n".join(block.text for block in _by_rows(blocks))


def _debiased(lines: Sequence[Line]) -> list[Box]:
    """Upright boxes around slanted lines overlap, and would hide which comes first."""
    slant = cmath.phase(sum(line.corners[1] - line.corners[0] for line in lines))
    return [line.box(slant) for line in lines]


def _same_block(a: Box, b: Box) -> bool:
    height = min(a.height, b.height)
    gap_across = max(a.left, b.left) - min(a.right, b.right)
    gap_down = max(a.top, b.top) - min(a.bottom, b.bottom)
    stacked = gap_across < 0 and gap_down < 0.6 * height
    adjacent_words = gap_down < -0.6 * height and gap_across < 0.3 * height
    return (stacked or adjacent_words) and max(a.height, b.height) < SIZE_RATIO * height


def _merge(lines: list[Line]) -> Box:
    text = " ".join(box.text for box in _by_rows(_debiased(lines)))
    return Line(text, [corner for line in lines for corner in line.corners]).box()


def _by_rows(boxes: Iterable[Box]) -> list[Box]:
    """Top to bottom, and left to right among those that stand side by side."""
    rows: list[list[Box]] = []
    for box in sorted(boxes, key=lambda box: box.top):
        if rows and rows[-1][0].bottom - box.top > 0.5 * min(box.height, rows[-1][0].height):
            rows[-1].append(box)
        else:
            rows.append([box])
    return [box for row in rows for box in sorted(row, key=lambda box: box.left)]
