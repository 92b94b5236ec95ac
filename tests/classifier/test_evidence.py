"""A prediction says what decided it, and a score stands beside simple baselines."""

import random

import pandas
import pytest

from m3h_local import M3HError, evaluate, load_run, predict, train
from m3h_local.data.predictions import parse_predictions, read_predictions_table
from tests.support.invented import FILLERS, TOPICS, anxiety_rows, depression_rows, source_rows
from tests.support.overrides import NO_PRIOR

LINEAR = {"classifier.head": "linear"}


@pytest.mark.overrides(NO_PRIOR)
@pytest.mark.slow
def test_removing_the_named_words_lowers_the_score_more_than_removing_others(configure, tmp_path):
    draw, settings = random.Random(0), configure(LINEAR)
    rows = [
        {
            "text": " ".join(draw.sample([*draw.sample(FILLERS, 4), *draw.sample(topic.split(), 2)], 6)),
            "label": label,
        }
        for _ in range(25)
        for label, topic in TOPICS.items()
    ]
    run = train(rows[:60], task="anxiety", out=tmp_path / "run", settings=settings)
    for row in predict(rows[60:], run=run, settings=settings):
        words, named = row.ocr_text.split(), row.evidence.words[:2]
        assert set(named) <= set(TOPICS[row.labels[0]].split())
        others = [word for word in words if word not in named][:2]
        cut = [{"text": " ".join(word for word in words if word not in gone)} for gone in (named, others)]
        without_named, without_others = predict(cut, run=run, settings=settings)
        assert without_named.scores[row.labels[0]] < without_others.scores[row.labels[0]] - 0.2


@pytest.mark.overrides(NO_PRIOR)
@pytest.mark.slow
def test_the_shares_name_the_part_that_tells(configure, tmp_path):
    settings = configure(LINEAR)
    vague = [row | {"reasoning": "Mental State: Tense."} for row in anxiety_rows()]
    for rows, part in ((source_rows("telling"), "reasoning"), (vague, "text")):
        run = train(rows, task="anxiety", out=tmp_path / part, settings=settings)
        for row in predict(rows[:6], run=run, settings=settings):
            assert (row.evidence.shares[part] > 0.9, row.evidence.coverage) == (True, 1)
            assert sum(row.evidence.shares.values()) == pytest.approx(1, abs=0.01)


@pytest.mark.slow
def test_it_says_how_much_of_a_blend_it_covers_and_bart_alone_has_none(run, configure, table, tmp_path):
    blend = load_run(run)
    for weight, low, high in ((0, 1, 1), (10**5, 0, 0.1)):
        blend.manifest.decision.weights["bart"] = weight
        rows = predict(table, run=blend, settings=configure({"reasoning_weight": 1}))
        assert all(low <= row.evidence.coverage <= high for row in rows)
    bart = train(table, task="anxiety", out=tmp_path / "run", settings=configure({"classifier.head": "bart"}))
    assert predict(table, run=bart, settings=configure())[0].evidence is None


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet"])
def test_it_survives_each_format(run, settings, tmp_path, suffix):
    rows = predict(
        [*anxiety_rows(1), {"id": "empty"}], run=run, settings=settings, out=tmp_path / f"p.{suffix}"
    )
    assert parse_predictions(read_predictions_table(tmp_path / f"p.{suffix}"), None)[0] == rows


def test_the_gallery_shows_it(run, settings, page, tmp_path):
    blend = load_run(run)
    for decision in (blend.manifest.decision, blend.manifest.weighing.text_decision):
        decision.weights["bart"] = 1
    (row,) = predict(anxiety_rows()[:1], run=blend, settings=settings, report=tmp_path / "page.html")
    page.goto((tmp_path / "page.html").as_uri())
    assert page.locator(".evidence mark").all_inner_texts() == row.evidence.words != []
    shown = page.inner_text(".evidence")
    assert f"text {row.evidence.shares['text']:.0%}" in shown and "of the blend" in shown


@pytest.mark.slow
def test_a_table_puts_the_run_beside_the_majority_class_and_tfidf(m3h, configure, tmp_path):
    rows, settings = source_rows("telling", 16), configure(LINEAR)
    run = train(rows[:36] + rows[:36:3], task="anxiety", out=tmp_path / "run", settings=settings)
    for suffix in ("csv", "csv", "md", "tex"):
        scores = evaluate(rows[36:], run=run, settings=settings, table=tmp_path / f"scores.{suffix}")
    table = pandas.read_csv(tmp_path / "scores.csv").set_index("Model")
    assert table["Macro-F1"]["Majority class"] == 16.7
    assert table["F1: Nervousness"]["Majority class"] == 50
    assert table["Macro-F1"]["TF-IDF and logistic regression"] < 50
    assert table["Macro-F1"]["m3h, linear"] == 100 * scores.macro_f1 == 100
    assert "| Majority class | 16.7 [" in (tmp_path / "scores.md").read_text()
    assert "Majority class & 16.7 [".replace("[", "{[}") in (tmp_path / "scores.tex").read_text()


@pytest.mark.slow
def test_the_baselines_serve_several_labels_and_no_table_of_the_users_is_lost(configure, tmp_path):
    rows, settings = depression_rows(), configure(LINEAR)
    run = train(rows[:36], task="depression", out=tmp_path / "run", settings=settings)
    evaluate(rows[36:], run=run, settings=settings, table=tmp_path / "scores.csv")
    assert pandas.read_csv(tmp_path / "scores.csv")["Macro-F1"].tolist()[1:] == [100, 100]
    (tmp_path / "mine.csv").write_text("text,label\n")
    for name, message in (("mine.csv", "would be lost"), ("scores.txt", "Give --table a")):
        with pytest.raises(M3HError, match=message):
            evaluate(rows, run=run, settings=settings, table=tmp_path / name)
