"""Orders lines as a person reads a meme: a bubble or caption at a time, not straight across panels."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

from scipy.cluster.hierarchy import DisjointSet


@dataclass(frozen=True)
class Line:
    text: str
    left: float
    top: float
    right: float
    bottom: float

    @property
    def height(self) -> float:
        return self.bottom - self.top


def in_reading_order(lines: Sequence[Line]) -> str:
    """One line of output for each block of text."""
    touching = DisjointSet(range(len(lines)))
    for first, second in combinations(range(len(lines)), 2):
        if _same_block(lines[first], lines[second]):
            touching.merge(first, second)
    blocks = [_merge([lines[index] for index in sorted(block)]) for block in touching.subsets()]
    return "\n".join(block.text for block in _by_rows(blocks))


def _same_block(a: Line, b: Line) -> bool:
    height = min(a.height, b.height)
    gap_across = max(a.left, b.left) - min(a.right, b.right)
    gap_down = max(a.top, b.top) - min(a.bottom, b.bottom)
    stacked = gap_across < 0 and gap_down < 0.6 * height
    adjacent_words = gap_down < -0.6 * height and gap_across < 0.3 * height
    return stacked or adjacent_words


def _merge(lines: list[Line]) -> Line:
    return Line(
        " ".join(line.text for line in _by_rows(lines)),
        min(line.left for line in lines),
        min(line.top for line in lines),
        max(line.right for line in lines),
        max(line.bottom for line in lines),
    )


def _by_rows(lines: list[Line]) -> list[Line]:
    """Top to bottom, and left to right among those that stand side by side."""
    rows: list[list[Line]] = []
    for line in sorted(lines, key=lambda line: line.top):
        if rows and rows[-1][0].bottom - line.top > 0.5 * min(line.height, rows[-1][0].height):
            rows[-1].append(line)
        else:
            rows.append([line])
    return [line for row in rows for line in sorted(row, key=lambda line: line.left)]
