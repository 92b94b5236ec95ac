"""Compares the fall in a score without the words that its evidence names, and without as many others.

python -m benchmarks.evidence labelled.csv --task anxiety
"""

import random
import re

import numpy as np

from benchmarks.labelled_rows import Labelled, parser_for

TRAINED, SCORED, REMOVED = 640, 100, 3


def without(text: str, words: list[str]) -> dict[str, str]:
    return {"text": re.sub(r"[\w'’]+", lambda found: "" if found[0].lower() in words else found[0], text)}


def main() -> None:
    data, draw = Labelled.read(parser_for(__doc__).parse_args()), random.Random(0)
    training, scored = data.split(TRAINED, 0, SCORED)
    run, cases = data.train(data.table(training)), []
    for row in data.predict(run, [{"text": data.memes[row].ocr_text} for row in scored]):
        named = row.evidence.words[:REMOVED] if row.evidence else []
        others = sorted(set(re.findall(r"[\w'’]{2,}", row.ocr_text.lower())) - set(named))
        if row.labels and named and len(others) > len(named):
            cases.append(
                (row, without(row.ocr_text, named), without(row.ocr_text, draw.sample(others, len(named))))
            )
    rows, *shortened = zip(*cases, strict=True)
    named_drop, other_drop = (
        np.array(
            [
                old.scores[old.labels[0]] - new.scores[old.labels[0]]
                for old, new in zip(rows, data.predict(run, own), strict=True)
            ]
        )
        for own in shortened
    )
    print(f"On {len(rows)} memes the score falls by {named_drop.mean():.3f} without the named words,")
    print(f"and by {other_drop.mean():.3f} without others.")
    print(f"It falls further without the named words for {(named_drop > other_drop).mean():.0%} of them.")


if __name__ == "__main__":
    main()
