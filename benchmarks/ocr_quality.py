"""Scores the text in a predictions file against a reference transcription.

    python benchmarks/ocr_quality.py predictions.jsonl reference.jsonl

The reference has one object a line, with `image` and `text`. Word-pair F1 also judges reading order.
"""

import argparse
import json
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from itertools import pairwise
from pathlib import Path
from statistics import mean

from m3h_local.data.groups import normalised_words


def texts_by_image(path: Path, field: str) -> dict[str, list[str]]:
    rows = map(json.loads, path.read_bytes().splitlines())
    return {Path(row["image"]).name: normalised_words(row[field]) for row in rows}


def f1(found: Iterable[Hashable], wanted: Iterable[Hashable]) -> float:
    ours, theirs = Counter(found), Counter(wanted)
    total = ours.total() + theirs.total()
    return 2 * (ours & theirs).total() / total if total else 1.0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("predictions", type=Path)
    parser.add_argument("reference", type=Path)
    arguments = parser.parse_args()
    found = texts_by_image(arguments.predictions, "ocr_text")
    wanted = texts_by_image(arguments.reference, "text")
    units: dict[str, Callable[[list[str]], Iterable[Hashable]]] = {"word": iter, "word-pair": pairwise}
    for name, split in units.items():
        score = mean(f1(split(words), split(wanted[image])) for image, words in found.items())
        print(f"{name} F1, mean of {len(found)} images: {score:.3f}")


if __name__ == "__main__":
    main()
