"""What an earlier release stored must open whole. Add a folder for a new version; never edit an old one."""

import json
import shutil
from pathlib import Path

import pytest
from datasets import Value

from m3h_local import load_settings, predict
from m3h_local.stages.mapping import RowStage, Stage
from tests.invented import read_rows

STORED = Path(__file__).parent / "stored" / "v1"


@pytest.fixture
def settings(tmp_path):
    models = {f"{role}.model": str(STORED / role) for role in ("embedder", "classifier")}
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
