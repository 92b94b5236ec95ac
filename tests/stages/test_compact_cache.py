"""The cache keeps little of each picture, and what it held before still serves."""

import logging
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import settings as examples
from hypothesis import strategies as st
from PIL import Image

from m3h_local import load_run, load_settings, predict, prepare, train
from m3h_local.classifier.run.continuation import settings_to_predict
from m3h_local.data.sources import load
from m3h_local.data.task_files import load_task
from m3h_local.files import digest
from m3h_local.records import Meme
from m3h_local.stages import reposts
from m3h_local.stages.cache.row_store import RowStore
from m3h_local.stages.features import rounding
from m3h_local.stages.features.blocks import PICTURE, unit
from m3h_local.stages.features.extractor import Extractor
from m3h_local.stages.features.picture import PhraseEncoder, PictureEncoder
from m3h_local.stages.features.sentence_embedding import Embedder
from m3h_local.tasks import unrelated_captions
from tests.stages.test_earlier_keys import AUTO, cpu  # noqa: F401
from tests.stages.test_stage_versions import STORED
from tests.support.old_rows import write_old_rows
from tests.support.overrides import FP32

EXACT = {"round_vectors": False}


@pytest.fixture
def computed(monkeypatch):
    """The stage of each vector that a model makes."""
    stages, compute = [], Extractor._compute

    def watched(self, inputs):
        stages.extend([self.name] * len(inputs))
        return compute(self, inputs)

    monkeypatch.setattr(Extractor, "_compute", watched)
    return stages


@examples(max_examples=50, derandomize=True, deadline=None, database=None)
@given(st.integers(0, 2**32 - 1), st.sampled_from([1e-6, 1, 1e6]), st.sampled_from([1, 50]))
def test_rounding_keeps_length_and_direction_and_a_second_changes_no_level(seed, scale, outlier):
    vector = (scale * np.random.default_rng(seed).normal(size=768)).astype(np.float32)
    vector[0] = 3 * scale * outlier
    stored = rounding.to_bytes(vector)
    back = rounding.from_bytes(stored)
    assert len(stored) == 772 and back.dtype == np.float32
    assert np.linalg.norm(back) == pytest.approx(np.linalg.norm(vector), rel=1e-5)
    assert np.prod(unit(np.array([back[1:], vector[1:]])), axis=0).sum() > 0.998
    assert rounding.to_bytes(back)[4:] == stored[4:]


def test_a_vector_of_zeros_stays_one():
    assert rounding.from_bytes(rounding.to_bytes(np.zeros(3, np.float32))).tolist() == [0, 0, 0]


def test_a_stored_vector_takes_little_more_than_its_bytes(tmp_path):
    store = RowStore(tmp_path / "stage" / "rows.sqlite")
    store.put({digest(n): {"vector": random.Random(n).randbytes(772)} for n in range(2000)})
    assert store.size / 2000 < 880


@pytest.mark.overrides(FP32)
def test_vectors_in_floats_serve_and_give_what_a_fresh_cache_gives(configure, memes, computed, tmp_path):
    pictures = load(memes, load_task("anxiety"), configure()).memes
    exact = PictureEncoder(configure(EXACT)).extract(pictures).blocks[PICTURE]
    served = PictureEncoder(configure()).extract(pictures).blocks[PICTURE]
    assert len(computed) == 3
    fresh = PictureEncoder(configure({"cache": tmp_path / "new"})).extract(pictures).blocks[PICTURE]
    assert np.array_equal(served, fresh) and not np.array_equal(served, exact)
    assert not (tmp_path / "new" / "picture-features" / "maps").exists()


def test_pictures_take_eight_bits_only_without_bf16_and_when_rounded(configure, memes, cpu, seen, computed):  # noqa: F811
    pictures = load(memes, load_task("anxiety"), configure()).memes
    rounded = PictureEncoder(configure(AUTO)).extract(pictures[:2]).blocks[PICTURE]
    assert "Int8Linear" in {kind for kind, *_ in seen}
    seen.clear()
    exact = PictureEncoder(configure(AUTO | EXACT)).extract(pictures).blocks[PICTURE]
    assert "Int8Linear" not in {kind for kind, *_ in seen}
    assert (unit(rounded) * unit(exact[:2])).sum(axis=1).min() > 0.99
    PictureEncoder(configure(AUTO)).extract(pictures)
    assert len(computed) == 2 + 3
    cpu("avx2", "avx512_bf16")
    assert not PictureEncoder(configure(AUTO)).is_int8


def test_a_released_thumbnail_serves_without_its_picture(settings, memes):
    meme = load(memes, load_task("anxiety"), settings).memes[0]
    small = reposts.whole_picture(meme).resize((48, 48), Image.Resampling.BILINEAR)
    row = {"pixels": small.convert("L").tobytes() + small.reduce(24).tobytes()}
    key = digest(["reposts", 1, {"sides": [48, 2]}, meme.image_hash])
    write_old_rows(settings.cache / "reposts" / "rows.sqlite", {key: row}, 2)
    function = reposts.Thumbnails(settings).function
    assert function.look_up([meme], settings.cache) == function.compute([meme])


def test_pictures_that_differ_only_in_faint_grain_stay_apart(settings, tmp_path):
    down, across = np.indices((48, 48))
    shades = (60 + 2 * across + sign * 15 * (-1) ** (down + across) for sign in (1, -1))
    data = [{"image": Image.fromarray(own.astype(np.uint8))} for own in shades]
    memes = reposts.grouped(load(data, load_task("anxiety"), settings).memes, settings.cache)
    assert len({meme.group for meme in memes}) == len(data)


def test_a_released_run_keeps_its_floats(settings, run):
    assert not settings_to_predict(load_run(STORED / "run"), settings).round_vectors
    assert settings_to_predict(load_run(run), settings).round_vectors


@pytest.mark.overrides({"classifier.head": "linear", "embedder.quantization": "none"})
def test_prepared_data_gives_the_run_that_its_table_gives(configure, table, tmp_path):
    prepare(table, task="anxiety", out=tmp_path / "prepared", settings=configure())
    runs = [
        train(data, task="anxiety", out=tmp_path / f"run-{n}", settings=configure())
        for n, data in enumerate((table, tmp_path / "prepared"))
    ]
    assert np.array_equal(*(own.classifier.retriever.vectors for own in runs))


def test_each_stage_has_one_line_which_counts_a_result_once(configure, memes, caplog):
    def lines():
        caplog.clear()
        with caplog.at_level(logging.INFO, "m3h"):
            predict(memes, task="anxiety", settings=configure({"reasoner.engine": "none"}))
        found = [own.split(": ") for own in caplog.messages if own.endswith("from the cache.")]
        assert len(dict(found)) == len(found)
        return {dict(found)[stage] for stage in ("ocr", "picture-features", "reposts")}

    assert lines() == {"3 results computed, and 0 from the cache."}
    assert lines() == {"0 results computed, and 3 from the cache."}


@pytest.mark.downloads
@pytest.mark.parametrize("task", ["anxiety", "depression"])
def test_the_default_models_compute_only_the_users_memes(task, memes, computed, tmp_path):
    """If this fails after a caption or a definition has changed, run scripts/embed_shipped.py."""
    own = {"device": "cpu", "cache": tmp_path / "new", "reasoner.engine": "none", "answers.ask": "never"}
    rows = [{"text": "awake all night", "image": str(memes / "a.png")}]
    predict(rows, task=task, settings=load_settings("cpu", overrides=own))
    assert sorted(computed) == ["embedding", "picture-features"]


@pytest.mark.downloads
@pytest.mark.parametrize("kind", [Embedder, PhraseEncoder])
def test_the_shipped_vectors_are_the_models_own(kind, computed, tmp_path):
    texts = ["a meme about sleep", *unrelated_captions()[:3] * (kind is Embedder)]
    settings = load_settings("cpu", overrides={"device": "cpu", "cache": tmp_path, "precision": "fp32"})
    memes, block = [Meme(own, ocr_text=own) for own in texts], kind.blocks[0]
    shipped = kind(settings).extract(memes).blocks[block]
    assert not computed
    exact = kind(settings.updated(EXACT)).extract(memes).blocks[block]
    assert (shipped * exact).sum(axis=1).min() > 0.9995
