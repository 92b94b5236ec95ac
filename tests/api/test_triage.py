"""Reasoning about only some memes."""

import numpy as np
import pytest
from scipy.special import logit

from m3h_local import load_settings, predict, train
from m3h_local.api.prediction import triage
from m3h_local.classifier.verdicts import Verdicts
from m3h_local.tasks import Task
from tests.support.codebook import TASK, WORDS, rows
from tests.support.invented import draw_caption


@pytest.fixture
def settings(knowing_settings, tmp_path):
    return knowing_settings.updated({"cache": tmp_path / "cache", "reasoner.engine": "local"})


def pictured(data, folder):
    return [row | {"image": str(draw_caption(folder / f"{row['id']}.png", row["id"]))} for row in data]


def reasoned(data):
    return [row | {"reasoning": f"Mental State: {row['text']}"} for row in data]


@pytest.mark.slow
def test_only_relevant_memes_are_shown_to_the_reasoner_and_the_others_say_so(settings, tmp_path, asked):
    data = pictured(rows(3, ("chess", "none", "none", "none"))[:12], tmp_path)
    data = [row | {"id": str(number)} for number, row in enumerate(data)]
    found = predict(data, task=TASK, settings=settings)
    assert sum(map(len, asked)) == 3
    assert [(row.labels, row.reasoning_source) for row in found] == [
        ([row["label"]], "local:llava" if row["label"] == "chess" else "skipped") for row in data
    ]
    whole = predict(data, task=TASK, settings=settings.updated({"reason_for": "all"}))
    assert [(row.scores, row.group) for row in found] == [(row.scores, row.group) for row in whole]


def test_only_a_close_call_is_reasoned_about_and_its_reasoning_settles_it(settings, tmp_path):
    run = train(reasoned(rows(15, WORDS)), task=TASK, out=tmp_path / "run", settings=settings)
    close = {"text": "mast rook", "reasoning": "Mental State: keel anchor harbour"}
    data = [
        *reasoned(rows(2, WORDS, seed=1)),
        close,
        {"text": "", "reasoning": "Mental State: flour yeast dough"},
    ]
    found, whole = (
        predict(data, run=run, settings=settings.updated({"reason_for": own})) for own in ("unsure", "all")
    )
    assert [row.reasoning_source for row in found] == ["skipped"] * 6 + ["supplied:reasoning"] * 2
    assert [row.labels for row in found] == [row.labels for row in whole]


@pytest.mark.parametrize(("labels", "is_told"), [(WORDS, True), ((*WORDS, "none"), False)])
@pytest.mark.slow
def test_a_run_that_cannot_say_none_says_why_nothing_is_skipped(settings, tmp_path, caplog, labels, is_told):
    run = train(reasoned(rows(4, labels)), task=TASK, out=tmp_path / "run", settings=settings)
    predict(reasoned(rows(1, WORDS)), run=run, settings=settings.updated({"reason_for": "relevant"}))
    assert ("relevant skips no meme" in caplog.text) == is_told


@pytest.mark.slow
def test_a_run_that_cannot_say_none_reasons_about_all_and_names_the_quicker_way(
    settings, tmp_path, caplog, monkeypatch
):
    run = train(reasoned(rows(4, WORDS)), task=TASK, out=tmp_path / "run", settings=settings)
    monkeypatch.setattr(triage, "LONG_JOB", 3)
    with caplog.at_level("INFO", "m3h"):
        found = predict(pictured(rows(1, WORDS), tmp_path), run=run, settings=settings)
    assert {row.reasoning_source for row in found} == {"local:llava"}
    assert "--reason-for unsure skips" in caplog.text and "skips no meme" not in caplog.text


@pytest.mark.slow
def test_by_default_supplied_reasoning_is_kept_even_for_an_irrelevant_meme(settings, tmp_path):
    data = [*reasoned(rows(1, ["none"])), *pictured(rows(1, ["none", "chess"], seed=1), tmp_path)]
    sources = [row.reasoning_source for row in predict(data, task=TASK, settings=settings)]
    assert sources == ["supplied:reasoning", "skipped", "local:llava"]


@pytest.mark.slow
def test_the_paper_preset_reasons_about_every_meme_and_asks_nothing(knowing, tmp_path):
    settings = load_settings("paper", overrides=knowing | {"reasoner.engine": "local", "cache": tmp_path})
    found = predict(pictured(rows(1), tmp_path), task=TASK, settings=settings)
    assert [(row.reasoning_source, row.answers) for row in found] == [("local:llava", None)] * 4


@pytest.mark.slow
def test_an_early_export_holds_every_meme_that_is_read_and_waits_for_no_reasoning(settings, tmp_path, asked):
    data = pictured(rows(2), tmp_path)
    predict(data[:4], task=TASK, settings=settings)
    calls = len(asked)
    found = predict(data, task=TASK, settings=settings, finished_only=True)
    assert len(asked) == calls
    # Leaving out those that await reasoning would leave too many `none`.
    assert [row.reasoning_source for row in found] == [
        *["local:llava"] * 3,
        "skipped",
        *[None] * 3,
        "skipped",
    ]


def test_with_several_labels_a_call_is_close_if_any_score_is_near_its_threshold(settings, tmp_path):
    task = Task.model_validate(TASK.model_dump() | {"multi_label": True})
    run = train(reasoned(rows(4, WORDS)), task=task, out=tmp_path / "run", settings=settings)
    scores, cutoffs = (
        np.array([[0.99, own, 0.01] for own in (0.01, 0.08, 0.6)]),
        np.array([[0.5, 0.1, 0.5]] * 3),
    )
    classifier, no_gate = run.classifier, np.full(3, np.nan)
    verdicts = Verdicts.of(classifier.labels, classifier.decision, logit(scores), cutoffs, no_gate)
    assert triage.worth_reasoning(classifier, verdicts, "unsure").tolist() == [False, True, False]
