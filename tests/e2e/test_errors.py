import json
import shutil

import huggingface_hub.constants
import pytest
from safetensors.torch import load_file, save_file

from tests.support.invented import anxiety_rows, write_rows


def assert_refused(result, *fragments):
    assert result.code == 2
    assert result.out == ""
    assert result.err.count("Error:") == 1
    message = result.err[result.err.index("Error:") :]
    assert len(message.splitlines()) == 1
    for fragment in fragments:
        assert fragment in message


@pytest.fixture
def train(m3h, tmp_path):
    return lambda data, *more: m3h(
        "train", "--task", "anxiety", "--train", data, "--out", tmp_path / "run", *more
    )


def test_a_missing_file(train, tmp_path):
    assert_refused(train(tmp_path / "absent.csv"), "absent.csv does not exist", "Check the path")


def test_an_unknown_label(train, tmp_path):
    table = write_rows(tmp_path / "t.jsonl", [*anxiety_rows(1), {"text": "x", "label": "Nervosness"}])
    assert_refused(train(table), "line 4", "'Nervosness'", "Did you mean 'Nervousness'?", "Correct it")


@pytest.mark.parametrize(
    ("row", "field"), [({"words": "x", "label": "NV"}, "text"), ({"text": "x"}, "labels")]
)
def test_a_missing_column(train, tmp_path, row, field):
    assert_refused(
        train(write_rows(tmp_path / "t.jsonl", [row])), f"no {field} column", f"--column {field}=NAME"
    )


@pytest.mark.parametrize("setting", ["embedder.model", "classifier.model"])
@pytest.mark.parametrize("name", ["nobody/nothing", "./nowhere"])
def test_a_model_that_cannot_be_had(train, table, tmp_path, monkeypatch, setting, name):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert_refused(train(table, "--set", f"{setting}={name}"), name, f"--set {setting}=FOLDER")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("setting", ["embedder.model", "classifier.model", "reasoner.model"])
@pytest.mark.slow
def test_a_cut_model(m3h, tiny, memes, tmp_path, setting):
    weights = shutil.copytree(tiny[setting], tmp_path / "cut") / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:500])
    result = m3h("demo", "--out", tmp_path / "demo", "--set", f"{setting}={tmp_path / 'cut'}")
    assert_refused(result, "does not load", f"--set {setting}=MODEL")


@pytest.mark.parametrize(
    ("flags", "fragment"),
    [
        (["--set", "training.epoch=2"], "Did you mean 'training.epochs'?"),
        (["--set", "training.epochs=0"], "training.epochs: Input should be greater"),
        (["--set", "epochs"], "name=value"),
        (["--redo", "ocr"], "--images DIR"),
        (["--limit", "1"], "two labels or more"),
        (["--column", "text=body"], "no column 'body'"),
        (["--task", "stress"], "no task 'stress'"),
        (["--deepspeed-config", "configs/ds_zero2.json"], "not started by DeepSpeed"),
    ],
)
def test_a_bad_flag(train, table, flags, fragment):
    assert_refused(train(table, *flags), fragment)


def test_no_output_replaces_what_the_user_has(m3h, train, table, run, tmp_path):
    before = table.read_bytes()
    assert_refused(m3h("predict", table, "--run", run, "--out", table), "is the input")
    assert_refused(m3h("predict", table, "--run", run, "--out", tmp_path / "p.txt"), ".jsonl, .csv, .parquet")
    assert_refused(
        m3h("prepare", table, "--task", "anxiety", "--out", tmp_path, "--force"), "holds other files"
    )
    assert_refused(m3h("demo", "--out", tmp_path), "holds other files")
    assert table.read_bytes() == before

    shutil.copytree(run, tmp_path / "run")
    (tmp_path / "run" / "notes.txt").write_text("mine")
    assert_refused(train(table), "--force")
    assert train(table, "--force", "--head", "linear").code == 0
    assert not (tmp_path / "run" / "bart").exists()
    assert (tmp_path / "run" / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize(
    "file", ["index.usearch", "examples.jsonl", "linear/linear.safetensors", "bart/head.safetensors"]
)
def test_a_cut_run(m3h, table, run, tmp_path, file):
    path = shutil.copytree(run, tmp_path / "copy") / file
    path.write_bytes(path.read_bytes()[:300])
    assert_refused(m3h("evaluate", table, "--run", tmp_path / "copy"), "damaged", "again")


def test_a_run_of_a_newer_format(m3h, table, run, tmp_path):
    manifest = shutil.copytree(run, tmp_path / "copy") / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 99}))
    assert_refused(m3h("evaluate", table, "--run", tmp_path / "copy"), "version 99", "Upgrade m3h")


def test_predict_needs_a_run_or_a_task(m3h, table, tmp_path):
    assert_refused(m3h("predict", table, "--out", tmp_path / "p.csv"), "--run RUN", "--task T")


def test_a_checkpoint_that_lacks_weights(train, tiny, table, tmp_path):
    path = shutil.copytree(tiny["classifier.model"], tmp_path / "partial") / "model.safetensors"
    save_file({name: weight for name, weight in load_file(path).items() if "fc1" not in name}, path)
    assert_refused(train(table, "--set", f"classifier.model={path.parent}"), "lacks the weights", "fc1")


def test_predictions_replace_predictions_but_not_a_labelled_table(m3h, run, table, tmp_path):
    other = write_rows(tmp_path / "other.jsonl", anxiety_rows(1))
    assert_refused(m3h("predict", other, "--run", run, "--out", table), "holds labelled memes")
    assert [m3h("predict", other, "--run", run, "--out", tmp_path / "p.csv").code for _ in "12"] == [0, 0]
