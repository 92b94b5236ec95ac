"""The linear head in five folds of whole groups: macro-F1, calibration and, for two labels, AUROC.

python -m benchmarks.cross_validation memes.csv --task harmful.toml --column labels=harmful
"""

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.labelled_rows import Labelled, parser_for
from m3h_local import Prediction
from m3h_local.analysis.metrics import calibration_error
from m3h_local.data.splits import deal_folds

FOLDS = 5


def main() -> None:
    data = Labelled.read(parser_for(__doc__).parse_args())
    folds = np.array(deal_folds(data.memes, FOLDS, data.settings.seed))
    order, rows = list[int](), list[Prediction]()
    for fold in range(FOLDS):
        run, scored = (
            data.train(data.table(np.flatnonzero(folds != fold))),
            np.flatnonzero(folds == fold).tolist(),
        )
        order += scored
        rows += data.predict(run, data.table(scored))
    truth, scores = (
        data.truth[order],
        np.array([[row.scores[own] for own in data.task.labels] for row in rows]),
    )
    error = calibration_error(truth, scores, multi_label=data.task.multi_label)
    area = f", AUROC {roc_auc_score(truth[:, 0], scores[:, 0]):.3f}" if truth.shape[1] == 2 else ""
    print(
        f"{len(rows):,} rows: macro-F1 {data.macro_f1(order, rows):.1f}, calibration error {error:.3f}{area}"
    )


if __name__ == "__main__":
    main()
