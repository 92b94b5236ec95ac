"""What the reasoner's answers add: with no label, and with a few in random draws.

    python -m benchmarks.answers labelled.csv --task codebook.toml

The baseline is the same command with `answers.ask=never`. No reasoning is written in either.
AUROC is the mean over the labels, without `none`; of two labels, it is the first's. With few labels, both
arms learn from the same draws.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from sklearn.metrics import roc_auc_score

import m3h_local as m3h
from benchmarks.labelled_rows import Labelled, parser_for


def figures(data: Labelled, rows: Sequence[int], predictions: Sequence[m3h.Prediction]) -> list[float]:
    aurocs = [
        roc_auc_score(truth, [row.scores.get(label, 0) for row in predictions])
        for label, truth in zip(data.task.labels, data.truth[rows].T, strict=True)
        if label in data.task.defined_labels and 0 < truth.mean() < 1
    ]
    aurocs = aurocs[:1] if len(data.task.labels) == 2 else aurocs
    asked = np.mean([row.answers is not None for row in predictions])
    return [data.macro_f1(rows, predictions), float(np.mean(aurocs)), 100 * float(asked)]


def measured(data: Labelled, size: int, seed: int, most_scored: int) -> list[float]:
    training, scored = data.split(size, seed, most_scored)
    if not size:
        return figures(data, scored, m3h.predict(data.table(scored), task=data.task, settings=data.settings))
    return figures(data, scored, data.predict(data.train(data.table(training)), data.table(scored)))


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[0, 20, 60])
    parser.add_argument("--draws", type=int, default=8)
    parser.add_argument("--scored", type=int, default=800)
    flags = parser.parse_args()
    data = Labelled.read(flags)
    asks = data.settings.answers.ask
    arms = [replace(data, settings=data.settings.updated({"answers.ask": own})) for own in ("never", asks)]
    print("| Labels | Macro-F1 | With answers | AUROC | With answers | Memes asked |\n" + "|---" * 6 + "|")
    for size in flags.sizes:
        seeds = range(flags.draws if size else 1)
        plain, asking = (
            np.mean([measured(arm, size, own, flags.scored) for own in seeds], 0) for arm in arms
        )
        scores = f"{plain[0]:.1f} | {asking[0]:.1f} | {plain[1]:.3f} | {asking[1]:.3f}"
        print(f"| {size} | {scores} | {asking[2]:.0f}% |", flush=True)


if __name__ == "__main__":
    main()
