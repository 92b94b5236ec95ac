"""The picture counts towards the label, and its copies towards its group."""

import shutil

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFilter, ImageFont
from transformers import AutoImageProcessor, AutoModel

from m3h_local import M3HError, compare, evaluate, fetch_models, inspect, predict, prepare, train
from m3h_local.data.groups import identity_marks
from m3h_local.records import Meme
from m3h_local.stages.features.picture import PictureEncoder
from tests.support import tiny_models
from tests.support.invented import TOPICS, anxiety_rows
from tests.support.overrides import NO_PICTURE, NO_PRIOR, VLM_READS

LINEAR = {"classifier.head": "linear", "reasoner.engine": "none"}


@pytest.fixture(scope="module")
def siglip(tmp_path_factory):
    return tiny_models.save_siglip(tmp_path_factory.mktemp("siglip"))


@pytest.fixture
def seeing(configure, siglip):
    return configure(LINEAR | {"picture.model": siglip})


@pytest.fixture
def rows(tmp_path):
    """The caption and the picture each tell the label."""
    rows = anxiety_rows(16)
    for row in rows:
        colour = [200 * (label == row["label"]) + int(row["id"][1:]) for label in TOPICS]
        row |= {"image": str(tmp_path / f"{row['id']}.png"), "ocr_source": "supplied"}
        Image.new("RGB", (40, 40), tuple(colour)).save(row["image"])
    return rows


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("bf16", 0.03)])
def test_each_picture_of_a_batch_gets_the_stock_models_vector(seeing, siglip, precision, tolerance):
    noise = np.random.default_rng(0).integers(256, size=(9, 4, 4, 3), dtype=np.uint8)
    pictures = list(map(Image.fromarray, noise))
    pixels = AutoImageProcessor.from_pretrained(siglip)(pictures, return_tensors="pt").pixel_values
    stock = AutoModel.from_pretrained(siglip).vision_model(pixels).pooler_output.detach().numpy()
    ours = PictureEncoder(seeing.updated({"precision": precision})).encode(pictures)
    distances = np.linalg.norm(ours[:, None] - stock, axis=2) / np.linalg.norm(stock, axis=1)
    assert distances.argmin(axis=1).tolist() == list(range(9)) and distances.diagonal().max() < tolerance


def without(rows, field):
    return [row | {field: None} for row in rows]


@pytest.mark.parametrize("head", ["linear", "blend"])
@pytest.mark.slow
def test_one_run_labels_a_meme_without_text_and_a_row_without_a_picture(rows, seeing, tmp_path, head):
    training = [*rows[:27], *without(rows[27:33], "text"), *without(rows[33:36], "image")]
    run = train(
        training, task="anxiety", out=tmp_path / "run", settings=seeing.updated({"classifier.head": head})
    )
    assert run.manifest.left_out == {}
    for lacking, read in (("text", "picture"), ("image", "text")):
        found = predict(without(rows[36:], lacking), run=run, settings=seeing)
        assert [row.labels for row in found] == [[row["label"]] for row in rows[36:]]
        assert {row.evidence.shares[read] for row in found} == {1}
    (row,) = predict(without(rows[-1:], "text"), run=run, settings=seeing)
    assert (row.unfamiliar, row.neighbors) == (None, [])


@pytest.mark.overrides(NO_PICTURE | NO_PRIOR)  # The prior's weight is fitted to rows with their pictures.
@pytest.mark.slow
def test_a_row_without_a_picture_gets_what_a_run_on_text_would_give(rows, seeing, configure, tmp_path):
    runs = [
        train(rows[:36], task="anxiety", out=tmp_path / name, settings=settings)
        for name, settings in (("seeing", seeing), ("blind", configure(LINEAR)))
    ]
    ours, blind = (predict(without(rows[36:], "image"), run=run, settings=seeing) for run in runs)
    for row, other in zip(ours, blind, strict=True):
        assert row.scores == pytest.approx(other.scores, abs=0.02)


@pytest.mark.slow
def test_the_default_model_is_used_only_for_pictures_and_may_be_missing(
    rows, configure, downloaded, siglip, tmp_path, caplog
):
    def by_default(settings, name):
        unchosen = settings.model_copy(update={"chosen": settings.chosen - {"picture.model"}})
        return unchosen.updated({"picture.model": name}, chosen=False)

    fetch_models(tmp_path / "models", settings=configure(LINEAR))
    name = downloaded("picture.model", folder=siglip)["picture.model"]
    online = by_default(configure(LINEAR), name)
    offline = online.updated({"models": tmp_path / "models"})
    assert (
        "picture"
        not in train(
            without(rows, "image"), task="anxiety", out=tmp_path / "a", settings=online
        ).manifest.models
    )
    run = train(rows, task="anxiety", out=tmp_path / "b", settings=online)
    assert "picture" in run.manifest.models and "not looked at" not in caplog.text

    assert "picture" not in train(rows, task="anxiety", out=tmp_path / "c", settings=offline).manifest.models
    assert evaluate(rows, run=run, settings=offline).macro_f1 == 1
    assert caplog.text.count("The pictures are not looked at") == 2
    assert predict(without(rows[:1], "text"), run=run, settings=offline)[0].status == "error"
    with pytest.raises(M3HError, match="is not in"):
        train(rows, task="anxiety", out=tmp_path / "d", settings=offline.updated({"picture.model": name}))


@pytest.mark.slow
def test_prepared_data_needs_no_images_for_its_pictures(rows, seeing, monkeypatch, tmp_path):
    assert (
        prepare(without(rows, "text"), task="anxiety", out=tmp_path / "prepared", settings=seeing).failed
        == {}
    )
    for path in tmp_path.glob("*.png"):
        path.unlink()
    shutil.rmtree(seeing.cache)
    monkeypatch.setattr(PictureEncoder, "encode", lambda *_: pytest.fail("It was computed again."))
    run = train(tmp_path / "prepared", task="anxiety", out=tmp_path / "run", settings=seeing)
    assert evaluate(tmp_path / "prepared", run=run, settings=seeing).macro_f1 == 1


def test_a_run_that_has_seen_only_pictures_does_not_guess_from_words(rows, seeing, tmp_path):
    run = train(without(rows[:36], "text"), task="anxiety", out=tmp_path / "run", settings=seeing)
    pictured, bare = predict([rows[-1], *without(rows[-1:], "image")], run=run, settings=seeing)
    assert (pictured.labels, bare.status) == ([rows[-1]["label"]], "error")


def test_compare_gives_every_arm_the_pictures(rows, seeing, tmp_path):
    mute = [row | {"text": f"meme {row['id'][1:]}", "reasoning": "Mental State: Tense."} for row in rows]
    result = compare({"a": mute}, task="anxiety", out=tmp_path / "out", seeds=1, folds=2, settings=seeing)
    assert result.scores == {"a": 1, "none": 1}


def captioned(template, caption, size=22):
    """A blurred noise stands in for a photograph."""
    noise = np.random.default_rng(template).integers(256, size=(12, 12, 3), dtype=np.uint8)
    picture = Image.fromarray(noise).resize((480, 420), Image.Resampling.BICUBIC).filter(ImageFilter.SMOOTH)
    font = ImageFont.load_default(size)
    ImageDraw.Draw(picture).text((20, 20), caption, "white", font, stroke_width=1, stroke_fill="black")
    return picture


@pytest.mark.slow
@pytest.mark.overrides(VLM_READS)  # Captions that were really read would join the templates that share them.
def test_resized_copies_join_their_picture_and_other_captions_stay_apart(settings, tmp_path):
    (folder := tmp_path / "memes").mkdir()
    captions = [
        "me on monday",
        "me on friday",
        "me on sunday",
        "when the bus is late",
        "when the bus is gone",
    ]
    for number, (template, caption) in enumerate((t, c) for t in range(4) for c in captions):
        picture = captioned(template, caption)
        picture.save(folder / f"{number}.png")
        picture.resize((288, 252)).save(folder / f"{number}-small.jpg", quality=60)
    for shade in (200, 201):
        Image.new("L", (50, 50), shade).save(folder / f"blank-{shade}.png")
    (folder / "broken.png").write_bytes(b"")
    found = inspect(folder, task="anxiety", settings=settings)
    assert sorted(map(sorted, found.reposts)) == sorted([f"{n}-small.jpg", f"{n}.png"] for n in range(20))

    prepare(
        folder, task="anxiety", out=tmp_path / "prepared", settings=settings.updated({"ocr.max_tokens": 1})
    )
    shutil.rmtree(folder)
    shutil.rmtree(settings.cache)
    assert len(inspect(tmp_path / "prepared", task="anxiety", settings=settings).reposts) == 20


def test_textless_memes_that_share_an_id_are_not_one_meme():
    one, other = Meme("1", image_hash="a"), Meme("1", image_hash="b")
    assert not set(identity_marks(one)) & set(identity_marks(other))


def test_textless_validation_rows_do_not_turn_the_unfamiliar_flag_off(configure, tmp_path):
    rows, settings = anxiety_rows(16), configure({"classifier.head": "linear"})
    validation = [*rows[36:42], *without(rows[42:], "text")]
    run = train(rows[:36], validation=validation, task="anxiety", out=tmp_path / "run", settings=settings)
    found = predict([{"text": "QZ"}, rows[0]], run=run, settings=settings)
    assert [row.unfamiliar for row in found] == [True, False]
