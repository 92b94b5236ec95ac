"""Damage, and commands that run side by side, never change an answer in silence."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from m3h_local import Labeller, M3HError, cache_sizes, clear_cache, doctor, load_run, predict, prepare, train
from m3h_local.classifier.ridge.head import KernelRidgeHead
from m3h_local.data.images.decode import store_image
from m3h_local.settings import load_settings
from m3h_local.stages.cache.row_store import RowStore
from m3h_local.stages.features.sentence_embedding import Embedder
from tests.support.invented import anxiety_rows, draw_caption, write_rows
from tests.support.processes import apart

STORED = Path(__file__).parents[1] / "stored"


def zero(path, share=0.6):
    content = bytearray(path.read_bytes())
    start = next(at for at in range(int(share * len(content)), len(content)) if content[at])
    content[start : start + 8] = bytes(len(content[start : start + 8]))
    path.write_bytes(content)


def scores(rows):
    return [row.scores for row in rows]


def test_zeroed_bytes_in_any_file_of_a_run_are_named(run, tmp_path):
    filled = (path for path in run.rglob("*.*") if path.stat().st_size)
    files = [path.relative_to(run) for path in filled if path.name != "MODEL_CARD.md"]
    assert len(files) > 10
    for number, name in enumerate(files):
        zero((copy := shutil.copytree(run, tmp_path / str(number))) / name)
        with pytest.raises(M3HError, match=rf"damaged.*{name}|{name}.*damaged"):
            load_run(copy)


def test_zeroed_bytes_in_prepared_data_or_an_adapter_are_noticed(settings, run, table, tmp_path):
    prepare(table, task="anxiety", out=tmp_path / "prepared", settings=settings)
    zero(tmp_path / "prepared" / "memes.parquet", 0.3)
    with pytest.raises(M3HError, match="damaged"):
        predict(tmp_path / "prepared", run=run, settings=settings)

    def status():
        checks = doctor(settings=settings.updated({"reasoner.adapter": str(tmp_path / "adapter")}))
        return next(check.status for check in checks if check.subject == "reasoner.adapter")

    assert status() == "fault"
    shutil.copytree(STORED / "v1" / "adapter", tmp_path / "adapter")
    shutil.copy(STORED / "v4" / "adapter-manifest.json", tmp_path / "adapter" / "manifest.json")
    assert status() != "fault"
    zero(tmp_path / "adapter" / "adapter_model.safetensors", 0.9)
    assert status() == "fault"


@pytest.mark.slow
def test_damaged_maps_rows_and_pictures_in_the_cache_are_made_again(settings, run, table, tmp_path):
    picture = draw_caption(tmp_path / "a.png", "a").read_bytes()
    expected = predict(table, run=run, settings=settings)
    maps = list(settings.cache.glob("*/maps/*.arrow"))
    for path in (*maps, store_image(picture, settings.cache)):
        zero(path)
    for stage in ("embedding", "encoding"):
        with closing(sqlite3.connect(settings.cache / stage / "rows.sqlite")) as database, database:
            database.execute(
                "UPDATE results SET value = zeroblob(length(value)) WHERE field = 'vector' AND rowid % 3 = 0"
            )
    for row, then in zip(predict(table, run=run, settings=settings), expected, strict=True):
        assert row.scores == pytest.approx(then.scores, abs=1e-5)
    assert maps and store_image(picture, settings.cache).read_bytes() == picture


def test_a_damaged_bart_in_the_cache_does_not_enter_a_run(settings, table, tmp_path):
    first = train(table, task="anxiety", out=tmp_path / "first", settings=settings)
    zero(next(settings.cache.glob("bart-fits/*/bart/adapter_model.safetensors")), 0.9)
    assert (
        train(table, task="anxiety", out=tmp_path / "again", settings=settings).bart_files == first.bart_files
    )


@pytest.mark.parametrize("moment", ["while it is opened", "afterwards"])
@pytest.mark.slow
def test_a_prediction_comes_from_one_run_though_training_replaces_it(
    settings, run, table, tmp_path, monkeypatch, moment
):
    folder = shutil.copytree(run, tmp_path / "run")
    other = train(
        anxiety_rows(5), task="anxiety", out=tmp_path / "other", settings=settings.updated({"seed": 1})
    )
    expected = predict(table, run=run if moment == "afterwards" else other, settings=settings)
    if moment != "afterwards":
        load = KernelRidgeHead.load
        monkeypatch.setattr(
            KernelRidgeHead, "load", lambda *given: monkeypatch.undo() or other.save(folder) or load(*given)
        )
    with Labeller(folder, settings=settings) as labeller:
        other.save(folder)
        assert scores(labeller.predict(table)) == scores(expected)


def clear_all(cache):
    clear_cache(["all"], settings=load_settings("cpu", overrides={"cache": cache}))


@pytest.mark.slow
def test_clearing_the_cache_stops_no_running_command(settings, run, table, tmp_path, monkeypatch):
    expected, encode = predict(table, run=run, settings=settings), Embedder.encode
    clear_all(settings.cache)
    monkeypatch.setattr(Embedder, "encode", lambda *given: clear_all(settings.cache) or encode(*given))
    assert scores(predict(table, run=run, settings=settings)) == scores(expected)


@pytest.mark.slow
def test_another_process_leaves_the_pictures_that_this_one_needs(settings):
    kept = store_image(b"a picture", settings.cache)
    apart(clear_all, settings.cache)
    assert kept.exists()
    clear_all(settings.cache)
    assert not kept.exists()


def test_a_row_store_that_is_cleared_in_the_middle_of_a_write_starts_again(tmp_path, monkeypatch):
    store, connect = RowStore(tmp_path / "rows.sqlite"), sqlite3.connect
    store.put({"a": {"text": "a"}})

    def cleared(*arguments, **options):
        database = connect(*arguments, **options)
        monkeypatch.undo()
        store.path.unlink()
        return database

    monkeypatch.setattr(sqlite3, "connect", cleared)
    assert store.put({"b": {"text": "b"}}) == store.get(["a", "b"]) == {"b": {"text": "b"}}


def test_a_cache_that_cannot_be_written_is_named(configure, run, table, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(M3HError, match=r"file.*--cache"):
        predict(table, run=run, settings=configure({"cache": tmp_path / "file" / "cache"}))


@pytest.mark.parametrize(("head", "rounds"), [("linear", 20), ("blend", 6)])
@pytest.mark.slow
def test_retraining_does_not_fill_the_cache(configure, tmp_path, head, rounds):
    settings, sizes = configure({"classifier.head": head}), []
    for more in range(rounds):
        train(
            anxiety_rows(110)[: 300 + more],
            task="anxiety",
            out=tmp_path / "run",
            settings=settings,
            force=True,
        )
        sizes.append(sum(cache_sizes(settings=settings).values()))
    assert sizes[-1] < 2 * sizes[0]
    assert len(list(settings.cache.glob("bart-fits/*"))) <= 2


def written_by(style, rows):
    wordings = {
        "terse": "Mental State: {}. Tense: very.",
        "wordy": "Mental State: It may be that the {} is in the mind, and they can not rest",
    }
    return [row | {"reasoning": wordings[style].format(row["text"])} for row in rows]


@pytest.mark.slow
def test_two_reasoners_are_told_apart_though_their_columns_have_one_name(configure, tmp_path, caplog):
    settings, new = configure({"classifier.head": "linear"}), anxiety_rows(20)[36:]

    def source_of(style, run):
        (found,) = {
            (row.reasoning_source, row.reasoning_weight)
            for row in predict(written_by(style, new), run=run, settings=settings)
        }
        return found

    run = train(written_by("terse", anxiety_rows()), task="anxiety", out=tmp_path / "run", settings=settings)
    assert source_of("terse", run) == (
        "supplied:reasoning",
        run.manifest.weighing.by_source["supplied:reasoning"],
    )
    assert "Expect lower accuracy" not in caplog.text
    assert source_of("wordy", run) == ("supplied:reasoning#2", 0.4)
    assert "Expect lower accuracy" in caplog.text
    run.manifest.styles.clear()  # As in a run of an earlier release.
    run.save(tmp_path / "older")
    assert source_of("wordy", tmp_path / "older") == ("supplied:reasoning#2", 0.4)

    view = write_rows(tmp_path / "view.jsonl", written_by("wordy", anxiety_rows()))
    both = train(
        written_by("terse", anxiety_rows()),
        task="anxiety",
        out=tmp_path / "both",
        settings=settings,
        views=[view],
    )
    assert [source_of(style, both)[0] for style in ("terse", "wordy")] == both.manifest.reasoning_sources
