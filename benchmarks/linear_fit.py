"""Times the linear head's fit alone, and prints the seconds. It also runs against release 247ee76.

    python benchmarks/linear_fit.py labelled.csv --rows 10000

Each row joins halves of two of the table's texts, and of their reasoning. Its vectors are random, and as wide
as those of the `cpu` preset.
"""

import argparse
import csv
import time
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from m3h_local.records import Meme, Sections

LABELS, PENALTY = 6, 0.6


def spliced(texts: list[str], rows: int) -> list[str]:
    words = [text.split() for text in texts]
    pairs = np.random.default_rng(0).integers(len(texts), size=(rows, 2))
    return [" ".join(words[a][: len(words[a]) // 2] + words[b][len(words[b]) // 2 :]) for a, b in pairs]


def fit(memes: list[Meme], vectors: Any, states: Any, truth: Any) -> None:
    if not find_spec("m3h_local.heads"):
        features = import_module("m3h_local.classifier.features").Features(memes, vectors, states)
        import_module("m3h_local.classifier.linear").LinearHead.fit(
            features, 0 * states[:, 0, :1], truth, PENALTY
        )
        return
    from m3h_local.classifier.ridge.fitting import fit_head
    from m3h_local.stages.features.blocks import EMBEDDINGS, Features
    from m3h_local.stages.features.encoder_states import Encoder

    blocks = zip(
        (*EMBEDDINGS, *Encoder.blocks), (*vectors.swapaxes(0, 1), *states.swapaxes(0, 1)), strict=True
    )
    fit_head(Features(memes, dict(blocks)), truth, [meme.id for meme in memes], PENALTY)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("--columns", nargs=2, default=["ocr_text", "triples"], metavar=("TEXT", "REASONING"))
    parser.add_argument("--rows", type=int, default=10_000)
    flags = parser.parse_args()
    with flags.table.open(encoding="utf-8-sig", newline="") as file:
        table = list(csv.DictReader(file))
    texts = zip(*(spliced([row[name] for row in table], flags.rows) for name in flags.columns), strict=True)
    memes = [Meme(str(n), ocr_text=text, sections=Sections(why)) for n, (text, why) in enumerate(texts)]
    random = np.random.default_rng(0)
    vectors, states = (random.standard_normal((flags.rows, 2, width), np.float32) for width in (768, 3072))
    truth = np.eye(LABELS, dtype=bool)[random.integers(LABELS, size=flags.rows)]
    fit(memes[:50], vectors[:50], states[:50], truth[:50])  # The imports are not timed.
    start = time.perf_counter()
    fit(memes, vectors, states, truth)
    print(f"{time.perf_counter() - start:.3f}")


if __name__ == "__main__":
    main()
