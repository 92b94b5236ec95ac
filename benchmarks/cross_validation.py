"""The linear head in five folds of whole groups: macro-F1, calibration and, for two labels, AUROC.

python -m benchmarks.cross_validation memes.csv --task harmful.toml --column labels=harmful
"""

from collections import defaultdict

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from benchmarks.labelled_rows import Labelled, parser_for
from m3h_local import Labeller, Prediction
from m3h_local.analysis.metrics import calibration_error, f1_scores
from m3h_local.data.splits import deal_folds
from m3h_local.stages.features.blocks import unit

FOLDS, STRENGTHS = 5, (0.1, 1, 10)


def main() -> None:
    data = Labelled.read(parser_for(__doc__).parse_args())
    folds = np.array(deal_folds(data.memes, FOLDS, data.settings.seed))
    order, rows, baselines = list[int](), list[Prediction](), defaultdict[float, list[int]](list)
    for fold in range(FOLDS):
        run, scored = (
            data.train(data.table(np.flatnonzero(folds != fold))),
            np.flatnonzero(folds == fold).tolist(),
        )
        order += scored
        rows += data.predict(run, data.table(scored))
        with Labeller(run, settings=data.settings) as labeller:
            blocks = labeller.embed(data.table(range(len(data.memes))))
        vectors = np.hstack([unit(blocks[name]) for name in ("text_embedding", "picture") if name in blocks])
        for strength in () if data.task.multi_label else STRENGTHS:
            model = LogisticRegression(C=strength, class_weight="balanced", max_iter=2000)
            model.fit(vectors[folds != fold], data.truth[folds != fold].argmax(axis=1))
            baselines[strength] += model.predict(vectors[scored]).tolist()
    truth, scores = (
        data.truth[order],
        np.array([[row.scores[own] for own in data.task.labels] for row in rows]),
    )
    error = calibration_error(truth, scores, multi_label=data.task.multi_label)
    area = f", AUROC {roc_auc_score(truth[:, 0], scores[:, 0]):.3f}" if truth.shape[1] == 2 else ""
    print(
        f"{len(rows):,} rows: macro-F1 {data.macro_f1(order, rows):.1f}, calibration error {error:.3f}{area}"
    )
    for strength, chosen in baselines.items():
        score = f1_scores(truth, np.eye(truth.shape[1], dtype=bool)[chosen]).macro_f1
        print(f"Logistic regression on the embedding and the picture, C={strength:g}: {100 * score:.1f}")


if __name__ == "__main__":
    main()
