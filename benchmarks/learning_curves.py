"""The linear head against balanced logistic regression, on random draws of a few labelled memes.

    python -m benchmarks.learning_curves labelled.csv --task anxiety

The baseline is given every advantage: its features and its penalty are the best on the scored rows.
With no label, m3h adapts to the scored rows. With some, it does so only in the column `--unlabelled`.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from sklearn.linear_model import LogisticRegression

import m3h_local as m3h
from benchmarks.labelled_rows import Labelled, parser_for
from m3h_local.analysis.metrics import f1_scores
from m3h_local.records import Floats
from m3h_local.stages.features.blocks import unit

PENALTIES = (1, 10, 100)


def baselines(
    data: Labelled, blocks: Mapping[str, Floats], training: Sequence[int], scored: Sequence[int]
) -> Iterator[tuple[str, float]]:
    inputs, truth = {"text": blocks["text_embedding"]}, data.truth
    if "picture" in blocks:
        inputs |= {
            "picture": unit(blocks["picture"]),
            "both": np.hstack([inputs["text"], unit(blocks["picture"])]),
        }
    for name, vectors in inputs.items():
        for inverse_penalty in PENALTIES:
            model = LogisticRegression(C=inverse_penalty, class_weight="balanced", max_iter=500)
            predicted, known, unknown = np.zeros_like(truth[scored]), vectors[training], vectors[scored]
            if data.task.multi_label:
                for column in np.flatnonzero(truth[training].any(axis=0)):
                    predicted[:, column] = model.fit(known, truth[training, column]).predict(unknown)
            else:
                predicted[
                    range(len(scored)), model.fit(known, truth[training].argmax(axis=1)).predict(unknown)
                ] = True
            yield f"{name}, C={inverse_penalty}", 100 * f1_scores(truth[scored], predicted).macro_f1


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[0, 20, 40, 160, 640])
    parser.add_argument("--draws", type=int, default=5)
    parser.add_argument("--scored", type=int, default=800)
    flags = parser.parse_args()
    data = Labelled.read(flags)
    with m3h.Labeller(data.train(data.table(data.split(40, 0, 0)[0])), settings=data.settings) as labeller:
        blocks = labeller.embed(data.table(range(len(data.memes))))
    print(
        "| Labels | m3h | Range | With --unlabelled | Best baseline | Its features | Lead |"
        + "\n"
        + "|---" * 7
        + "|"
    )
    for size in flags.sizes:
        ours, adapted, theirs = list[float](), list[float](), defaultdict(list)
        for seed in range(flags.draws):
            training, scored = data.split(size, seed, flags.scored)
            if not size:
                ours.append(
                    data.macro_f1(
                        scored, m3h.predict(data.table(scored), task=data.task, settings=data.settings)
                    )
                )
                continue
            for scores, unlabelled in ((ours, None), (adapted, data.table(scored))):
                run = data.train(data.table(training), unlabelled=unlabelled)
                scores.append(data.macro_f1(scored, data.predict(run, data.table(scored))))
            for name, score in baselines(data, blocks, training, scored):
                theirs[name].append(score)
        mean, cells = np.mean(ours), ["", "", "", ""]
        if size:
            best, name = max((np.mean(scores), name) for name, scores in theirs.items())
            cells = [f"{np.mean(adapted):.1f}", f"{best:.1f}", name, f"{mean - best:+.1f}"]
        print(
            f"| {size} | {mean:.1f} | {min(ours):.1f} to {max(ours):.1f} | {' | '.join(cells)} |", flush=True
        )


if __name__ == "__main__":
    main()
