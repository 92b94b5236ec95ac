import shutil
import sqlite3
from dataclasses import replace

import pytest
import torch

from m3h_local import M3HError, Source, predict, prepare, train
from m3h_local.classifier.bart.model import BartClassifier
from m3h_local.errors import RowError
from m3h_local.stages.cache.function import CachedFunction
from m3h_local.stages.cache.row_store import RowStore
from m3h_local.stages.features.encoder_states import Encoder
from m3h_local.stages.features.sentence_embedding import Embedder
from m3h_local.stages.vlm.model import VisionModel
from tests.support.invented import draw_caption, write_rows
from tests.support.overrides import VLM_READS

STAGE = CachedFunction("shout", 1, {"model": "a"}, {"loud": "string"}, 4, content=str, compute=None)


class Shouter:
    def __init__(self, fault=lambda batch: None):
        self.seen, self.fault = [], fault

    def run(self, words, cache, stage=STAGE):
        return replace(stage, compute=self.compute).run(words, cache)

    def compute(self, batch):
        self.fault(batch)
        self.seen += batch
        return [{"loud": word.upper()} for word in batch]


def raising(error, when):
    def fault(batch):
        if when(batch):
            raise error

    return fault


def test_a_row_is_computed_once_across_datasets(tmp_path):
    shouter = Shouter()
    assert [row["loud"] for row in shouter.run("aba", tmp_path)] == ["A", "B", "A"]
    assert [row["loud"] for row in shouter.run("cb", tmp_path)] == ["C", "B"]
    assert shouter.seen == ["a", "b", "c"]
    assert len(list(tmp_path.glob("shout/maps/*.arrow"))) == 2


@pytest.mark.parametrize("change", [{"version": 2}, {"identity": {"model": "b"}}])
def test_another_version_or_model_computes_again(tmp_path, change):
    shouter = Shouter()
    shouter.run("a", tmp_path)
    shouter.run("a", tmp_path, replace(STAGE, **change))
    assert shouter.seen == ["a", "a"]


def test_a_failure_stays_in_its_row_and_is_never_cached(tmp_path):
    results = Shouter(raising(ValueError("bad"), lambda batch: "b" in batch)).run("abc", tmp_path)
    assert (results[0], results[2]) == ({"loud": "A"}, {"loud": "C"})
    assert isinstance(results[1], RowError) and str(results[1]) == "shout failed: bad"
    mended = Shouter()
    assert mended.run("abc", tmp_path)[1] == {"loud": "B"}
    assert mended.seen == ["b"]


def test_running_out_of_memory_halves_the_batch(tmp_path):
    sizes = []
    shouter = Shouter(
        raising(torch.OutOfMemoryError(), lambda batch: sizes.append(len(batch)) or sizes[-1] > 2)
    )
    assert [row["loud"] for row in shouter.run("abcdefgh", tmp_path)] == list("ABCDEFGH")
    assert sizes == [4, 2, 2, 2, 2]


def test_a_run_of_bad_rows_does_not_stop_a_model_that_still_works(tmp_path):
    rows = ["good", *map(str, range(60)), "last"]
    results = Shouter(raising(ValueError("odd"), lambda batch: any(map(str.isdigit, batch)))).run(
        rows, tmp_path
    )
    assert results[-1] == {"loud": "LAST"}


@pytest.mark.parametrize(
    ("owner", "method"),
    [(VisionModel, "answer"), (Embedder, "encode"), (Encoder, "encode"), (BartClassifier, "logits")],
)
@pytest.mark.slow
def test_every_model_goes_on_in_smaller_batches_when_memory_runs_out(
    configure, run, memes, monkeypatch, caplog, tmp_path, owner, method
):
    expected = predict(memes, run=run, settings=configure({"cache": tmp_path / "roomy"}))
    original = getattr(owner, method)

    def cramped(self, batch, *rest):
        if len(batch) > 1:
            raise torch.OutOfMemoryError
        return original(self, batch, *rest)

    monkeypatch.setattr(owner, method, cramped)
    for row, roomy in zip(predict(memes, run=run, settings=configure()), expected, strict=True):
        assert row.scores == pytest.approx(roomy.scores, abs=1e-4)
    assert "ran out of memory; going on in batches of 1" in caplog.text


def test_a_model_that_fails_on_everything_stops_the_stage_but_bad_files_do_not(tmp_path):
    rows = [str(number) for number in range(60)]
    with pytest.raises(M3HError, match=r"Stopped after 25 rows.*shout failed: overflow"):
        Shouter(raising(ValueError("overflow"), bool)).run(rows, tmp_path)
    assert set(map(str, Shouter(raising(RowError("empty"), bool)).run(rows, tmp_path))) == {"empty"}


def test_an_interrupted_stage_keeps_its_finished_batches(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        Shouter(raising(KeyboardInterrupt(), lambda batch: "e" in batch)).run("abcdef", tmp_path)
    resumed = Shouter()
    resumed.run("abcdef", tmp_path)
    assert resumed.seen == ["e", "f"]


def test_a_second_run_loads_no_vision_model(m3h, run, memes, tmp_path):
    first = m3h("predict", memes, "--run", run, "--out", tmp_path / "1.jsonl")
    second = m3h("predict", memes, "--run", run, "--out", tmp_path / "2.jsonl")
    assert first.err.count("Loading llava") == 1
    assert "Loading llava" not in second.err
    assert (tmp_path / "1.jsonl").read_bytes() == (tmp_path / "2.jsonl").read_bytes()


def test_training_on_prepared_data_encodes_nothing(configure, table, tmp_path, monkeypatch):
    settings = configure({"classifier.head": "linear"})
    prepare(table, task="anxiety", out=tmp_path / "prepared", settings=settings)
    encoded = []
    for model in (Embedder, Encoder):
        monkeypatch.setattr(model, "encode", lambda self, texts: encoded.extend(texts))
    run = train(tmp_path / "prepared", task="anxiety", out=tmp_path / "run", settings=settings)
    assert encoded == []
    assert run.manifest.models.keys() == {"embedder", "encoder"}


@pytest.mark.overrides(VLM_READS)
@pytest.mark.slow
def test_only_a_changed_picture_is_read_again(settings, run, memes, asked):
    predict(memes, run=run, settings=settings)
    shutil.copy(memes / "deep" / "b.jpg", memes / "copy.jpg")
    draw_caption(memes / "a.png", "another meme")
    predict(memes, run=run, settings=settings)
    assert list(map(len, asked)) == [3, 3, 1, 1]


def test_the_reasoner_is_shown_the_text_and_never_the_label(configure, run, memes, asked, tmp_path):
    row = {"id": "a", "text": "my own words", "reasoning": "Mental State: Calm.", "label": "Restlessness"}
    source = Source(write_rows(tmp_path / "t.jsonl", [row]), images=memes)
    (supplied,) = predict(source, run=run, settings=configure())
    assert (asked, supplied.mental_state, supplied.reasoning_source) == ([], "Calm.", "supplied:reasoning")
    prepare(source, task="anxiety", out=tmp_path / "prepared", settings=configure({"redo": "reasoning"}))
    (redone,) = predict(tmp_path / "prepared", run=run, settings=configure())
    assert asked == [['This is a meme. Its text reads: "my own words"']]
    assert (redone.ocr_source, redone.reasoning_source) == ("supplied", "local:llava")


def test_a_batch_of_keys_is_read_in_one_statement_and_so_under_one_lock(tmp_path, monkeypatch):
    store, rows = (
        RowStore(tmp_path / "rows.sqlite"),
        {f"{n}": {"a": "x", "b": b"%d" % n} for n in range(2000)},
    )
    assert store.put(rows) == rows
    statements, connect = [], sqlite3.connect

    def traced(*arguments, **options):
        database = connect(*arguments, **options)
        database.set_trace_callback(statements.append)
        return database

    monkeypatch.setattr(sqlite3, "connect", traced)
    assert store.get([*rows, "absent"]) == rows
    assert len(statements) <= 2
