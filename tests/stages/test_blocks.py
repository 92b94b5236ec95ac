"""Features are named blocks, and a run holds whichever it was given."""

import numpy as np
import pytest
from PIL import Image

from m3h_local import (
    Labeller,
    Source,
    cache_sizes,
    doctor,
    evaluate,
    load_run,
    load_settings,
    predict,
    report,
    train,
)
from m3h_local.api.models import needed_models
from m3h_local.stages.features import registry
from m3h_local.stages.features.blocks import Block
from m3h_local.stages.features.extractor import Extractor
from tests.support import tiny_models
from tests.support.invented import TOPICS, anxiety_rows
from tests.support.overrides import NO_PICTURE

LINEAR = {"classifier.head": "linear", "reasoner.engine": "none"}


class Colour(Extractor):
    blocks, name = (Block("colour", "picture", weight=4),), "colour"

    def encode(self, inputs):
        return np.array([np.mean(picture, axis=(0, 1)) for picture in inputs])


@pytest.fixture
def coloured(tmp_path):
    """Only the picture tells the label. The first row has none."""
    rows = [row | {"text": f"meme {row['id'][1:]}"} for row in anxiety_rows()]
    for row in rows[1:]:
        row["image"] = str(tmp_path / f"{row['id']}.png")
        colour = [200 * (label == row["label"]) + int(row["id"][1:]) for label in TOPICS]
        Image.new("RGB", (40, 40), tuple(colour)).save(row["image"])
    return rows


@pytest.mark.overrides(NO_PICTURE)
@pytest.mark.slow
def test_a_new_block_takes_one_class_and_one_line(configure, coloured, monkeypatch, tmp_path):
    settings = configure(LINEAR)

    def score(name):
        train(coloured[:24], task="anxiety", out=tmp_path / name, settings=settings)
        return evaluate(coloured[24:], run=tmp_path / name, settings=settings).macro_f1

    before, rows = score("before"), predict(coloured, run=tmp_path / "before", settings=settings)
    monkeypatch.setattr("m3h_local.stages.pipeline.EXTRACTORS", [*registry.EXTRACTORS, Colour])
    assert (before < 0.5, score("after")) == (True, 1)
    assert predict(coloured, run=tmp_path / "before", settings=settings) == rows


@pytest.mark.slow
def test_pictures_are_a_block_beside_the_encoders_states(configure, coloured, tmp_path, caplog):
    siglip = tiny_models.save_siglip(tmp_path / "siglip")
    seeing = configure(LINEAR | {"picture.model": siglip})
    run = train(coloured[:24], task="anxiety", out=tmp_path / "run", settings=seeing)
    assert set(run.classifier.heads.get("linear").anchors) == {"picture", "text_embedding", "text_states"}
    assert siglip in [need.name for need in needed_models(load_settings("cpu"), run)]
    assert evaluate(coloured[24:], run=run, settings=seeing).macro_f1 == 1
    assert cache_sizes(settings=seeing)["picture-features"] > 0
    tried = {check.subject: check.status for check in doctor(settings=seeing, try_stages=True)}
    assert tried["picture-features"] == "ok"

    (tmp_path / "D0.png").write_bytes(b"\x89PNG cut")
    with Labeller(run, settings=configure({"picture.model": siglip})) as labeller:
        assert labeller.embed(coloured[:3])["picture"].any(axis=1).tolist() == [False, False, True]
        assert [row.status for row in labeller.predict(coloured[:3])] == ["ok"] * 3
    assert "The words alone are used for D0" in caplog.text


@pytest.mark.parametrize("head", ["linear", "blend"])
@pytest.mark.slow
def test_a_run_without_an_index_keeps_no_captions_and_still_knows_its_rows(configure, table, tmp_path, head):
    plain = {"classifier.head": head, "retrieval.examples": 0}
    indexed = train(table, task="anxiety", out=tmp_path / "indexed", settings=configure(plain))
    bare = configure({"classifier.head": head, "retrieval.index": False})
    run = train(table, task="anxiety", out=tmp_path / "indexed", settings=bare, force=True)
    assert load_run(tmp_path / "indexed").classifier.retriever is None
    assert not {"examples.jsonl", "index.usearch"} & {path.name for path in (tmp_path / "indexed").iterdir()}
    assert run.manifest.label_counts == indexed.manifest.label_counts

    rows = predict(table, run=run, settings=configure(), out=tmp_path / "p.csv", report=tmp_path / "p.html")
    assert {(row.unfamiliar, len(row.neighbors)) for row in rows} == {(None, 0)}
    assert [row.scores for row in rows] == [
        row.scores for row in predict(table, run=indexed, settings=configure())
    ]
    assert report(tmp_path / "p.csv", tmp_path / "again.html", run=run).n == 36
    assert evaluate(Source(table), run=run, settings=configure()).used_for_training == 30
