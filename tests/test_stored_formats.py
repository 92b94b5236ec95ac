"""What an earlier release stored must open whole. Add a folder for a new version; never edit an old one."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from datasets import Value

from m3h_local import load_settings, predict, verify_models
from m3h_local.classifier.bart_head import BartHead
from m3h_local.classifier.loop import Rows
from m3h_local.models.store import find_model
from m3h_local.ranks import ALONE
from m3h_local.stages.mapping import RowStage, Stage
from m3h_local.tasks import load_task
from tests.invented import read_rows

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
