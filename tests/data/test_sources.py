"""One run serves any source of reasoning, or none."""

import numpy as np
import pytest

from m3h_local import M3HError, evaluate, load_run, predict, train
from m3h_local.classifier.bart.backbone import Backbone
from m3h_local.classifier.bart.fine_tuning import FineTuning
from m3h_local.classifier.bart.learner import draw_epochs
from m3h_local.classifier.source_weights import UNSEEN_SOURCE_WEIGHT
from tests.support.invented import (
    FILLERS,
    TOPICS,
    anxiety_rows,
    depression_rows,
    read_rows,
    source_rows,
    write_rows,
)
from tests.support.overrides import NO_PRIOR


def from_source(rows, source):
    return [row | {"reasoning_source": source} for row in rows]


def scores(rows):
    return np.array([list(row.scores.values()) for row in rows])


@pytest.fixture
def fit(configure, tmp_path):
    def build(name, rows, *views, task="anxiety", **overrides):
        tables = [write_rows(tmp_path / f"{name}{n}.jsonl", own) for n, own in enumerate((rows, *views))]
        settings = configure({"classifier.head": "linear", **overrides})
        return train(tables[0], task=task, out=tmp_path / name, views=tables[1:], settings=settings)

    return build


@pytest.mark.parametrize("task", ["anxiety", "depression"])
@pytest.mark.slow
def test_without_reasoning_a_run_is_the_one_trained_without(fit, configure, tmp_path, task):
    rows = anxiety_rows() if task == "anxiety" else [row | {"reasoning": "Low."} for row in depression_rows()]
    reasoned, plain = fit("a", rows, task=task), fit("b", rows, task=task, **{"reasoner.engine": "none"})
    expected = predict(tmp_path / "a0.jsonl", run=plain, settings=configure())
    for overrides, weight in (({"reasoner.engine": "none"}, None), ({"reasoning_weight": 0}, 0)):
        found = predict(tmp_path / "a0.jsonl", run=reasoned, settings=configure(overrides))
        np.testing.assert_allclose(scores(found), scores(expected), atol=1e-3)
        assert [(row.labels, row.reasoning_weight) for row in found] == [
            (row.labels, weight) for row in expected
        ]


@pytest.mark.slow
def test_an_unseen_source_counts_in_part_and_the_output_says_so(m3h, run, configure, tmp_path):
    rows = anxiety_rows(2)
    table = write_rows(
        tmp_path / "t.jsonl", [*from_source(rows[:3], "new"), rows[3], {"id": 1, "text": "me"}]
    )
    result = m3h("predict", table, "--run", run, "--out", tmp_path / "out.jsonl")
    known = load_run(run).manifest.weighing.by_source["supplied:reasoning"]
    found = read_rows(tmp_path / "out.jsonl")
    assert [row["reasoning_weight"] for row in found] == [*[UNSEEN_SOURCE_WEIGHT] * 3, known, None]
    assert f"Reasoning from new has a weight of {UNSEEN_SOURCE_WEIGHT}" in result.err

    alone, whole = (
        scores(predict(table, run=run, settings=configure({"reasoning_weight": weight}))) for weight in (0, 1)
    )
    assert np.abs(alone - whole)[:3].max() > 0.0005
    mixed = (whole**UNSEEN_SOURCE_WEIGHT * alone ** (1 - UNSEEN_SOURCE_WEIGHT))[0]
    assert list(found[0]["scores"].values()) == pytest.approx(mixed / mixed.sum(), abs=2e-5)


@pytest.mark.slow
def test_a_source_that_misleads_on_validation_gets_no_weight(m3h, configure, tmp_path):
    def rows(kind, first, last):
        pairs = zip(anxiety_rows(last), source_rows(kind, last), strict=True)
        # Every second caption says nothing, so the reasoning matters.
        return [vague | {"text": (vague, row)[n % 2]["text"]} for n, (row, vague) in enumerate(pairs)][
            3 * first :
        ]

    training = write_rows(tmp_path / "t.jsonl", from_source(rows("telling", 0, 24), "good"))
    view = write_rows(
        tmp_path / "w.jsonl", from_source(rows("telling", 0, 24) + rows("misleading", 24, 48), "bad")
    )
    validation = write_rows(tmp_path / "v.jsonl", from_source(rows("telling", 24, 48), "good"))
    flags = ["--task=anxiety", "--head=linear", "--train", training, "--validation", validation]
    assert "bad 0, good " in m3h("train", *flags, "--view", view, "--out", tmp_path / "run").out
    result = m3h("predict", view, "--run", tmp_path / "run", "--out", tmp_path / "out.jsonl")
    assert "Reasoning from bad has no weight: the labels rest on the text alone." in result.err
    found = read_rows(tmp_path / "out.jsonl")
    alone = predict(view, run=tmp_path / "run", settings=configure({"reasoner.engine": "none"}))
    assert [(row["scores"], row["reasoning_weight"]) for row in found] == [(row.scores, 0) for row in alone]
    assert all(row["mental_state"] for row in found)


@pytest.mark.slow
def test_a_view_teaches_its_words_and_stays_on_its_meme_s_side_of_the_split(fit, settings, tmp_path):
    rows, words = anxiety_rows(), dict(zip(TOPICS, ("xqz xqz", "vvk vvk", "jjy jjy"), strict=True))
    view = [{"id": row["id"], "text": f"{words[row['label']]} {FILLERS[0]}", "label": "?"} for row in rows]
    run = fit("run", rows, [*view, {"id": "stray", "text": "stray"}])
    probe = write_rows(tmp_path / "probe.jsonl", [{"text": word} for word in words.values()])
    assert [row.labels for row in predict(probe, run=run, settings=settings)] == [[label] for label in words]

    sizes = {name: record.rows for name, record in run.manifest.data.items()}
    assert sizes == {"training": 30, "validation": 6, "views": 36}
    seen = write_rows(
        tmp_path / "seen.jsonl", [own | {"label": row["label"]} for own, row in zip(view, rows, strict=True)]
    )
    scored = evaluate(seen, run=run, settings=settings)
    assert (scored.used_for_training, scored.used_for_tuning) == (30, 6)


def test_bart_meets_every_view_and_no_view_retrieves_its_own_meme(fit, monkeypatch):
    shown, fitted, prompts, bart_fit = [], [], Backbone.prompts, FineTuning.run

    def watch_prompts(self, features):
        shown.extend(zip(features.memes, features.neighbors, strict=True))
        return prompts(self, features)

    def watch_fit(self, training, *rest):
        fitted.extend(
            self.backbone.tokenizer.decode(p).partition("Similar")[0]
            for own in training.by_epoch
            for p in own
        )
        return bart_fit(self, training, *rest)

    monkeypatch.setattr(Backbone, "prompts", watch_prompts)
    monkeypatch.setattr(FineTuning, "run", watch_fit)
    rows = anxiety_rows()
    reasons = [{"id": row["id"], "reasoning": "Mental State: Uneasy."} for row in rows]
    texts = [{"id": row["id"], "text": row["text"] + " watermark"} for row in rows]
    fit("run", rows, reasons, texts, **{"classifier.head": "bart", "training.reasoning_dropout": 0.5})
    assert all(meme.id != match.example.id for meme, matches in shown for match in matches)
    kinds = {tuple(word in prompt for word in ("Text:", "Tense", "Uneasy", "watermark")) for prompt in fitted}
    assert kinds == {(1, 1, 0, 0), (1, 0, 1, 0), (1, 0, 0, 1), (1, 0, 0, 0)}


def test_reasoning_is_dropped_at_its_rate_and_anew_each_epoch():
    first, second = draw_epochs([["usual"]] * 2000, [["bare"]] * 1000 + [[]] * 1000, 0.25, epochs=2, seed=0)
    assert first != second
    assert (first[:1000].count("bare"), first[1000:].count("bare")) == (pytest.approx(250, abs=40), 0)


@pytest.mark.slow
def test_a_view_can_bring_the_only_reasoning(fit, settings, tmp_path):
    rows = source_rows("telling")
    run = fit("run", [{k: v for k, v in row.items() if k != "reasoning"} for row in rows], rows)
    assert evaluate(tmp_path / "run1.jsonl", run=run, settings=settings).macro_f1 == 1


@pytest.mark.slow
def test_the_paper_s_recipe_trusts_all_reasoning(fit, configure, tmp_path):
    assert not configure(preset="paper").training.any_source
    run = fit("run", anxiety_rows(), **{"training.any_source": False})
    table = write_rows(tmp_path / "t.jsonl", from_source(anxiety_rows(1), "new"))
    assert {row.reasoning_weight for row in predict(table, run=run, settings=configure())} == {1}


def test_a_refusal_in_a_table_is_no_reasoning(run, settings, tmp_path, caplog):
    row = anxiety_rows()[0]
    table = write_rows(
        tmp_path / "t.jsonl", [row | {"reasoning": "I'm sorry, I can't do that."}, row | {"reasoning": ""}]
    )
    refused, blank = predict(table, run=run, settings=settings)
    assert refused == blank
    assert "The reasoning of 1 row is a refusal" in caplog.text


@pytest.mark.parametrize(
    ("view", "message"),
    [
        ([{"id": "x", "text": "a"}], "has none of the labelled memes' ids"),
        ([{"id": "N0", "text": "a"}] * 2, "repeats the ids N0"),
        ([{"text": "a"}], "has no id column"),
    ],
)
def test_a_view_that_cannot_be_joined_is_refused(fit, view, message):
    with pytest.raises(M3HError, match=message):
        fit("run", anxiety_rows(), view)


@pytest.mark.slow
def test_ten_corrections_in_another_reasoner_s_style_do_not_take_over_a_run(configure, tmp_path):
    style = "Mental State: The main character seems to feel something, as the picture suggests."
    settings = configure({"classifier.head": "linear"})
    # Half of the captions say nothing, so the reasoning has much to decide.
    rows = [
        row | {"text": own["text"]} if n % 2 else row
        for n, (row, own) in enumerate(zip(source_rows("telling", 24), anxiety_rows(24), strict=True))
    ]
    local = [row | {"id": f"x{row['id']}", "reasoning": style, "reasoning_source": "local"} for row in rows]
    corrections = [row for row in local if row["label"] == "Nervousness"][:10]
    run = train(rows, task="anxiety", out=tmp_path / "run", settings=settings, add=[corrections])
    others = [row for row in local[1::2] if row["label"] != "Nervousness"]
    assert [row.labels for row in predict(others, run=run, settings=settings)] == [
        [row["label"]] for row in others
    ]
    # Even at full weight, the style itself says nothing.
    for row in predict(others, run=run, settings=settings.updated({"reasoning_weight": 1})):
        assert row.evidence.shares["reasoning"] < 0.05


def test_a_source_that_validation_cannot_judge_counts_as_a_new_one(configure, tmp_path):
    rows = anxiety_rows(30)
    training = from_source(rows[:33], "main") + from_source(rows[33:36], "rare")
    settings, validation = configure({"classifier.head": "linear"}), from_source(rows[36:], "main")
    run = train(training, validation=validation, task="anxiety", out=tmp_path / "run", settings=settings)
    assert run.manifest.weighing.by_source["rare"] == UNSEEN_SOURCE_WEIGHT


@pytest.mark.slow
def test_training_names_the_labels_that_are_too_rare_or_never_predicted(m3h, tmp_path):
    rows = [*anxiety_rows(), {"id": "r", "text": anxiety_rows()[0]["text"] + " too", "label": "Restlessness"}]
    table = write_rows(tmp_path / "t.jsonl", rows)
    flags = ["--task=anxiety", "--head=linear", "--set=training.balanced=false"]
    result = m3h("train", *flags, "--train", table, "--out", tmp_path / "run")
    assert "Too few rows to learn well: Restlessness (1)." in result.err
    assert "Never predicted while the run was tuned: Restlessness." in result.err
    assert "leaving out one group at a time" in result.out


@pytest.mark.overrides(NO_PRIOR)
@pytest.mark.slow
def test_the_style_of_corrected_captions_does_not_become_their_label(configure, tmp_path):
    def scraped(rows):
        return [
            row | {"id": f"x{row['id']}", "text": f"{row['text']} POSTED BY MEMEPAGE 24/7 FOLLOW FOR MORE"}
            for row in rows
        ]

    rows, settings = anxiety_rows(24), configure({"classifier.head": "linear", "reasoner.engine": "none"})
    corrections = scraped([row for row in rows if row["label"] == "Nervousness"][:10])
    run = train(rows, task="anxiety", out=tmp_path / "run", settings=settings, add=[corrections])
    found = predict(scraped(rows), run=run, settings=settings)
    assert [row.labels for row in found] == [[row["label"]] for row in rows]
