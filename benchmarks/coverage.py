"""How often the 95% intervals of prevalence hold the truth, in simulated collections.

python -m benchmarks.coverage
"""

import argparse
from collections import defaultdict
from dataclasses import replace

import numpy as np

from m3h_local.analysis.prevalence import prevalence
from m3h_local.records import Prediction
from m3h_local.tasks import Task

TASK = Task(name="simulated", labels=dict.fromkeys("abcd", ""))
TRUE_SHARES = np.array([0.5, 0.3, 0.15, 0.05])
# A classifier that is right about seven times in ten, and whose errors favour the rare labels.
CONFUSION = 0.6 * np.eye(4) + 0.4 * np.array([0.1, 0.2, 0.3, 0.4])
_ROW = Prediction("", None, "ok", None, [], {}, False, "", "", None, "", "", "", None, [])


def coverage(
    memes: int, labelled: int, reposting: float, trials: int, known: int = 0
) -> dict[tuple[str, str], float]:
    """By unit and kind of interval, over trials and labels. `reposting` is the chance of each repost.

    The run was trained on `known` posts, which were picked from those that the classifier gets wrong.
    """
    random, names = np.random.default_rng(0), list(TASK.labels)
    rates = dict(zip(names, zip(TRUE_SHARES, TRUE_SHARES @ CONFUSION, strict=True), strict=True))
    hits = defaultdict(list)
    for _ in range(trials):
        true = random.choice(len(names), memes, p=TRUE_SHARES)
        given = (random.random(memes)[:, None] > CONFUSION[true].cumsum(axis=1)).sum(axis=1)
        posts = np.repeat(np.arange(memes), random.geometric(1 - reposting, memes))
        rows = [replace(_ROW, labels=[names[given[meme]]], group=str(meme)) for meme in posts]
        for at in np.flatnonzero(given[posts] != true[posts])[:known]:
            rows[at] = replace(rows[at], training_labels=[names[true[posts[at]]]])
        sample = random.choice(len(posts), labelled, replace=False)
        for share in prevalence(rows, TASK, {at: [names[true[posts[at]]]] for at in sample}).shares:
            assert share.corrected_interval
            truth, classified = rates[share.label]
            for kind, (low, high), target in (
                ("classified", share.interval, classified),
                ("uncorrected", share.interval, truth),
                ("corrected", share.corrected_interval, truth),
            ):
                hits[share.unit, kind].append(low <= target <= high)
    return {key: float(np.mean(own)) for key, own in hits.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    trials = parser.parse_args().trials
    cases = ((200, 30, 0, 0), (2000, 100, 0, 0), (2000, 100, 0.5, 0), (2000, 500, 0.5, 0), (400, 80, 0, 80))
    for memes, labelled, reposting, known in cases:
        print(f"{memes:,} memes, {labelled} posts labelled, {known} known, chance of a repost {reposting}")
        for (unit, kind), rate in coverage(memes, labelled, reposting, trials, known).items():
            print(f"  {rate:6.1%}  {kind}, by {unit}")


if __name__ == "__main__":
    main()
