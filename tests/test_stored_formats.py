"""What an earlier release stored must open whole. Add a folder for a new version; never edit an old one."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from datasets import Value

from m3h_local import inspect, load_settings, predict, ratings, verify_models
from m3h_local.api.preparation import request_digest
from m3h_local.classifier.bart_head import BartHead
from m3h_local.classifier.loop import Rows
from m3h_local.models.store import find_model
from m3h_local.ranks import ALONE
from m3h_local.records import Meme
from m3h_local.stages.mapping import RowStage, Stage
from m3h_local.tasks import load_task
from tests.invented import anxiety_rows, draw_caption, read_rows, write_rows

STORED = Path(__file__).parent / "stored" / "v1"


@pytest.fixture
def settings(tmp_path):
    models = {f"{role}.model": str(STORED / role) for role in ("embedder", "classifier")}
    models["encoder.model"] = models["classifier.model"]
    return load_settings("cpu", overrides={"cache": tmp_path, "device": "cpu", "precision": "fp32", **models})


@pytest.mark.parametrize("data", ["memes.jsonl", "prepared"])
def test_a_version_1_run_gives_its_predictions_on_a_table_and_on_prepared_data(settings, data):
    rows = predict(STORED / data, run=STORED / "run", settings=settings)
    expected = read_rows(STORED / "predictions.jsonl")
    assert len(rows) == len(expected) == 3
    for row, then in zip(rows, expected, strict=True):
        assert row.scores == pytest.approx(then["scores"], abs=1e-4)
        assert [neighbor.id for neighbor in row.neighbors] == [
            neighbor["id"] for neighbor in then["neighbors"]
        ]
        for field in (
            "id",
            "labels",
            "group",
            "ocr_text",
            "cause_effect",
            "mental_state",
            "reasoning_source",
        ):
            assert getattr(row, field) == then[field]


def test_a_version_2_run_weighs_each_source_as_it_did(settings):
    folder = STORED.parent / "v2"
    rows = predict(folder / "memes.jsonl", run=folder / "run", settings=settings)
    expected = read_rows(folder / "predictions.jsonl")
    assert len({then["reasoning_weight"] for then in expected}) == 3
    for row, then in zip(rows, expected, strict=True):
        assert row.scores == pytest.approx(then["scores"], abs=1e-4)
        assert row.reasoning_weight == then["reasoning_weight"]


def test_prepare_still_knows_its_version_1_output():
    assert (
        request_digest([Meme("a", ocr_text="me")], load_settings("cpu")) == "9fb8576d75fe5fa616e961e27ec118d1"
    )


def test_a_version_1_adapter_changes_what_its_model_writes(settings, tiny, tmp_path):
    text = anxiety_rows()[0]["text"]
    table = write_rows(
        tmp_path / "t.jsonl", [{"text": text, "image": draw_caption(tmp_path / "a.png", text).name}]
    )
    plain = settings.updated(
        {key: value for key, value in tiny.items() if key.startswith(("ocr", "reasoner"))}
    )
    adapted = plain.updated({"reasoner.adapter": str(STORED / "adapter")})
    before, after = (predict(table, run=STORED / "run", settings=own)[0] for own in (plain, adapted))
    assert after.mental_state.startswith("Tense")
    assert not before.mental_state.startswith("Tense")


def test_version_1_replies_of_the_teacher_are_not_asked_for_again(settings):
    shutil.copytree(STORED / "teacher", settings.cache / "teacher")
    asking = {
        "reasoner.engine": "openai",
        "teacher.base_url": "http://127.0.0.1:48099/v1",
        "teacher.max_requests": 0,
    }
    answered, refused = predict(
        STORED / "teacher" / "memes.jsonl", run=STORED / "run", settings=settings.updated(asking)
    )
    assert (answered.cause_effect, refused.error) == ("A picture 8 wide.", "the teacher refused")


def test_version_1_corrections_are_read(settings):
    found = inspect(STORED / "corrections.jsonl", task="anxiety", settings=settings)
    assert [label for label, rows in found.labels.items() if rows] == ["Nervousness", "Restlessness"]
    assert (found.with_reasoning, found.left_out) == (2, {"ignored label none": 1})


def test_version_1_ratings_are_read():
    assert ratings([STORED / "ratings.json"]).distributions["a"]["mental_state"].counts == [0, 1, 0, 0, 1]


@pytest.mark.parametrize("name", ["ocr", "reasoning"])
def test_version_1_cached_rows_are_found_under_their_keys(tmp_path, name):
    stored = json.loads((STORED / "cached.json").read_text())[name]
    cache = shutil.copytree(STORED / "cache", tmp_path / "cache")
    stage = Stage(name, 1, stored["identity"], dict.fromkeys(stored["result"], Value("string")), batch_size=1)
    found = RowStage(stage, lambda content: content, compute=lambda _: []).run([stored["content"]], cache)
    assert found == [stored["result"]]


def test_a_version_1_folder_of_models_verifies_and_serves(settings):
    assert verify_models(STORED / "models").faults == {}
    found = find_model(
        "embedder.model", settings.updated({"models": STORED / "models", "embedder.model": "tiny/a"})
    )
    assert (found.revision, (found.folder / "config.json").read_text()) == ("a" * 40, "{}")


def fit_bart(settings):
    recipe = {
        "classifier.lora_rank": 1,
        "classifier.dropout": 0,
        "training.epochs": 2,
        "training.batch_size": 2,
    }
    settings = settings.updated(recipe | {"training.checkpoint_steps": 3, "training.learning_rate": 0.01})
    head = BartHead(find_model("classifier.model", settings), load_task("anxiety"), settings)
    rows = Rows([[0, 10 + number, 2] for number in range(4)], np.eye(6, dtype=bool)[:4])
    return head.fit(rows, rows, ALONE, None)


def test_training_resumes_from_a_version_1_checkpoint(settings, tmp_path, caplog):
    shutil.copytree(STORED / "bart-checkpoints", settings.cache / "bart-checkpoints")
    with caplog.at_level("INFO", "m3h"):
        resumed = fit_bart(settings)
    assert "Resuming after step 3." in caplog.text
    unbroken = fit_bart(settings.updated({"cache": tmp_path / "other"}))
    losses = [[epoch.loss for epoch in fit.record.epochs] for fit in (resumed, unbroken)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-3)
