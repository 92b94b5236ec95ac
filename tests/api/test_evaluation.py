import json

import pytest

from m3h_local import evaluate, predict
from tests.support.invented import anxiety_rows, write_rows


@pytest.mark.slow
def test_reposts_of_training_rows_are_scored_apart_without_a_warning(m3h, run, settings, tmp_path):
    # Every repost has the wrong label, and every new meme the right one.
    reposts = [
        {"id": f"again {row['id']}", "text": row["text"].upper(), "label": "EW"} for row in anxiety_rows()
    ]
    table = write_rows(tmp_path / "t.jsonl", reposts + anxiety_rows(16)[36:])
    result = m3h("evaluate", table, "--run", run, "--json")
    scores = json.loads(result.out)
    assert (scores["n"], scores["micro_f1"]) == (48, 0.25)
    assert (scores["unseen"]["n"], scores["unseen"]["macro_f1"]) == (12, 1)
    assert scores["intervals"]["micro_f1"] == pytest.approx([0.25 - 0.12, 0.25 + 0.12], abs=0.03)
    assert scores["per_label"]["Nervousness"] == {"f1": 0.4, "precision": 0.25, "recall": 1, "support": 4}
    assert scores["confusion"]["Excessive Worry"]["Nervousness"] == 12
    assert scores["confusion"]["Nervousness"]["Excessive Worry"] == 0
    doubts = [1 - max(row.scores.values()) for row in predict(table, run=run, settings=settings)[36:]]
    assert scores["unseen"]["calibration_error"] == pytest.approx(sum(doubts) / 12)
    assert "used for training" not in result.err
    assert (
        "12 rows unseen in training: macro-F1 100.0 [100.0, 100.0]"
        in m3h("evaluate", table, "--run", run).out
    )


def test_scoring_the_training_table_draws_a_warning(run, table, settings, caplog):
    result = evaluate(table, run=run, settings=settings)
    assert (result.used_for_training, result.used_for_tuning, result.unseen) == (30, 6, None)
    assert "30 were used for training and 6 for tuning" in caplog.text
