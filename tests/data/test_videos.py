"""Short videos are read as animations are."""

import io

import av
import numpy as np
import pytest
from PIL import Image

from m3h_local import Source, inspect, limits, load_settings, predict
from m3h_local.data.images.decode import decode, frames_of
from m3h_local.data.sources import load
from m3h_local.errors import RowError
from tests.support.invented import draw_caption
from tests.support.reporting import ANXIETY

CODECS = {"mp4": "libx264", "mov": "mpeg4", "webm": "libvpx"}


def video(frames, kind="mp4", rate=10, rotation=0):
    buffer = io.BytesIO()
    with av.open(buffer, "w", kind) as file:
        stream = file.add_stream(CODECS[kind], rate, {"g": "8"})
        stream.width, stream.height = frames[0].size
        if rotation:
            stream.set_display_rotation(rotation)
        for frame in (*map(av.VideoFrame.from_image, frames), None):
            file.mux(stream.encode(frame))
    return buffer.getvalue()


def card(tone):
    """White on the left, and this tone of grey on the right."""
    picture = Image.new("RGB", (64, 32), "white")
    picture.paste((tone,) * 3, (32, 0, 64, 32))
    return picture


def read(data, **options):
    return load(Source(data, **options), ANXIETY, load_settings("cpu")).memes


@pytest.mark.parametrize(("kind", "name"), [("mp4", "a.gif"), ("mov", "a.MOV"), ("webm", "a")])
def test_its_first_frame_that_is_not_blank_is_shown_and_later_moments_are_read(tmp_path, kind, name):
    frames = [Image.new("RGB", (64, 32))] * 2 + [card(tone) for tone in (0, 60, 120, 180) for _ in range(7)]
    (tmp_path / name).write_bytes(video(frames, kind))
    (meme,) = read(tmp_path)
    assert [own.getpixel((50, 16))[0] for own in frames_of(meme)] == pytest.approx([0, 60, 120, 180], abs=8)
    assert frames_of(meme)[0].getpixel((9, 16))[0] > 240


def test_a_phone_s_video_is_turned_upright():
    shown = decode(video([card(0).transpose(Image.Transpose.ROTATE_90)] * 2, rotation=-90))
    assert np.abs(np.asarray(shown, int) - np.asarray(card(0))).mean() < 5


def test_a_video_and_its_cover_are_one_meme(tmp_path, caplog):
    cover = draw_caption(tmp_path / "deep" / "a.jpg", "a")
    for name in ("deep/a.mp4", "b.mp4", "sound.m4a"):
        (tmp_path / name).write_bytes(video([card(0)]))
    assert [meme.id for meme in read(tmp_path)] == ["b.mp4", "deep/a.jpg"]
    assert "1 videos beside their covers" in caplog.text
    found = read([{"image": "a"}, {"image": "a.mp4"}], images=tmp_path)
    assert [meme.image for meme in found] == [str(cover), str(cover.with_suffix(".mp4"))]


@pytest.mark.parametrize("limit", ["VIDEO_SECONDS", "VIDEO_FRAMES", "VIDEO_PIXELS"])
def test_a_video_over_a_limit_fails_its_row(monkeypatch, limit):
    content = video([card(0)] * 5, rate=1)
    assert decode(content).size == (64, 32)
    monkeypatch.setattr(limits, limit, 3)
    with pytest.raises(RowError, match="the video is over the limit"):
        decode(content)


def test_a_cut_video_fails_and_a_playlist_is_not_followed(tmp_path):
    (tmp_path / "whole.mp4").write_bytes(content := video([card(0)] * 5))
    (tmp_path / "cut.mp4").write_bytes(content[: len(content) // 2])
    (tmp_path / "list.mp4").write_text(f"ffconcat version 1.0\nfile '{tmp_path / 'whole.mp4'}'\n")
    found = inspect(
        tmp_path, task="anxiety", settings=load_settings("cpu", overrides={"cache": tmp_path / ".c"})
    )
    assert [(row.id, row.reason.partition(":")[0]) for row in found.left_out_rows] == [
        ("cut.mp4", "the file is a video that cannot be read"),
        ("list.mp4", "the file is empty or not an image"),
    ]


@pytest.mark.slow
def test_a_caption_that_appears_late_is_read_and_the_page_shows_the_video(configure, paddle, run, tmp_path):
    first, second = (Image.open(draw_caption(tmp_path / f"{own}.png", own)) for own in ("awake", "all night"))
    (tmp_path / "a.mp4").write_bytes(video([first] * 10 + [second] * 10))
    (row,) = predict(tmp_path / "a.mp4", run=run, settings=configure(paddle), report=tmp_path / "page.html")
    assert row.ocr_text == "awake\nall night"
    assert "data:image/jpeg" in (tmp_path / "page.html").read_text()
