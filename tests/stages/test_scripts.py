"""The other scripts' recognisers are the default one's weights, under another alphabet."""

import shutil
import string
from dataclasses import replace
from pathlib import Path

import pytest
import yaml
from matplotlib import font_manager
from PIL import Image, ImageDraw, ImageFont

import m3h_local
from m3h_local import M3HError
from m3h_local.data.sources import load
from m3h_local.data.task_files import load_task
from m3h_local.stages.cache.retry import Attempts
from m3h_local.stages.ocr.engines import cached_reading
from m3h_local.stages.ocr.paddle import PaddleReader
from m3h_local.stages.pipeline import Pipeline
from tests.support.invented import draw_caption, read_rows

pytestmark = pytest.mark.downloads
LATIN = string.ascii_lowercase
CYRILLIC, ARABIC = "абцдефгхийклмнопщрстувшжыз", "ابتثجحخدذرزسشصضطظعغفقكلمنه"


def respelt(weights, folder, letters, name="PP-OCRv6_small_rec"):
    shutil.copytree(weights["ocr.recognition_model"], folder)
    config = yaml.load((folder / "inference.yml").read_bytes(), yaml.CSafeLoader)
    after, config["Global"]["model_name"] = config["PostProcess"], name
    after["character_dict"] = after["character_dict"].translate(str.maketrans(LATIN, letters))
    (folder / "inference.yml").write_text(yaml.safe_dump(config, allow_unicode=True), encoding="utf-8")
    return str(folder)


@pytest.fixture
def blind(paddle, tmp_path):
    """Settings whose default recogniser knows no lower-case letter."""
    return paddle | {
        "ocr.recognition_model": respelt(paddle, tmp_path / "blind", " " * 26),
        "ocr.script_model": str(tmp_path / "scripts" / "{script}"),
        "reasoner.engine": "none",
    }


def read(data, settings):
    return Pipeline(settings).read(load(data, load_task("anxiety"), settings).memes)


def drawn(path, *lines):
    image = Image.new("RGB", (640, 240), "white")
    font = ImageFont.truetype(font_manager.findfont("DejaVu Sans"), 36)
    ImageDraw.Draw(image).multiline_text((30, 40), "\n".join(lines), "black", font, spacing=30)
    path.parent.mkdir(exist_ok=True)
    image.save(path)


def test_unread_writing_is_flagged_counted_and_not_used(m3h, paddle, tmp_path):
    drawn(tmp_path / "in" / "a.png", "мой кот опять спит", "на моей подушке")
    drawn(tmp_path / "in" / "b.png", "МОЙ КОТ СНОВА СПИТ", "НА МОЕЙ ПОДУШКЕ")  # noqa: RUF001
    drawn(tmp_path / "in" / "c.png", "my cat sleeps on", "my pillow again")
    drawn(tmp_path / "in" / "d.png")
    flags = ["--reasoner", "none", "--report", tmp_path / "r.html", "--by", "language"]
    done = m3h("predict", tmp_path / "in", "--task", "anxiety", "--out", tmp_path / "p.jsonl", *flags)
    assert [
        (row["unread_text"], row["ocr_text"], row["language"]) for row in read_rows(tmp_path / "p.jsonl")
    ] == [
        (True, "", None),
        (True, "", None),
        (False, "my cat sleeps on\nmy pillow again", "en"),
        (False, "", None),
    ]
    assert "on 2 memes" in done.err and "ocr.languages" in done.err
    assert "writing on 2 posts could not be read" in (tmp_path / "r.html").read_text()
    shares = m3h_local.report(tmp_path / "p.jsonl", m3h_local.Report(tmp_path / "r.html", by="language"))
    counts = {
        (own.split, own.n, own.unread) for own in shares.shares if own.with_unfamiliar and own.unit == "post"
    }
    assert counts == {(None, 4, 2), ("(unread)", 2, 2), ("en", 1, 0), ("(unknown)", 1, 0)}


def test_a_recogniser_that_arrives_later_reads_only_the_unread(
    configure, paddle, blind, tmp_path, monkeypatch
):
    draw_caption(tmp_path / "in" / "a.png", "kot spit na divane")
    draw_caption(tmp_path / "in" / "b.png", "AWAKE ALL NIGHT")
    assert [meme.unread_text for meme in read(tmp_path / "in", configure(blind))] == [True, False]
    # This one reads the picture as surely, but in no letter of its own script.
    respelt(paddle, tmp_path / "scripts" / "devanagari", LATIN, "devanagari_PP-OCRv5_mobile_rec")
    assert [meme.unread_text for meme in read(tmp_path / "in", configure(blind))] == [True, False]
    respelt(paddle, tmp_path / "scripts" / "cyrillic", CYRILLIC, "cyrillic_PP-OCRv5_mobile_rec")
    computed, outcomes = [], Attempts.outcomes
    monkeypatch.setattr(
        Attempts,
        "outcomes",
        lambda self, items: computed.extend(items if self.name == "ocr" else ()) or outcomes(self, items),
    )
    for _ in range(2):
        found = read(tmp_path / "in", configure(blind))
        assert [(m.ocr_text, m.unread_text) for m in found] == [
            ("кот спит на диване", False),
            ("AWAKE ALL NIGHT", False),
        ]
    assert [meme.id for meme in computed] == ["a.png"]
    assert read(tmp_path / "in", configure(blind | {"ocr.languages": "hi,en"}))[0].unread_text


def test_arabic_is_read_from_the_right(configure, paddle, blind, tmp_path):
    respelt(paddle, tmp_path / "scripts" / "arabic", ARABIC, "arabic_PP-OCRv5_mobile_rec")
    draw_caption(tmp_path / "a.png", "bench" + " " * 30 + "camel", size=(520, 120))
    (meme,) = read(tmp_path / "a.png", configure(blind))
    assert meme.ocr_text.split() == "lemac hcneb".translate(str.maketrans(LATIN, ARABIC)).split()


def test_a_named_language_needs_its_recogniser_and_fetch_brings_it(
    configure, paddle, blind, no_hub, tmp_path
):
    picture = draw_caption(tmp_path / "a.png", "kot spit na divane")
    settings = configure(blind | {"ocr.languages": "ru", "ocr.script_model": "tiny/{script}"})
    with pytest.raises(M3HError, match="tiny/cyrillic"):
        read(picture, settings)
    with pytest.raises(M3HError, match="tiny/cyrillic"):
        read([{"image": str(picture), "ocr_source": "paddle:x", "unread_text": True}], settings)
    repository = tmp_path / "hub" / "models--tiny--cyrillic"
    respelt(paddle, repository / "snapshots" / ("a" * 40), CYRILLIC, "cyrillic_PP-OCRv5_mobile_rec")
    (repository / "refs").mkdir()
    Path(repository, "refs", "main").write_text("a" * 40)
    m3h_local.fetch_models(tmp_path / "models", settings=settings)
    shutil.rmtree(tmp_path / "hub")
    assert (
        read(picture, settings.updated({"models": tmp_path / "models"}))[0].ocr_text == "кот спит на диване"
    )


def test_cached_text_from_before_the_check_serves_only_if_it_is_english(configure, paddle, memes):
    settings = configure(paddle | {"reasoner.engine": "none"})
    reader, loaded = PaddleReader(settings), load(memes, load_task("anxiety"), settings).memes
    texts = ["this is what it read then", "3TTG TTAR", ""]
    then = replace(
        cached_reading(reader),
        identity=reader.earlier_identity,
        columns={"ocr_text": "string"},
        compute=lambda own: [{"ocr_text": texts[loaded.index(meme)]} for meme in own],
    )
    then.run(loaded, settings.cache)
    assert [meme.ocr_text for meme in read(memes, settings)] == [
        texts[0],
        "the phone rings",
        "a storm is coming",
    ]
