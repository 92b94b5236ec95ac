import csv
import io
import json
import shutil
import subprocess
import sys
from dataclasses import replace

import pyarrow.parquet
import pytest

import m3h_local
from tests.support.invented import anxiety_rows, depression_rows, read_rows, write_rows
from tests.support.overrides import FP32, NO_SCREEN

CONTRACT = (
    "id image status error labels scores unfamiliar group ocr_text ocr_source cause_effect "
    "figurative_understanding mental_state reasoning_source neighbors reasoning_weight relevance evidence "
    "basis calibrated thresholds sensitive image_hash training_labels answers language unread_text "
    "post_text post"
)


def test_predict_gives_a_full_row_for_each_image_in_order(m3h, run, memes, tmp_path):
    result = m3h("predict", memes, "--run", run, "--out", tmp_path / "p.jsonl")
    rows = read_rows(tmp_path / "p.jsonl")
    assert result.code == 0
    assert [row["id"] for row in rows] == ["a.png", "deep/b.jpg", "deep/c.webp"]
    for row in rows:
        assert list(row) == CONTRACT.split()
        assert sum(row["scores"].values()) == pytest.approx(1, abs=1e-4)
        assert row["labels"] == [max(row["scores"], key=row["scores"].get)]
        assert [list(neighbor) for neighbor in row["neighbors"]] == [["id", "labels", "similarity"]] * 5
    assert "trained on reasoning from supplied:reasoning, but this input's is local:llava" in result.err


def test_a_bad_row_is_listed_and_the_rest_finish(m3h, run, memes, tmp_path):
    (memes / "b.jpg").write_text("<html>removed</html>")
    result = m3h("predict", memes, "--run", run, "--out", tmp_path / "p.jsonl")
    assert result.code == 3
    assert "b.jpg: the file is empty or not an image" in result.err
    assert [row["status"] for row in read_rows(tmp_path / "p.jsonl")] == ["ok", "error", "ok", "ok"]


def test_csv_and_parquet_hold_the_same_result_and_no_formula(m3h, run, tmp_path):
    table = write_rows(tmp_path / "t.jsonl", [{"id": "x"}, {"id": "0012", "text": "=1+1 </s>"}])
    for suffix in ("jsonl", "csv", "parquet"):
        assert m3h("predict", table, "--run", run, "--out", tmp_path / f"p.{suffix}").code == 3
    failed, expected = read_rows(tmp_path / "p.jsonl")
    assert (failed["labels"], failed["error"]) == ([], "no text or reasoning to classify")
    assert pyarrow.parquet.read_table(tmp_path / "p.parquet").to_pylist()[1] | {"post": None} == expected
    with (tmp_path / "p.csv").open(encoding="utf-8-sig") as file:
        row = list(csv.DictReader(file))[1]
    assert (row["id"], row["ocr_text"]) == ("0012", "'=1+1 </s>")
    assert {label: float(row[f"score_{label}"]) for label in expected["scores"]} == expected["scores"]
    m3h("predict", tmp_path / "p.csv", "--run", run, "--out", tmp_path / "again.jsonl")
    assert read_rows(tmp_path / "again.jsonl")[1] == expected


def test_labels_have_no_effect_on_a_prediction(settings, run, table, tmp_path):
    relabelled = write_rows(tmp_path / "other.jsonl", [row | {"label": "nonsense"} for row in anxiety_rows()])
    first, second = (m3h_local.predict(data, run=run, settings=settings) for data in (table, relabelled))
    assert first == [replace(row, post=own.post) for row, own in zip(second, first, strict=True)]
    assert second[0].post == {"label": "nonsense"}
    assert not any(neighbor.id == row.id for row in first for neighbor in row.neighbors)


def test_a_caption_unlike_the_training_set_is_unfamiliar(settings, run, tmp_path):
    known = m3h_local.load_run(run).examples[9].ocr_text
    table = write_rows(tmp_path / "t.jsonl", [{"text": known}, {"text": "QZ"}])
    assert [row.unfamiliar for row in m3h_local.predict(table, run=run, settings=settings)] == [False, True]


def test_evaluate_scores_a_moved_run(m3h, run, tmp_path):
    moved = shutil.copytree(run, tmp_path / "elsewhere")
    rows = anxiety_rows(16)[36:]
    rows[0]["label"], rows[1]["label"] = "Impending Doom", "Unknown"
    result = m3h("evaluate", write_rows(tmp_path / "t.jsonl", rows), "--run", moved, "--json")
    scores = json.loads(result.out)
    assert (result.code, scores["n"], scores["left_out"]) == (0, 11, {"ignored label Unknown": 1})
    assert scores["micro_f1"] == pytest.approx(10 / 11)
    assert scores["macro_f1"] == pytest.approx((6 / 7 + 1 + 8 / 9) / 3)


def test_the_index_holds_training_rows_only(run):
    loaded = m3h_local.load_run(run)
    assert (len(loaded.classifier.retriever.index), loaded.manifest.data["validation"].rows) == (30, 6)
    assert loaded.classifier.retriever.index.ndim == 2 * 64
    assert set(loaded.manifest.decision.weights) == {"linear", "bart"}


@pytest.mark.slow
def test_several_labels_are_learned_from_text_alone(m3h, memes, tmp_path):
    rows = depression_rows()
    (tmp_path / "train.json").write_text(json.dumps(rows[:36]))
    (tmp_path / "val.json").write_text(json.dumps(rows[36:]))
    data = ["--train", tmp_path / "train.json", "--validation", tmp_path / "val.json"]
    assert (
        m3h("train", "--task", "depression", *data, "--reasoner", "none", "--out", tmp_path / "run").code == 0
    )
    m3h("predict", tmp_path / "val.json", "--run", tmp_path / "run", "--out", tmp_path / "p.jsonl")
    expected = [row["meme_depressive_categories"] for row in rows[36:]]
    assert [row["labels"] for row in read_rows(tmp_path / "p.jsonl")] == expected

    m3h("predict", memes, "--run", tmp_path / "run", "--out", tmp_path / "p.jsonl")
    assert {row["reasoning_source"] for row in read_rows(tmp_path / "p.jsonl")} == {None}


def test_a_task_of_ones_own(m3h, tmp_path):
    task = tmp_path / "pets.toml"
    task.write_text('name = "pets"\nignore = ["fish"]\n[labels]\ncat = "A cat."\n"dog, big" = "A dog."\n')
    rows = [{"text": f"{pet} {n}", "label": pet} for pet in ("cat", "dog, big", "fish") for n in range(4)]
    table = write_rows(tmp_path / "t.jsonl", rows)
    trained = m3h("train", "--task", task, "--train", table, "--head", "linear", "--out", tmp_path / "run")
    assert "Left out 4 rows, ignored label fish" in trained.err
    task.unlink()
    assert "8 rows: macro-F1 100.0" in m3h("evaluate", table, "--run", tmp_path / "run").out


@pytest.mark.overrides(FP32 | NO_SCREEN)
@pytest.mark.slow
def test_prepared_data_needs_neither_its_images_nor_the_vision_model(m3h, own_run, memes, tmp_path):
    m3h("predict", memes, "--run", own_run, "--out", tmp_path / "direct.jsonl")
    assert m3h("prepare", memes, "--task", "anxiety", "--out", tmp_path / "prepared").code == 0
    shutil.rmtree(memes)
    shutil.rmtree(tmp_path / "cache")
    no_model = ["--set", "reasoner.model=./absent"]
    result = m3h("predict", tmp_path / "prepared", "--run", own_run, "--out", tmp_path / "p.jsonl", *no_model)
    assert result.code == 0
    assert not (tmp_path / "cache" / "embedding").exists()
    assert read_rows(tmp_path / "p.jsonl") == read_rows(tmp_path / "direct.jsonl")


def test_only_the_same_prepare_replaces_its_output_unforced(m3h, table, tmp_path):
    command = ["prepare", table, "--task", "anxiety", "--out", tmp_path / "prepared"]
    flags = [[], [], ["--reasoner", "none"], ["--reasoner", "none", "--force"]]
    assert [m3h(*command, *more).code for more in flags] == [0, 0, 2, 0]


@pytest.mark.overrides(FP32)
def test_prepared_data_trains_like_its_table(m3h, own_run, table, tmp_path):
    m3h("prepare", table, "--task", "anxiety", "--out", tmp_path / "prepared")
    m3h("train", "--task", "anxiety", "--train", tmp_path / "prepared", "--out", tmp_path / "run")
    ours, theirs = (m3h_local.load_run(folder).manifest for folder in (tmp_path / "run", own_run))
    assert ours.data == theirs.data
    assert ours.decision.weights == pytest.approx(theirs.decision.weights, abs=1e-3)


@pytest.mark.parametrize("task", ["anxiety", "depression"])
def test_the_starter_covers_every_label_and_is_declared(m3h, table, tmp_path, task):
    result = m3h("predict", table, "--task", task, "--out", tmp_path / "p.jsonl", "--limit", 2)
    assert result.code == 0
    assert "model-written and model-labelled" in result.err
    assert min(m3h_local.inspect("starter", task=task).labels.values()) >= 45
    assert read_rows(tmp_path / "p.jsonl")[0]["neighbors"][0]["id"].startswith(f"starter-{task}")


@pytest.mark.slow
def test_the_demo_runs_every_stage_and_can_be_repeated(m3h, tmp_path):
    first, second = (m3h("demo", "--out", tmp_path / "demo") for _ in range(2))
    assert (first.code, first.out) == (0, second.out)
    for heading in ("Label", "Cause-effect", "Figurative", "Mental state", "Neighbours"):
        assert first.out.count(f"\n  {heading}") == 4
    run = m3h_local.load_run(tmp_path / "demo" / "run")
    assert run.bart_files and run.classifier.gate


def test_every_public_name_exists_and_help_imports_no_model_library():
    assert all(getattr(m3h_local, name) for name in m3h_local.__all__)
    check = "import sys, m3h_local.cli; sys.exit(bool({'torch', 'datasets'} & sys.modules.keys()))"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0


def test_validation_rows_that_repost_training_rows_choose_nothing(configure, tmp_path):
    rows = anxiety_rows(6)
    training, validation = (
        write_rows(tmp_path / "t.jsonl", rows[:12]),
        write_rows(tmp_path / "v.jsonl", rows[9:]),
    )
    settings = configure({"classifier.head": "linear"})
    run = m3h_local.train(
        training, validation=validation, task="anxiety", out=tmp_path / "run", settings=settings
    )
    assert run.manifest.data["validation"].rows == 6
    assert run.manifest.left_out == {"in validation but a repost of a training row": 3}


def test_a_prepared_row_fails_only_while_it_needs_its_missing_image(m3h, run, tmp_path):
    table = write_rows(tmp_path / "t.jsonl", [{"image": "gone.png", "text": "awake"}])
    assert m3h("prepare", table, "--task", "anxiety", "--out", tmp_path / "prepared").code == 3
    command = ["predict", tmp_path / "prepared", "--run", run, "--out", tmp_path / "p.jsonl"]
    assert (m3h(*command).code, m3h(*command, "--reasoner", "none").code) == (3, 0)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
@pytest.mark.slow
def test_a_file_name_that_is_not_utf8_is_written_escaped(m3h, run, memes, tmp_path):
    (memes / "a.png").rename(memes / "caf\udce9.png")
    assert m3h("prepare", memes, "--task", "anxiety", "--out", tmp_path / "prepared").code == 0
    assert m3h("predict", memes, "--run", run, "--out", tmp_path / "p.parquet").code == 0
    assert pyarrow.parquet.read_table(tmp_path / "p.parquet")["id"][0].as_py() == "caf\\udce9.png"


@pytest.mark.slow
def test_a_text_column_of_an_unknown_name_draws_a_notice(m3h, run, tmp_path):
    rows = [{"words": row["text"], "reasoning": row["reasoning"]} for row in anxiety_rows(1)]
    command = ["predict", write_rows(tmp_path / "t.jsonl", rows), "--run", run, "--out"]
    assert "No text and no image for 3 rows" in m3h(*command, tmp_path / "a.jsonl").err
    assert "No text" not in m3h(*command, tmp_path / "b.jsonl", "--column", "text=words").err


def test_an_ascii_terminal_gets_escapes(m3h, tmp_path, monkeypatch):
    (tmp_path / "task.toml").write_text('name = "t"\n[labels]\n"Épuisé" = "a"\nCalme = "b"\n', "utf-8")
    table = write_rows(tmp_path / "t.jsonl", [{"text": "tired", "label": "Épuisé"}])
    monkeypatch.setattr("sys.stdout", terminal := io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True))
    assert m3h("inspect", table, "--task", tmp_path / "task.toml").code == 0
    assert rb"\xc9puis\xe9" in terminal.buffer.getvalue()
