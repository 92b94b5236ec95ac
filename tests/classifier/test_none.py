"""A meme may have none of a task's labels."""

import json

import numpy as np
import pandas
import pytest

from m3h_local import M3HError, Report, evaluate, inspect, predict, report, train
from m3h_local.data.task_files import load_task
from m3h_local.records import Meme
from m3h_local.stages.pipeline import Pipeline
from m3h_local.tasks import Task, background_table
from tests.support import codebook
from tests.support.invented import FILLERS, SYMPTOMS, anxiety_rows, depression_rows, read_rows, write_rows
from tests.support.reporting import cells, saved

LINEAR = {"classifier.head": "linear", "reasoner.engine": "none"}
ANXIETY = list(load_task("anxiety").labels)


def off_topic(count=12, start=0, **more):
    return [
        {"id": f"off{n}", "text": f"{FILLERS[n % 12]} pizza football xbox {n}", **more}
        for n in range(start, start + count)
    ]


@pytest.fixture
def fit(configure, tmp_path):
    def build(rows, task="anxiety", name="run", background=None, **overrides):
        settings = configure(LINEAR | overrides)
        return train(rows, task=task, out=tmp_path / name, settings=settings, background=background)

    return build


@pytest.mark.parametrize("head", ["linear", "bart", "blend"])
@pytest.mark.slow
def test_rows_marked_none_are_learnt_and_scored(fit, settings, head):
    spellings = ["none", "NONE", "None of these", "none of THESE"] * 3
    marked = [row | {"label": own} for row, own in zip(off_topic(), spellings, strict=True)]
    run = fit(anxiety_rows() + marked, **{"classifier.head": head, "training.epochs": 12})
    other, relevant = predict([*off_topic(1, 20), anxiety_rows(14)[-1]], run=run, settings=settings)
    assert (other.labels, relevant.labels) == (["none"], ["Impending Doom"])
    assert list(other.scores) == [*ANXIETY, "none"]
    assert other.relevance == pytest.approx(1 - other.scores["none"], abs=1e-5)
    assert other.relevance < 0.5 < relevant.relevance
    assert evaluate(marked, run=run, task="anxiety", settings=settings).per_label["none"].support == 12


@pytest.mark.slow
def test_a_run_that_cannot_say_none_is_marked_wrong_on_such_rows(run, settings, tmp_path, caplog):
    rows = [*anxiety_rows(16)[36:], *off_topic(4, label="none"), *off_topic(2, 9, label="")]
    scores = evaluate(rows, run=run, settings=settings, report=tmp_path / "page.html")
    assert (scores.n, scores.left_out, scores.per_label["none"].f1) == (16, {"no label": 2}, 0)
    assert scores.micro_f1 == 12 / 16
    assert "The run never predicted none" in caplog.text
    assert predict(rows[:1], run=run, settings=settings)[0].relevance is None


@pytest.mark.slow
def test_a_gate_turns_away_what_is_unlike_both_sets_and_more_for_a_scrape_that_is_off_topic(
    knowing_settings, tmp_path
):
    settings, labelled = knowing_settings.updated(LINEAR), codebook.rows(20, codebook.WORDS)
    scrape = codebook.rows(40, ["none"], seed=1)
    options = {"task": codebook.TASK, "settings": settings, "background": "starter"}
    plain = train(labelled, out=tmp_path / "plain", **options)
    strict = train(labelled, out=tmp_path / "strict", unlabelled=scrape, **options)
    again = train(from_run=strict, out=tmp_path / "again", settings=settings)
    assert {tuple(row.labels) for row in predict(scrape, run=plain, settings=settings)} == {("none",)}
    (pipeline := Pipeline(settings)).find_models()
    features = pipeline.features([Meme(row["id"], ocr_text=row["text"]) for row in labelled])
    usual, lower, kept = (run.classifier.gate.log_odds(features) for run in (plain, strict, again))
    assert lower.mean() < usual.mean() - 1 and kept == pytest.approx(lower, abs=1e-3)
    new = codebook.rows(30, codebook.WORDS, seed=2)
    assert np.mean([row.labels == ["none"] for row in predict(new, run=plain, settings=settings)]) < 0.15
    unlike = pipeline.features([Meme("a", ocr_text=scrape[0]["text"])])
    assert plain.classifier.gate.by_cues(unlike) < 0


def as_marks(rows):
    return [
        {"ocr_text": row["ocr_text"]}
        | {label: int(label in row["meme_depressive_categories"]) for label in SYMPTOMS}
        for row in rows
    ]


def test_zeros_beside_a_blank_do_not_say_none():
    zeros = {"text": "pizza"} | dict.fromkeys(load_task("depression").labels, 0)
    found = inspect(
        [zeros, zeros | {"Self-Harm": ""}, zeros | {"Self-Harm": "", "Feeling Down": 1}], task="depression"
    )
    assert (found.labels["none"], found.labels["Feeling Down"], found.left_out) == (1, 1, {"no label": 1})


@pytest.mark.parametrize("form", ["zeros", "empty list", "word"])
@pytest.mark.slow
def test_with_several_labels_none_is_the_empty_list(fit, settings, tmp_path, form):
    empty = ["none"] if form == "word" else []
    rows = depression_rows() + [
        {"ocr_text": r["text"], "meme_depressive_categories": empty} for r in off_topic()
    ]
    rows = [*(as_marks(rows) if form == "zeros" else rows), {"ocr_text": "not yet labelled"}]
    pandas.DataFrame(rows).to_csv(tmp_path / "t.csv", index=False)
    run = fit(tmp_path / "t.csv", "depression")
    assert run.manifest.left_out == {"no label": 1}
    other, relevant = predict([*off_topic(1, 20), {"text": "me sad rain"}], run=run, settings=settings)
    assert (other.labels, relevant.labels, list(other.scores)) == (
        [],
        ["Feeling Down"],
        list(run.task.labels),
    )
    assert "none" not in other.scores and other.relevance < 0.5 < relevant.relevance
    scores = evaluate(tmp_path / "t.csv", run=run, settings=settings)
    assert (scores.n, scores.macro_f1, "none" in scores.per_label) == (60, 1, False)


@pytest.mark.slow
def test_a_task_may_spell_none_its_own_way_or_ignore_it(fit, settings):
    rows = [*anxiety_rows(), *off_topic(label="none")]
    labels = load_task("anxiety").labels
    run = fit(rows, Task(name="own", labels=labels | {"None of these": ""}))
    (row,) = predict(off_topic(1, 20), run=run, settings=settings)
    assert (row.labels, len(row.scores), row.relevance < 0.5) == (["None of these"], 7, True)
    ignoring = Task(name="own", labels=labels, ignore=("None",))
    assert inspect(rows, task=ignoring, settings=settings).left_out == {"ignored label None": 12}
    with pytest.raises(M3HError, match="ignores none"):
        fit(rows, ignoring, "other", background="starter")


@pytest.mark.parametrize("task", ["anxiety", "depression"])
@pytest.mark.slow
def test_a_background_teaches_none_and_leaves_the_real_labels_as_they_were(fit, settings, task):
    rows = anxiety_rows() if task == "anxiety" else depression_rows()
    plain, gated = fit(rows, task, "plain"), fit(rows, task, background=[*off_topic(), rows[0]])
    assert gated.manifest.left_out == {"in the background, where it reposts a labelled meme": 1}
    probe = [*off_topic(4, 20), *rows[-4:]]
    probe = [{"text": row.get("text") or row["ocr_text"]} for row in probe]
    before, after = (predict(probe, run=run, settings=settings) for run in (plain, gated))
    nothing = ["none"] if task == "anxiety" else []
    assert [row.labels for row in after] == [nothing] * 4 + [row.labels for row in before[4:]]
    for old, new in zip(before, after, strict=True):
        expected = new.relevance * np.array(list(old.scores.values()))
        np.testing.assert_allclose([new.scores[label] for label in old.scores], expected, atol=1e-5)
    assert {"pizza", "football", "xbox"} <= set(after[0].evidence.words)


@pytest.mark.slow
def test_the_shipped_background_is_large_varied_and_declared(m3h, table, tmp_path):
    captions = [row["ocr_text"] for row in read_rows(background_table())]
    assert len(set(captions)) == len(captions) > 300
    flags = ["--task=anxiety", "--head=linear", "--train", table, "--out", tmp_path / "run"]
    assert "model-written" in m3h("train", *flags, "--background", "starter").err
    probe = write_rows(tmp_path / "p.jsonl", [{"text": "the pigeon ordered a sandwich at the bus stop"}])
    assert "1  none" in m3h("predict", probe, "--run", tmp_path / "run", "--out", tmp_path / "out.csv").out
    assert "it needs 5" in m3h("train", *flags, "--force", "--background", probe).err


@pytest.mark.slow
def test_reports_give_the_share_of_any_label_and_none_is_saved_once(fit, settings, page, tmp_path):
    run = fit([*anxiety_rows(), *off_topic(label="none")])
    posts = [*anxiety_rows(16)[36:], *off_topic(28, 20)]
    sample = [{"id": row["id"], "label": row.get("label", "None of these")} for row in posts[::2]]
    sample[-1]["label"] = "Nervousness"
    predict(posts, run=run, settings=settings, out=tmp_path / "p.csv")
    for known in ({}, {"task": "anxiety"}, {"run": run}):
        result = report(tmp_path / "p.csv", Report(tmp_path / "page.html", labelled=sample), **known)
        share = result.any_label[0]
        assert (share.share, share.corrected) == (0.3, pytest.approx(0.35, abs=0.03))
        assert share.corrected_interval[0] < 0.35 < share.corrected_interval[1]

    page.goto((tmp_path / "page.html").as_uri())
    assert cells(page, "#shares")["any label"][0].startswith("30.0")
    assert cells(page, "#corrected")["any label"][0].startswith(f"{100 * share.corrected:.1f}")
    first = page.locator("#cards article").first
    assert first.locator("input").count() == 7
    first.get_by_label("none").check()
    assert json.loads(saved(page, tmp_path / "c.jsonl").read_text())["labels"] == ["none"]
