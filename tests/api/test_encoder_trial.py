"""A training with many pictures computes the encoder's features only if a trial shows them to help."""

import random

import numpy as np
import pytest
from PIL import Image

from m3h_local import predict, train
from m3h_local.api.training import encoder_trial
from m3h_local.stages.features.encoder_states import Encoder

ROWS, TRIED = 130, 60
pytestmark = pytest.mark.overrides(
    {"classifier.head": "linear", "reasoner.engine": "none", "answers.ask": "never"}
)


@pytest.fixture
def encoded(monkeypatch):
    monkeypatch.setattr(encoder_trial, "TRIAL_ROWS", TRIED)
    texts, encode = [], Encoder.encode
    monkeypatch.setattr(Encoder, "encode", lambda self, inputs: texts.extend(inputs) or encode(self, inputs))
    return texts


@pytest.fixture
def by_default(settings):
    return settings.model_copy(update={"chosen": settings.chosen - {"encoder.model"}})


@pytest.fixture
def rows(tmp_path):
    """The captions are noise. The colour tells the label."""
    chance, found = random.Random(0), []
    for number in range(ROWS):
        pixels = np.random.default_rng(number).integers(0, 90, (8, 8, 3), np.uint8)
        pixels[..., number % 2] += 160
        Image.fromarray(pixels).save(path := tmp_path / f"{number}.png")
        text = " ".join("".join(chance.choices("abcdefghijklmnop", k=5)) for _ in range(4))
        found.append({"text": text, "image": str(path), "label": ["Nervousness", "Restlessness"][number % 2]})
    return found


def test_an_idle_encoder_is_computed_for_the_trial_alone_in_every_round(rows, by_default, encoded, tmp_path):
    first = train(rows, task="anxiety", out=tmp_path / "first", settings=by_default)
    second = train(from_run=first, out=tmp_path / "second", settings=by_default)
    labels = [own.labels[0] for own in predict(rows, run=second, settings=by_default)]
    assert len(encoded) == TRIED and labels == [row["label"] for row in rows]
    assert first.manifest.models.keys() == second.manifest.models.keys() == {"embedder", "picture"}


def test_an_encoder_that_the_user_names_is_kept(rows, settings, encoded, tmp_path):
    assert "encoder" in train(rows, task="anxiety", out=tmp_path / "run", settings=settings).manifest.models
    assert len(encoded) == ROWS


def test_an_encoder_that_helps_is_kept(rows, by_default, encoded, tmp_path, monkeypatch):
    random.Random(1).shuffle(labels := [row["label"] for row in rows])
    known, encode = (
        {row["text"]: own == "Nervousness" for row, own in zip(rows, labels, strict=True)},
        Encoder.encode,
    )
    monkeypatch.setattr(
        Encoder,
        "encode",
        lambda self, texts: encode(self, texts) + 9 * np.array([[known[own]] for own in texts]),
    )
    rows = [row | {"label": own} for row, own in zip(rows, labels, strict=True)]
    assert "encoder" in train(rows, task="anxiety", out=tmp_path / "run", settings=by_default).manifest.models
