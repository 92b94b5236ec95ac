"""Labels from a task's definitions alone, adapted to the collection or not, beside plain cosines.

    python -m benchmarks.definitions labelled.csv --task codebook.toml

The baseline gives a meme the definition nearest to its text, once each label's cosines are standardised.
If the rows include `none`, it says that below whichever cutoff scores best on them.
"""

from collections.abc import Sequence

import numpy as np

import m3h_local as m3h
from benchmarks.labelled_rows import Labelled, parser_for
from m3h_local.analysis.metrics import f1_scores
from m3h_local.records import Indicators

CUTOFFS = (0.5, 0.8, 1.0, 1.25, 1.5, 2.0)
FOLDER_SIZE = 150


def macro_f1(data: Labelled, predicted: Indicators) -> float:
    return 100 * f1_scores(data.truth, predicted).macro_f1


def baseline(data: Labelled, labeller: m3h.Labeller) -> float:
    defined = data.task.defined_labels
    captions, definitions = (
        labeller.embed([{"text": text or "-"} for text in texts])["text_embedding"]
        for texts in ([meme.ocr_text for meme in data.memes], defined.values())
    )
    cosines = captions @ definitions.T
    matches = (cosines - cosines.mean(axis=0)) / cosines.std(axis=0)
    nearest = np.array(list(defined))[matches.argmax(axis=1)]
    choices = [
        np.where(matches.max(axis=1) > cutoff, nearest, data.task.catch_all or "")
        for cutoff in (CUTOFFS if data.task.catch_all else [-np.inf])
    ]
    return max(macro_f1(data, data.task.indicators([own] for own in chosen)) for chosen in choices)


def figures(data: Labelled, labeller: m3h.Labeller) -> list[float]:
    task, truth = data.task, data.truth

    def predicted(rows: Sequence[int]) -> list[m3h.Prediction]:
        return labeller.predict(data.table(rows)) if len(rows) else []

    def best(row: m3h.Prediction) -> str:
        return max(task.labels, key=row.scores.__getitem__)

    def share_none(rows: list[m3h.Prediction]) -> float:
        is_none = [task.defined_labels.keys().isdisjoint(row.labels) for row in rows]
        return 100 * float(np.mean(is_none)) if rows else np.nan

    rows = predicted(range(len(truth)))
    members = {
        label: np.flatnonzero(own)[:FOLDER_SIZE].tolist()
        for label, own in zip(task.labels, truth.T, strict=True)
    }
    recalls = [np.mean([best(row) == own for row in predicted(members[own])]) for own in task.defined_labels]
    return [
        macro_f1(data, task.indicators(row.labels for row in rows)),
        macro_f1(data, task.indicators([best(row)] for row in rows)),
        share_none(rows),
        share_none(predicted(members.get(task.catch_all or "", []))),
        100 * float(np.mean(recalls)),
    ]


def main() -> None:
    data = Labelled.read(parser_for(__doc__).parse_args())
    print(
        "| | Macro-F1 | With the best of the data's labels | None | None, in a folder of only those ", end=""
    )
    print("| Right, in a folder of one label |\n|---|---|---|---|---|---|")
    for adapt in (True, False):
        with m3h.Labeller(
            task=data.task, settings=data.settings.updated({"definitions.adapt": adapt})
        ) as own:
            cells = " | ".join(f"{figure:.1f}" for figure in figures(data, own))
            print(f"| {'Adapted' if adapt else 'Not adapted'} | {cells} |", flush=True)
            if not adapt:
                print(f"| Baseline | {baseline(data, own):.1f} |")


if __name__ == "__main__":
    main()
