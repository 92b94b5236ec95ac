import json
import shutil

import pytest
import torch
from safetensors.torch import load_file

from m3h_local import load_run, predict, train
from m3h_local.stages.cache import chunks
from tests.support.invented import draw_caption, read_rows
from tests.support.overrides import VLM_READS
from tests.support.processes import exit_code, kill, start

ANSWER = "m3h_local.stages.vlm.model.VisionModel.answer"
TRAIN = "m3h_local.classifier.bart.training.trainer.Trainer.fit"
PAIRS = ["--set", "reasoner.batch_size=2"]


@pytest.fixture
def scrape(tmp_path):
    for number in range(8):
        draw_caption(tmp_path / "scrape" / f"{number}.png", f"meme {number}")
    return tmp_path / "scrape"


@pytest.fixture
def commands(scrape, run, tmp_path):
    return {
        "predict": ["predict", scrape, "--run", run, *PAIRS, "--out", tmp_path / "out" / "p.jsonl"],
        "prepare": ["prepare", scrape, "--task", "anxiety", *PAIRS, "--out", tmp_path / "out" / "prepared"],
    }


# Four batches are transcribed, then four are reasoned about.
@pytest.mark.parametrize(
    ("command", "at", "call", "batches_left"),
    [
        ("predict", ANSWER, 3, 6),
        ("prepare", ANSWER, 7, 2),
        # Within the transaction that stores the second batch.
        ("predict", "m3h_local.stages.cache.row_store._packed", 3, 7),
        ("predict", "m3h_local.data.exports.asdict", 5, 0),
        ("prepare", "m3h_local.data.prepared.write_manifest", 1, 0),
    ],
)
@pytest.mark.slow
@pytest.mark.overrides(VLM_READS)
def test_a_killed_command_repeats_at_most_one_batch_and_leaves_no_half_output(
    m3h, commands, config_file, asked, tmp_path, command, at, call, batches_left
):
    out = commands[command][-1]
    kill(*commands[command], "--config", config_file, at=at, call=call)
    assert not out.exists()
    assert m3h(*commands[command]).code == 0
    assert len(asked) == batches_left
    assert list(out.parent.iterdir()) == [out]
    assert json.loads(m3h("inspect", out, "--task", "anxiety", "--json").out)["with_reasoning"] == 8
    assert not list((tmp_path / "cache").rglob(".m3h-draft*"))


@pytest.mark.slow
@pytest.mark.overrides(VLM_READS)
def test_finished_only_exports_what_is_done_and_reads_no_meme(m3h, commands, config_file, asked):
    command, out = commands["predict"], commands["predict"][-1]
    kill(*command, "--config", config_file, at=ANSWER, call=7)
    result = m3h(*command, "--finished-only")
    early = read_rows(out)
    assert (result.code, asked, len(early)) == (0, [], 4)
    assert "4 of 8 rows are finished" in result.err
    m3h(*command)
    assert read_rows(out)[:4] == early


@pytest.mark.slow
def test_finished_only_exports_the_classified_rows_of_a_table(m3h, run, table, config_file, tmp_path):
    command = ["predict", table, "--run", run, "--out", tmp_path / "p.jsonl"]
    assert "Wrote 0 rows" in m3h(*command, "--finished-only").out
    kill(
        *command, "--config", config_file, at="m3h_local.classifier.bart.model.BartClassifier.logits", call=2
    )
    assert "Wrote 16 rows" in m3h(*command, "--finished-only").out


@pytest.mark.overrides(VLM_READS)
@pytest.mark.slow
def test_a_large_job_finishes_its_first_memes_before_it_reads_the_last(m3h, commands, asked, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_ROWS", 4)
    result = m3h(*commands["predict"])
    assert [bool(contexts[0]) for contexts in asked] == [False, False, True, True] * 2
    assert "Read 4 of 8 memes; about" in result.err
    assert [row["id"] for row in read_rows(commands["predict"][-1])] == [f"{n}.png" for n in range(8)]


# An epoch has four steps.
@pytest.mark.parametrize(
    ("at", "call", "resumed_after"),
    [
        ("m3h_local.classifier.bart.training.engines.TorchEngine.learn", 8, 6),
        ("m3h_local.classifier.bart.training.engines.TorchEngine.save", 3, 4),
        ("m3h_local.classifier.bart.training.trainer.Trainer._end_epoch", 1, 3),
    ],
)
@pytest.mark.slow
def test_killed_training_resumes_and_matches_an_unbroken_run(
    m3h, run, table, config_file, tmp_path, at, call, resumed_after
):
    command = ["train", "--task", "anxiety", "--train", table, "--out", tmp_path / "run"]
    command += ["--set", "training.checkpoint_steps=3"]
    kill(*command, "--config", config_file, at=at, call=call)
    assert not (tmp_path / "run").exists()
    assert f"Resuming after step {resumed_after}." in m3h(*command).err
    resumed, unbroken = load_run(tmp_path / "run"), load_run(run)
    for name in ("adapter_model.safetensors", "head.safetensors"):
        torch.testing.assert_close(*(load_file(own.bart_folder / name) for own in (resumed, unbroken)))
    losses = [[epoch.loss for epoch in own.manifest.bart.epochs] for own in (resumed, unbroken)]
    assert losses[0] == pytest.approx(losses[1])
    assert not list((tmp_path / "cache" / "bart-checkpoints").glob("*/*"))


@pytest.mark.slow
def test_a_run_survives_a_kill_while_it_is_being_replaced(m3h, run, table, config_file, tmp_path):
    out = shutil.copytree(run, tmp_path / "run")
    command = ["train", "--task", "anxiety", "--train", table, "--out", out, "--head", "linear"]
    kill(
        *command,
        "--force",
        "--config",
        config_file,
        at="m3h_local.classifier.ridge.head.KernelRidgeHead.save",
    )
    assert load_run(out).manifest == load_run(run).manifest
    assert "--force" in m3h(*command).err
    assert not list(tmp_path.glob(".m3h-draft*"))


@pytest.mark.slow
def test_two_processes_share_a_cache(commands, config_file, tmp_path):
    outputs = [tmp_path / f"{name}.jsonl" for name in "ab"]
    both = [start(*commands["predict"][:-1], out, "--config", config_file) for out in outputs]
    assert list(map(exit_code, both)) == [0, 0]
    assert read_rows(outputs[0]) == read_rows(outputs[1])


@pytest.mark.slow
def test_two_trainings_share_a_cache_and_fit_once(settings, table, config_file, tmp_path):
    command = ["train", "--task", "anxiety", "--train", table, "--config", config_file, "--out"]
    both = [start(*command, tmp_path / name, tallying=(TRAIN, tmp_path / "fits")) for name in "ab"]
    assert list(map(exit_code, both)) == [0, 0]
    assert (tmp_path / "fits").read_text() == "."
    third = train(table, task="anxiety", out=tmp_path / "c", settings=settings)
    assert (
        load_run(tmp_path / "a").manifest.bart
        == load_run(tmp_path / "b").manifest.bart
        == third.manifest.bart
    )
    assert len(list((tmp_path / "cache" / "bart-fits").iterdir())) == 1


def test_finished_only_computes_nothing_for_a_table_and_leaves_later_calls_free_to(run, table, settings):
    rows = read_rows(table)
    done = predict(rows[:5], run=run, settings=settings)
    assert predict(rows, run=run, settings=settings, finished_only=True) == done
    assert {row.status for row in predict(rows, run=run, settings=settings)} == {"ok"}
