"""One object that is built once and asked many times."""

import weakref
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas
import pytest
from hypothesis import given
from hypothesis import settings as examples
from hypothesis import strategies as st
from PIL import Image

from m3h_local import Labeller, M3HError, Source, evaluate, load_settings, predict, train
from m3h_local.api import codebook
from m3h_local.data.sources import load
from m3h_local.data.task_files import load_task
from m3h_local.runtime.models.store import StoredModel
from m3h_local.stages.features.sentence_embedding import Embedder
from m3h_local.stages.vlm.model import VisionModel
from tests.support.invented import anxiety_rows, depression_rows, draw_caption, write_rows
from tests.support.overrides import NO_SCREEN


@pytest.fixture
def labeller(run, settings):
    with Labeller(run=run, settings=settings) as opened:
        yield opened


def assert_alike(found, expected):
    for row, other in zip(found, expected, strict=True):
        assert row.scores == pytest.approx(other.scores, abs=1e-4)
        assert replace(row, scores={}, neighbors=[]) == replace(other, scores={}, neighbors=[])


@pytest.mark.slow
def test_a_loop_loads_each_model_once_and_gives_what_a_batch_gives(
    labeller, run, configure, memes, monkeypatch, caplog, tmp_path
):
    pictures = sorted(memes.rglob("*.*"))
    expected = predict(pictures, run=run, settings=configure({"cache": tmp_path / "other"}))
    loads, loading = Counter(), StoredModel.loading
    monkeypatch.setattr(StoredModel, "loading", lambda self: loads.update([self.setting]) or loading(self))
    caplog.clear()
    first = labeller.predict(pictures[0])
    assert set(loads) == {
        f"{role}.model" for role in ("reasoner", "embedder", "encoder", "picture", "classifier")
    }
    loads.clear()
    assert_alike([*first, *(labeller.predict(picture)[0] for picture in pictures[1:])], expected)
    assert not loads
    assert caplog.text.count("The run was trained on reasoning from") == 1


@pytest.mark.overrides(NO_SCREEN)
def test_the_definitions_are_read_once(settings, monkeypatch):
    fits, fit = [], codebook.fit_definitions
    monkeypatch.setattr(codebook, "fit_definitions", lambda *given: fits.append(1) or fit(*given))
    with Labeller(task="anxiety", settings=settings) as labeller:
        rows = [labeller.predict([{"text": text}])[0] for text in ("awake", "a storm")]
    assert ([row.status for row in rows], fits) == (["ok", "ok"], [1])


@pytest.mark.slow
def test_closing_frees_the_models_and_predict_frees_the_reasoner_before_it_classifies(
    run, settings, memes, monkeypatch, tmp_path
):
    alive, held, answer, encode = weakref.WeakSet(), [], VisionModel.answer, Embedder.encode
    monkeypatch.setattr(
        VisionModel, "answer", lambda self, *rest: alive.add(self.model) or answer(self, *rest)
    )
    monkeypatch.setattr(Embedder, "encode", lambda *given: held.append(len(alive)) or encode(*given))
    with Labeller(run, settings=settings) as labeller:
        labeller.predict(memes)
    assert (set(held), len(alive)) == ({1}, 0)
    held.clear()
    predict(memes, run=run, settings=settings.updated({"cache": tmp_path / "other"}))
    assert set(held) == {0}
    labeller.close()
    with pytest.raises(M3HError, match="is closed"):
        labeller.predict(memes)


@pytest.mark.slow
def test_threads_get_what_one_would(labeller, run, configure, memes, tmp_path):
    inputs = [[row] for row in anxiety_rows(3)] + sorted(memes.rglob("*.*"))
    with Labeller(run, settings=configure({"cache": tmp_path / "other"})) as alone:
        expected = [alone.predict(data)[0] for data in inputs]
    with ThreadPoolExecutor(6) as pool:
        found = [rows[0] for rows in pool.map(labeller.predict, inputs)]
    # A sentence that two rows share is embedded in the batch of whichever comes first, and rounds otherwise.
    assert [row.scores for row in found] == [pytest.approx(row.scores, abs=1e-5) for row in expected]
    assert [replace(row, scores={}) for row in found] == [replace(row, scores={}) for row in expected]


FRAMES = {
    "dicts": lambda rows: rows,
    "frame": pandas.DataFrame,
    "indexed": lambda rows: pandas.DataFrame(rows).set_index("id"),
    "index and column": lambda rows: pandas.DataFrame(rows).set_index("id", drop=False),
    "nullable": lambda rows: pandas.DataFrame(rows).convert_dtypes(),
    "arrow": lambda rows: pandas.DataFrame(rows).convert_dtypes(dtype_backend="pyarrow"),
    "categories": lambda rows: pandas.DataFrame(rows).astype("category"),
    "numbered column": lambda rows: pandas.DataFrame([row | {7: 1} for row in rows]),
}


@pytest.mark.parametrize("build", FRAMES.values(), ids=FRAMES)
@examples(max_examples=15, derandomize=True, deadline=None, database=None)
@given(
    st.lists(
        st.fixed_dictionaries(
            {
                "id": st.integers(1, 10**6),
                "text": st.none() | st.text(max_size=12),
                "label": st.sampled_from([None, "Nervousness", "ID"]),
            }
        ),
        min_size=1,
        max_size=4,
    )
)
def test_a_table_in_memory_is_read_as_its_file_is(tmp_path_factory, build, rows):
    task, settings = load_task("anxiety"), load_settings("cpu")
    file = write_rows(tmp_path_factory.getbasetemp() / "rows.jsonl", rows)
    found, expected = (load(data, task, settings).memes for data in (build(rows), file))
    assert [replace(meme, place="") for meme in found] == [replace(meme, place="") for meme in expected]


@pytest.mark.slow
def test_a_frame_holds_arrays_of_labels_paths_and_images(configure, labeller, memes, tmp_path):
    pandas.DataFrame(depression_rows()).to_parquet(tmp_path / "rows.parquet")
    frame, settings = pandas.read_parquet(tmp_path / "rows.parquet"), configure({"classifier.head": "linear"})
    run = train(frame, task="depression", out=tmp_path / "run", settings=settings)
    assert evaluate(frame, run=run, settings=settings).micro_f1 == 1
    pictures = pandas.DataFrame({"file": [memes / "a.png", Image.open(memes / "a.png"), Path("gone.png")]})
    by_path, in_memory, gone = labeller.predict(Source(pictures, columns={"image": "file"}))
    assert (by_path.status, by_path.scores, gone.status) == ("ok", in_memory.scores, "error")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([{"text": "a"}, "b.png"], "row 2: expected an object"),
        ([3], "the list holds a int"),
        ({"text": "a"}, "a list of dicts.*got a dict"),
        (pandas.DataFrame({"words": ["a"]}), "The DataFrame has no text column"),
        (pandas.DataFrame([["a", "b"]], columns=["text", "text"]), "two columns named 'text'"),
        (pandas.DataFrame({"text": []}), "holds no memes"),
    ],
)
def test_data_of_another_shape_is_named(labeller, data, message):
    with pytest.raises(M3HError, match=message):
        labeller.predict(data)


def test_embed_gives_each_block_with_zeros_where_a_row_lacks_it(labeller, settings, caplog):
    blocks = labeller.embed([anxiety_rows()[0], {"text": "awake"}, {"id": "empty"}])
    assert {name: vectors.any(axis=1).tolist() for name, vectors in blocks.items()} == {
        "text_embedding": [True, True, False],
        "reasoning_embedding": [True, False, False],
        "text_states": [True, True, False],
        "reasoning_states": [True, False, False],
    }
    np.testing.assert_allclose(
        blocks["text_embedding"][1], Embedder(settings).encode(["awake"])[0], atol=5e-3
    )
    assert "1 row failed: empty (no text" in caplog.text


def test_a_phrase_finds_the_nearest_captions(labeller, settings):
    rows = anxiety_rows(4)
    found = labeller.similar(rows[4]["text"], among=[{"id": "empty"}, *rows], limit=99)
    vectors = Embedder(settings).encode([row["text"] for row in rows])
    expected = sorted(zip(vectors @ vectors[4], (row["id"] for row in rows), strict=True), reverse=True)
    assert [near.id for near in found] == [name for _, name in expected]
    assert [near.similarity for near in found] == pytest.approx([cosine for cosine, _ in expected], abs=1e-3)
    assert len(labeller.similar("a/b\0 " * 2000, among=rows, limit=2)) == 2


@pytest.mark.slow
def test_a_picture_finds_itself_and_a_phrase_needs_no_reasoning(labeller, memes, asked, tmp_path):
    assert len(labeller.similar("awake", among=memes)) == 3
    assert asked == []
    for query in (memes / "deep" / "b.jpg", str(memes / "deep" / "b.jpg")):
        first, *_, last = labeller.similar(query, among=memes)
        assert (first.id, first.similarity, last.similarity < 1) == ("deep/b.jpg", 1, True)
    for query in ("gone.png", " ", draw_caption(tmp_path / "a.png", "x").with_name("b.png")):
        with pytest.raises(M3HError, match=r"query cannot be used|holds no memes"):
            labeller.similar(query, among=memes)


@pytest.mark.slow
def test_updated_settings_count_as_chosen(run, tiny, table, tmp_path, caplog):
    machine = load_settings("cpu", overrides={"cache": tmp_path / "cache", "device": "cpu"})
    predict(table, run=run, settings=machine.updated({"retrieval.examples": 1}))
    assert "The run was trained with retrieval.examples=2, so 1 is not used." in caplog.text
    with pytest.raises(M3HError, match="absent"):
        predict(table, run=run, settings=machine.updated({"embedder": {"model": "./absent"}}))
