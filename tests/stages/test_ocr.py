import cmath
import subprocess
import sys
from types import SimpleNamespace

import onnxruntime
import pytest
import torch
from PIL import Image, ImageDraw, ImageFont, ImageOps

from m3h_local import M3HError, predict
from m3h_local.data.sources import load
from m3h_local.data.task_files import load_task
from m3h_local.stages.ocr import paddle as paddle_module
from m3h_local.stages.ocr.engines import cached_reading
from m3h_local.stages.ocr.legibility import Transcript
from m3h_local.stages.ocr.paddle import PaddleReader
from m3h_local.stages.ocr.reading_order import Line, in_reading_order
from m3h_local.stages.ocr.vlm import transcribed
from tests.support.invented import draw_caption
from tests.support.overrides import PADDLE_BY_NAME


@pytest.mark.downloads
def test_paddle_reads_memes_a_panel_at_a_time(configure, paddle, run, tmp_path):
    panels = Image.new("RGB", (720, 120))
    for left, caption in ((0, "one more email\nbefore bed"), (360, "still awake\nat sunrise")):
        panels.paste(Image.open(draw_caption(tmp_path / "panel.png", caption)), (left, 0))
    settings = configure({**paddle, "ocr.engine": "auto"})
    read, blank = predict([panels, Image.new("RGB", (64, 64), "teal")], run=run, settings=settings)
    assert read.ocr_text == "one more email before bed\nstill awake at sunrise"
    assert read.ocr_source == "paddle:PP-OCRv6_small_rec"
    assert (blank.ocr_text, blank.status) == ("", "ok")


@pytest.mark.downloads
def test_a_short_line_is_padded_little(configure, paddle, tmp_path, monkeypatch):
    shapes, run = [], onnxruntime.InferenceSession.run

    def watched(session, names, feeds):
        shapes.extend(own.shape for own in feeds.values())
        return run(session, names, feeds)

    monkeypatch.setattr(onnxruntime.InferenceSession, "run", watched)
    (read,) = PaddleReader(configure(paddle)).read([Image.open(draw_caption(tmp_path / "a.png", "me"))])
    assert (read.text, shapes[-1]) == ("me", (1, 3, 48, 160))


@pytest.mark.downloads
def test_paddle_reads_a_very_tall_comic_and_text_on_a_transparent_ground(configure, paddle, run, tmp_path):
    captions = [f"panel number {number}" for number in range(10, 30)]
    comic = Image.new("RGB", (360, 1000 * len(captions)), "white")
    for position, caption in enumerate(captions):
        comic.paste(Image.open(draw_caption(tmp_path / "panel.png", caption)), (0, 1000 * position))
    ink = ImageOps.invert(Image.open(draw_caption(tmp_path / "ink.png", "still awake")).convert("L"))
    stickers = [Image.merge("LA", [Image.new("L", ink.size, tone), ink]) for tone in (0, 255)]
    rows = predict([comic, *stickers], run=run, settings=configure(paddle))
    assert [row.ocr_text for row in rows] == ["\n".join(captions), "still awake", "still awake"]


@pytest.mark.downloads
@pytest.mark.parametrize("cores", [1, 3])
def test_pictures_read_side_by_side_keep_their_own_text(configure, paddle, tmp_path, monkeypatch, cores):
    monkeypatch.setattr(torch, "get_num_threads", lambda: cores)
    captions = [f"panel number {number}" for number in range(10, 17)]
    sizes = [(900, 700), *[(360, 120)] * 6]  # The first finishes last.
    pictures = [
        Image.open(draw_caption(tmp_path / f"{caption}.png", caption, size))
        for caption, size in zip(captions, sizes, strict=True)
    ]
    reader = PaddleReader(configure(paddle))
    # A failure must give its pipeline back.
    with pytest.raises(ZeroDivisionError):
        reader.read([Image.new("RGB", (0, 0))] * cores)
    assert [own.text for own in reader.read(pictures)] == captions


@pytest.mark.overrides(PADDLE_BY_NAME)
def test_auto_says_once_that_the_vision_model_transcribes(m3h, run, memes, tmp_path, no_hub):
    result = m3h("predict", memes, "--run", run, "--out", tmp_path / "p.jsonl", "--ocr", "auto")
    assert result.code == 0
    assert result.err.count("PaddleOCR is not used") == 1
    assert (tmp_path / "p.jsonl").read_text().count('"ocr_source": "vlm:llava"') == 3


@pytest.mark.parametrize(
    "overrides", [{"ocr.engine": "paddle"}, {"ocr.engine": "auto", "ocr.detection_model": "./typo"}]
)
@pytest.mark.overrides(PADDLE_BY_NAME)
def test_paddle_is_not_replaced_when_it_was_asked_for(configure, run, memes, no_hub, overrides):
    with pytest.raises(M3HError, match=r"--set ocr\.detection_model=FOLDER"):
        predict(memes, run=run, settings=configure(overrides))


def line(text, left, top, right, bottom, slant=0):
    corners = [complex(left, top), complex(right, top), complex(right, bottom), complex(left, bottom)]
    return Line(text, [corner * cmath.rect(1, slant) for corner in corners])


@pytest.mark.parametrize("slant", [-0.3, 0, 0.3])
def test_slanted_lines_keep_their_order_and_a_watermark_stays_out_of_them(slant):
    lines = [
        line("and a long second line", 0, 42, 400, 82, slant),
        line("first", 150, 0, 250, 40, slant),
        line("third", 150, 84, 250, 124, slant),
        line("watermark", 180, 126, 240, 138, slant),
    ]
    assert sorted(in_reading_order(lines).split("\n")) == ["first and a long second line third", "watermark"]


@pytest.mark.downloads
def test_small_text_is_found_however_few_the_detection_pixels(configure, paddle, run, tmp_path):
    poster = Image.new("RGB", (1500, 1500), "white")
    poster.paste(Image.open(draw_caption(tmp_path / "panel.png", "still awake")), (500, 500))
    texts = [
        predict([poster], run=run, settings=configure(paddle | more))[0].ocr_text
        for more in ({"ocr.detection_pixels": 10_000}, {})
    ]
    assert texts == ["still awake"] * 2


def test_a_title_is_read_before_bubbles_and_each_bubble_whole():
    lines = [
        line("title", 0, 0, 300, 20),
        line("right one", 200, 98, 300, 118),
        line("left one", 0, 100, 100, 120),
        line("right two", 200, 120, 300, 140),
        line("left two", 0, 122, 100, 142),
    ]
    assert in_reading_order(lines) == "title\nleft one left two\nright one right two"


@pytest.mark.slow
def test_onnx_runtime_can_be_imported_after_the_index_library():
    # In the wrong order their C++ runtimes clash, which only a fresh process shows.
    imports = "import m3h_local.classifier.retrieval, onnxruntime"
    assert subprocess.run([sys.executable, "-c", imports]).returncode == 0


@pytest.mark.parametrize(
    ("answer", "text"),
    [
        (' "HELLO".\n\n---\nThe text is in a bold font.', "HELLO"),
        (" The image shows a cat.", ""),
        (" There is no text in this image.", ""),
        ("\nLeft\nThe picture is perfect", "Left\nThe picture is perfect"),
    ],
)
def test_a_transcription_keeps_the_text_and_drops_the_commentary(answer, text):
    assert transcribed(answer) == text


LINES = ("nobody told me the deadline moved", "so the kettle has been on since four")


def lettered(size=(700, 400), points=26, at=(16, 24), lines=LINES):
    image = Image.new("RGB", size, "white")
    ImageDraw.Draw(image).multiline_text(
        at, "\n".join(lines), "black", ImageFont.load_default(points), spacing=points // 2
    )
    return image


@pytest.mark.downloads
def test_a_caption_is_read_when_turned_small_or_late_and_an_ordinary_one_is_read_once(
    configure, paddle, tmp_path, monkeypatch
):
    folder = tmp_path / "hard"
    folder.mkdir()
    for angle in (0, 90, 180, 270):
        lettered().rotate(angle, expand=True).save(folder / f"{angle}.png")
    screenshot = lettered((3840, 2160), 15, (1500, 1190), LINES[1:])
    screenshot.paste(lettered((1600, 200), 70, lines=LINES[:1]), (100, 100))
    screenshot.save(folder / "screenshot.png")
    frames = [
        lettered(lines=LINES[: 1 + (n > 14)]).point(lambda tone, n=n: min(tone, 255 - n)) for n in range(20)
    ]
    frames[0].save(folder / "late.gif", save_all=True, append_images=frames[1:], duration=50)
    settings = configure(paddle)
    stage, memes = cached_reading(PaddleReader(settings)), load(folder, load_task("anxiety"), settings).memes
    found = {
        meme.id: "".join(row["ocr_text"].split())
        for meme, row in zip(memes, stage.compute(memes), strict=True)
    }
    assert found == dict.fromkeys(found, "".join("".join(LINES).split()))

    readings, lines = [], paddle_module._lines
    monkeypatch.setattr(paddle_module, "_lines", lambda *given: readings.append(1) or lines(*given))
    stage.compute(memes[:1])
    assert (memes[0].id, readings) == ("0.png", [1])
    comic = lettered((2000, 2000), 60)
    for start in range(200, 1200, 6):
        ImageDraw.Draw(comic).line([(start, 1200), (start + 300, 1800)], "black", 2)
    assert PaddleReader(settings).read([comic]) != [""]
    assert readings == [1, 1]


def test_large_photographs_are_decoded_a_few_at_a_time(settings, tmp_path):
    for number in range(4):
        Image.new("RGB", (8000, 6000), (number * 50, 0, 0)).save(tmp_path / f"{number}.jpg", quality=10)
    batches = []
    reader = SimpleNamespace(
        identity={},
        earlier_identity={},
        batch_size=16,
        read=lambda own: batches.append([i.size for i in own]) or [Transcript("")] * len(own),
    )
    cached_reading(reader).compute(load(sorted(tmp_path.glob("*.jpg")), load_task("anxiety"), settings).memes)
    assert batches == [[(4000, 3000)] * 2] * 2
