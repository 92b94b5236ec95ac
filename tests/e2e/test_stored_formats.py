"""What an earlier release stored must open whole. Add a folder for a new version; never edit an old one."""

import json
import re
import shutil
from dataclasses import make_dataclass
from pathlib import Path

import numpy as np
import pytest

from m3h_local import (
    M3HError,
    compare,
    inspect,
    load_run,
    load_settings,
    predict,
    ratings,
    train,
    verify_models,
)
from m3h_local.api.prepare import request_digest
from m3h_local.classifier.bart import fine_tuning
from m3h_local.classifier.bart.backbone import Backbone
from m3h_local.classifier.bart.training.trainer import LabelledPrompts
from m3h_local.classifier.ridge.tfidf import WORDS as WORD_TERMS
from m3h_local.data.sources import load
from m3h_local.data.task_files import load_task
from m3h_local.records import Meme
from m3h_local.runtime.models.store import find_model
from m3h_local.stages.cache.retry import Attempts
from m3h_local.stages.cache.row_store import RowStore
from m3h_local.stages.features import rounding
from m3h_local.stages.features.picture import PictureEncoder
from m3h_local.stages.pipeline import Pipeline
from tests.support import tiny_models
from tests.support.codebook import WORDS
from tests.support.invented import anxiety_rows, draw_caption, read_rows, source_rows, write_rows
from tests.support.overrides import VLM_READS
from tests.support.teacher_server import first_token

STORED = Path(__file__).parents[1] / "stored" / "v1"
V2, V3, V4, V5, V6, V7, V8 = (STORED.parent / f"v{number}" for number in range(2, 9))


@pytest.fixture
def settings(tmp_path):
    models = {f"{role}.model": str(STORED / role) for role in ("embedder", "classifier")}
    models["encoder.model"] = models["classifier.model"]
    return load_settings(
        "cpu",
        overrides={
            "cache": tmp_path,
            "device": "cpu",
            "precision": "fp32",
            "flag_sensitive": False,
            **models,
        },
    )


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


@pytest.mark.parametrize("folder", [V2, V3], ids=lambda folder: folder.name)
def test_a_run_weighs_each_source_as_it_did_and_again_once_it_is_saved_anew(settings, tmp_path, folder):
    load_run(folder / "run").save(tmp_path / "saved")
    expected = read_rows(folder / "predictions.jsonl")
    assert len({then["reasoning_weight"] for then in expected}) == 3
    for run in (folder / "run", tmp_path / "saved"):
        for row, then in zip(predict(V2 / "memes.jsonl", run=run, settings=settings), expected, strict=True):
            assert row.scores == pytest.approx(then["scores"], abs=1e-4)
            assert row.reasoning_weight == then["reasoning_weight"]
        assert sum(load_run(run).manifest.label_counts.values()) == len(load_run(run).examples) > 0


@pytest.mark.parametrize("name", ["definitions", "prior", "other-and-none"])
def test_a_version_4_run_predicts_as_it_did(settings, name):
    rows = predict(V2 / "memes.jsonl", run=V4 / name, settings=settings)
    for row, then in zip(rows, read_rows(V4 / f"{name}.jsonl"), strict=True):
        assert row.scores == pytest.approx(then["scores"], abs=1e-4)
        assert (row.labels, row.basis) == (then["labels"], then["basis"])


def test_a_version_5_run_predicts_as_it_did_and_gives_back_its_rows(settings, tmp_path):
    rows = predict(V2 / "memes.jsonl", run=V5 / "run", settings=settings)
    for row, then in zip(rows, read_rows(V5 / "predictions.jsonl"), strict=True):
        assert row.scores == pytest.approx(then["scores"], abs=1e-4)
    run = train(from_run=V5 / "run", out=tmp_path / "next", settings=settings.updated({"encoder.model": ""}))
    assert run.manifest.data == load_run(V5 / "run").manifest.data
    assert (len(run.labelled), sum(m.added for m in run.labelled), len(run.training_data.background)) == (
        7,
        1,
        5,
    )


ASKS_TEACHER = {
    "reasoner.engine": "openai",
    "teacher.answers": True,
    "answers.ask": "always",
    "teacher.model": "gpt-4o",
}


def by_words(prompt, _):
    """Yes if the caption and the question share a word of the codebook."""
    caption, question = (set(re.findall(r"\w+", line)) for line in prompt.splitlines())
    fits = any(caption & question & set(own) for own in WORDS.values())
    return first_token(Yes=-0.1 if fits else -3, No=-2.5 if fits else -0.1 - len(caption) / 100)


def test_a_version_6_run_weighs_its_answers_and_its_gates_cues_as_it_did(settings, teacher):
    teacher.on_question, expected = by_words, read_rows(V6 / "predictions.jsonl")
    data = [{"text": row["ocr_text"]} for row in expected]
    rows = predict(data, run=V6 / "run", settings=settings.updated(ASKS_TEACHER))
    for row, then in zip(rows, expected, strict=True):
        assert row.scores == pytest.approx(then["scores"], abs=1e-4)
        assert row.answers == then["answers"] and row.evidence.shares["answers"] > 0


def test_version_3_prepared_data_is_still_a_blind_sample(settings, tmp_path):
    with pytest.raises(M3HError, match="is a blind sample"):
        train(V5 / "prepared", task="anxiety", out=tmp_path / "run", settings=settings)


def test_prepare_still_knows_its_version_1_output_though_memes_gain_a_field(monkeypatch):
    wider = make_dataclass("Meme", [("novelty", str, "new")], bases=(Meme,), frozen=True)
    monkeypatch.setattr("m3h_local.api.prepare.Meme", wider)
    found = request_digest([wider("a", ocr_text="me")], load_settings("cpu"))
    assert found == "9fb8576d75fe5fa616e961e27ec118d1"


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_adapter_changes_what_its_model_writes(settings, tiny, tmp_path, version):
    adapter = shutil.copytree(STORED / "adapter", tmp_path / "adapter")
    if version == 2:  # Only its manifest differs.
        shutil.copy(V4 / "adapter-manifest.json", adapter / "manifest.json")
    text = anxiety_rows()[0]["text"]
    table = write_rows(
        tmp_path / "t.jsonl", [{"text": text, "image": draw_caption(tmp_path / "a.png", text).name}]
    )
    plain = settings.updated(
        {key: value for key, value in tiny.items() if key.startswith(("ocr", "reasoner"))} | VLM_READS
    )
    adapted = plain.updated({"reasoner.adapter": str(adapter)})
    before, after = (predict(table, run=STORED / "run", settings=own)[0] for own in (plain, adapted))
    assert after.mental_state.startswith("Tense")
    assert not before.mental_state.startswith("Tense")


def test_version_1_replies_of_the_teacher_are_not_asked_for_again(settings):
    shutil.copytree(STORED / "teacher", settings.cache / "teacher")
    asking = {
        "reasoner.engine": "openai",
        "teacher.base_url": "http://127.0.0.1:48099/v1",
        "teacher.max_requests": 0,
        "teacher.model": "gpt-4o",
    }
    answered, refused = predict(
        STORED / "teacher" / "memes.jsonl", run=STORED / "run", settings=settings.updated(asking)
    )
    assert (answered.cause_effect, refused.error) == ("A picture 8 wide.", "the teacher refused")


def test_a_version_7_run_and_version_4_prepared_data_keep_their_languages(settings):
    rows, expected = (
        predict(V7 / "prepared", run=V7 / "run", settings=settings),
        read_rows(V7 / "predictions.jsonl"),
    )
    assert [(row.language, row.unread_text) for row in rows] == [("zh", False), ("hi", False), (None, True)]
    assert [row.scores for row in rows] == [pytest.approx(then["scores"], abs=1e-4) for then in expected]
    assert load_run(V7 / "run").languages == ["zh", "hi"]


def test_a_version_8_run_reads_the_titles_that_version_5_prepared_data_keeps(settings):
    rows = predict(V8 / "prepared", run=V8 / "run", settings=settings)
    for row, then in zip(rows, read_rows(V8 / "predictions.jsonl"), strict=True):
        assert row.scores == pytest.approx(then["scores"], abs=1e-4)
        assert (row.post, row.post_text) == (then["post"], then["post"]["title"])


def test_an_earlier_run_cuts_words_as_it_did_and_takes_no_other_embedder(settings, caplog):
    terms = load_run(V6 / "run").classifier.heads["linear"].terms
    assert [terms.blocks([Meme("a", ocr_text=own)])[WORD_TERMS].nnz for own in ("mast", "mast帆船")] == [1, 0]
    rows = [{"text": "мой кот опять спит на моей подушке"}]
    first, second = (
        predict(rows, run=V3 / "run", settings=settings.updated({"multilingual.model": own}, chosen=False))
        for own in ("", "nobody/nothing")
    )
    assert first == second and "older than the multilingual" in caplog.text and "nobody" not in caplog.text


def test_version_1_corrections_are_read(settings):
    found = inspect(STORED / "corrections.jsonl", task="anxiety", settings=settings)
    assert [label for label, rows in found.labels.items() if rows] == ["Nervousness", "Restlessness", "none"]
    assert (found.with_reasoning, found.left_out) == (3, {})


@pytest.mark.parametrize("folder", [STORED, V4], ids=["version 1", "version 2"])
def test_stored_ratings_are_read(folder):
    assert ratings([folder / "ratings.json"]).distributions["a"]["mental_state"].counts == [0, 1, 0, 0, 1]


@pytest.fixture
def nothing_computed(monkeypatch):
    """But for the text, which those releases read less well."""
    outcomes = Attempts.outcomes

    def only_new_stages(self, items):
        assert self.name in ("reposts", "ocr")
        return outcomes(self, items)

    monkeypatch.setattr(Attempts, "outcomes", only_new_stages)
    monkeypatch.setattr(fine_tuning.FineTuning, "_train", lambda *_: pytest.fail("It was trained again."))


def test_version_1_cached_reasoning_is_found_by_todays_stage(settings, downloaded, nothing_computed):
    ocr, reasoning = json.loads((STORED / "cached.json").read_text()).values()
    shutil.copytree(STORED / "cache", settings.cache, dirs_exist_ok=True)
    then = downloaded("reasoner.model", ocr["identity"]["revision"]) | {
        "precision": "auto",
        "ocr.engine": "vlm",
    }
    read = Meme("a", image="a.png", image_hash=ocr["content"], ocr_source="supplied", **ocr["result"])
    (meme,) = Pipeline(settings.updated(then | {"reasoner.section_tokens": 4})).read([read])
    assert meme.sections._asdict() == reasoning["result"]


def test_a_released_cache_serves_every_stage(settings, downloaded, tiny, nothing_computed, tmp_path):
    shutil.copytree(V2 / "cache", settings.cache, dirs_exist_ok=True)
    siglip = tiny_models.save_siglip(tmp_path / "siglip")
    named = downloaded("reasoner.model") | downloaded("baseline.image_model", folder=siglip)
    settings = settings.updated(
        named
        | {"ocr.engine": "vlm", "ocr.max_tokens": 6, "encoder.layers": [1], "reasoner.section_tokens": 6}
    )

    rows = predict(V2 / "pictures", run=V2 / "run", settings=settings)
    for row, then in zip(rows, read_rows(V2 / "pictures.jsonl"), strict=True):
        assert row.scores == pytest.approx(then["scores"], abs=1e-4)
    assert fit_bart(settings).record.best_epoch
    pictured = settings.updated({"picture.model": named["baseline.image_model"]})
    assert (
        PictureEncoder(pictured)
        .extract(load(V2 / "pictures", load_task("anxiety"), settings).memes)
        .by_name["picture"]
        .all()
    )


def test_version_2_prepared_data_brings_its_picture_features(settings, downloaded, tmp_path, monkeypatch):
    named = downloaded("picture.model", folder=tiny_models.save_siglip(tmp_path / "siglip"))
    monkeypatch.setattr(PictureEncoder, "encode", lambda *_: pytest.fail("It was computed again."))
    seeing = settings.updated(
        named | {"classifier.head": "linear", "encoder.model": "", "reasoner.engine": "none"}
    )
    run = train(V2 / "prepared", task="anxiety", out=tmp_path / "run", settings=seeing)
    assert run.classifier.heads.get("linear").anchors["picture"].any(axis=1).tolist() == [True] * 8


def test_version_2_cached_rows_are_read(tmp_path):
    store = RowStore(Path(shutil.copy(V4 / "rows.sqlite", tmp_path)))
    assert store.get(["a", "b"]) == {"a": {"ocr_text": "café"}, "b": {"vector": b"\x00\x01"}}


def test_version_3_cached_rows_are_read(tmp_path):
    store = RowStore(Path(shutil.copy(V4.parent / "v8" / "rows.sqlite", tmp_path)))
    found = store.get(["a", "b", "c"], formats=[3])
    assert found.keys() == {"a", "b"} and found["a"] == {"ocr_text": "café"}
    assert rounding.from_bytes(found["b"]["vector"]).tolist() == pytest.approx([4, -1, 0], abs=0.02)


def test_a_version_1_comparison_is_known_as_the_output_of_its_own_command(configure, tmp_path):
    then, settings = (
        json.loads((STORED / "comparison.json").read_text()),
        configure({"classifier.head": "linear"}),
    )
    sources = {
        kind: write_rows(tmp_path / f"{kind}.jsonl", source_rows(kind, 6)) for kind in ("telling", "vague")
    }
    (tmp_path / "out").mkdir()
    shutil.copy(STORED / "comparison.json", tmp_path / "out")
    compare(sources, task="anxiety", out=tmp_path / "out", settings=settings, seeds=1)
    now = json.loads((tmp_path / "out" / "comparison.json").read_text())
    assert now.keys() == then.keys() and now["sources"]["vague"].keys() == then["sources"]["vague"].keys()
    assert [now[name] for name in ("request", "format_version", "n")] == [then["request"], 1, 18]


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
    backbone = Backbone(find_model("classifier.model", settings), load_task("anxiety"), settings)
    rows = LabelledPrompts([[0, 10 + number, 2] for number in range(4)], np.eye(6, dtype=bool)[:4])
    return fine_tuning.FineTuning(backbone).run(rows, rows).head


@pytest.mark.parametrize("fit_version", [1, 2])
def test_training_resumes_from_a_version_1_checkpoint(settings, tmp_path, caplog, monkeypatch, fit_version):
    monkeypatch.setattr(fine_tuning, "FIT_VERSION", fit_version)
    shutil.copytree(STORED / "bart-checkpoints", settings.cache / "bart-checkpoints")
    with caplog.at_level("INFO", "m3h"):
        resumed = fit_bart(settings)
    assert "Resuming after step 3." in caplog.text
    unbroken = fit_bart(settings.updated({"cache": tmp_path / "other"}))
    losses = [[epoch.loss for epoch in fit.record.epochs] for fit in (resumed, unbroken)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-3)


@pytest.mark.parametrize("change", ["version", "score", "damage"])
def test_a_stale_or_damaged_fit_is_trained_again(settings, caplog, monkeypatch, change):
    record = fit_bart(settings).folder.parent / "fit.json"
    if change == "version":
        monkeypatch.setattr(fine_tuning, "FIT_VERSION", 2)
    elif change == "score":
        monkeypatch.setattr(fine_tuning, "validation_score", lambda *_: 0.123)
    else:
        record.write_text("")
    with caplog.at_level("INFO", "m3h"):
        assert fit_bart(settings).record.epochs
    assert "Training classifier" in caplog.text and "already fitted" not in caplog.text


@pytest.mark.parametrize("name", ["engine.pt", "rank-0.pt", "manifest.json"])
def test_a_damaged_checkpoint_is_trained_again(settings, caplog, name):
    (file,) = shutil.copytree(STORED / "bart-checkpoints", settings.cache / "bart-checkpoints").rglob(name)
    file.write_bytes(file.read_bytes()[:-30])
    assert len(fit_bart(settings).record.epochs) == 2 and "training starts afresh" in caplog.text
