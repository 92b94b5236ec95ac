import io
import json
import os

import numpy as np
import pytest
from PIL import Image

from m3h_local import Source, inspect, predict
from m3h_local.data.images.decode import decode
from m3h_local.data.images.find import ImageFolder, announce_skipped, list_files
from m3h_local.data.images.resize import strips
from m3h_local.errors import RowError
from tests.support.invented import draw_caption, write_rows


def encoded(image, kind="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def turned(image, kind):
    exif = Image.Exif()
    exif[274] = 6
    return encoded(image.transpose(Image.Transpose.ROTATE_90), kind, exif=exif)


def sixteen_bit(image):
    return Image.fromarray(np.asarray(image.convert("L"), dtype=np.uint16) * 257)


def animated(frames, kind):
    return encoded(frames[0], kind, save_all=True, append_images=frames[1:])


SAVED_FORMS = {
    **{
        kind: lambda image, kind=kind: encoded(image, kind)
        for kind in ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF")
    },
    **{
        f"rotated {kind}": lambda image, kind=kind: turned(image, kind)
        for kind in ("JPEG", "PNG", "WEBP", "TIFF", "AVIF")
    },
    "CMYK JPEG": lambda image: encoded(image.convert("CMYK"), "JPEG"),
    "CMYK TIFF": lambda image: encoded(image.convert("CMYK"), "TIFF"),
    "16-bit PNG": lambda image: encoded(sixteen_bit(image)),
    "16-bit TIFF": lambda image: encoded(sixteen_bit(image), "TIFF"),
    "palette": lambda image: encoded(image.quantize(16)),
    "animation": lambda image: animated([image, image.rotate(180)], "WEBP"),
    "fade-in": lambda image: animated([Image.new("RGB", image.size), image], "GIF"),
}


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_every_saved_form_shows_the_clean_picture(tmp_path, form):
    # Greys, which a clipped or inverted decoding would change.
    clean = Image.open(draw_caption(tmp_path / "a.png", "awake all night")).point(lambda tone: 40 + tone // 2)
    shown = decode(SAVED_FORMS[form](clean))
    assert (shown.mode, shown.size) == ("RGB", clean.size)
    assert np.abs(np.asarray(shown, dtype=int) - np.asarray(clean)).mean() < 1.5


@pytest.mark.parametrize(("inks", "background"), [((0, 0), 255), ((255, 255), 0), ((0, 255), 128)])
def test_transparency_gets_a_background_that_shows_the_text(inks, background):
    image = Image.new("RGBA", (8, 4), (inks[0],) * 3 + (0,))
    for x, ink in zip((2, 5), inks, strict=True):
        image.putpixel((x, 1), (ink, ink, ink, 255))
    shown = decode(encoded(image))
    assert [shown.getpixel((x, 1))[0] for x in (0, 2, 5)] == [background, *inks]


def test_a_tall_comic_is_cut_between_its_lines(tmp_path):
    comic = Image.open(draw_caption(tmp_path / "a.png", "line after line\n\n" * 120, size=(360, 8000)))
    pieces = strips(comic)
    assert len(pieces) > 4
    assert sum(piece.height for piece in pieces) == comic.height
    assert all(np.asarray(piece)[[0, -1]].min() == 255 for piece in pieces[:-1])


def test_a_folder_is_searched_without_its_debris(memes, caplog):
    for name in ("._a.png", ".hidden/x.png", "__MACOSX/x.png", "a.png.json", "clip.avi", "b.psd"):
        (memes / name).parent.mkdir(exist_ok=True)
        (memes / name).touch()
    (memes / "deep" / "loop").symlink_to(memes)
    assert [path.relative_to(memes).as_posix() for path in list_files(memes)[0]] == [
        "a.png",
        "deep/b.jpg",
        "deep/c.webp",
    ]
    announce_skipped(memes, list_files(memes)[1])
    assert all(own in caplog.text for own in ("6 files", "1 .avi", "1 .psd", "1 .json", "1 in __MACOSX"))


@pytest.mark.slow
def test_a_files_name_has_no_effect_on_its_result(settings, run, tmp_path):
    content = draw_caption(tmp_path / "memes" / "clean.png", "awake").read_bytes()
    names = ["LOUD.PNG", "really a png.jpg", "crème brûlée.png", "no extension", "photo.png?width=640"]
    for name in names:
        (tmp_path / "memes" / name).write_bytes(content)
    rows = predict(tmp_path / "memes", run=run, settings=settings)
    assert [row.id for row in rows] == sorted(["clean.png", *names])
    assert all((row.status, row.scores) == ("ok", rows[0].scores) for row in rows)


def test_a_table_finds_a_name_whose_accents_macos_wrote_apart(settings, tmp_path):
    draw_caption(tmp_path / "images" / "cre\u0300me.png", "a")
    source = Source(write_rows(tmp_path / "t.jsonl", [{"id": "crème"}]), tmp_path / "images")
    assert inspect(source, task="anxiety", settings=settings).with_image == 1


def test_subfolders_name_labels_only_if_they_are_labels(memes, settings, tmp_path):
    assert inspect(memes, task="anxiety", settings=settings).n == 3
    draw_caption(tmp_path / "sorted" / "impending_doom" / "2024" / "a.png", "a")
    assert inspect(tmp_path / "sorted", task="anxiety", settings=settings).labels["Impending Doom"] == 1


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF"])
def test_a_cut_file_is_a_row_error(tmp_path, kind):
    content = encoded(Image.open(draw_caption(tmp_path / "a.png", "hello")), kind)
    with pytest.raises(RowError):
        decode(content[: 2 * len(content) // 3])


@pytest.mark.slow
def test_each_broken_file_fails_alone_with_its_cause(settings, run, memes):
    (memes / "cut.jpg").write_bytes((memes / "deep" / "b.jpg").read_bytes()[:900])
    (memes / "empty.png").touch()
    (memes / "link.png").symlink_to(memes / "gone.png")
    (memes / "page.jpg").write_text("<html>removed</html>")
    os.mkfifo(memes / "pipe.png")
    errors = {row.id: row.error for row in predict(memes, run=run, settings=settings)}
    assert "truncated" in errors.pop("cut.jpg").lower()
    assert errors == {
        **dict.fromkeys(["a.png", "deep/b.jpg", "deep/c.webp"]),
        **dict.fromkeys(["empty.png", "page.jpg"], "the file is empty or not an image"),
        "link.png": "its image cannot be read: No such file or directory",
        "pipe.png": "its image is not a regular file",
    }


def test_inspect_points_out_a_placeholder(m3h, memes):
    for number in range(6):
        draw_caption(memes / f"gone {number}.png", "removed")
    assert "One picture occurs 6 times: gone 0.png" in m3h("inspect", memes, "--task", "anxiety").out
    found = json.loads(m3h("inspect", memes, "--task", "anxiety", "--json").out)
    assert found["repeated_pictures"] == [[f"gone {number}.png" for number in range(6)]]


def test_a_name_never_finds_another_folders_picture(tmp_path):
    path = draw_caption(tmp_path / "cats" / "1.png", "a")
    find = ImageFolder(tmp_path).find
    assert find("1") == find("cats/1.png") == find("C:\\scrape\\cats\\1.png") == path
    assert find("dogs/1.png") is None


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_needs_all_its_pixels_but_not_its_end_marker(progressive):
    noise, buffer = np.random.default_rng(0).integers(0, 255, (120, 120, 3), dtype=np.uint8), io.BytesIO()
    Image.fromarray(noise).save(buffer, "JPEG", progressive=progressive)
    whole = buffer.getvalue()
    assert decode(whole[:-2]).tobytes() == decode(whole).tobytes()
    for lost in (40, len(whole) // 2):
        with pytest.raises(RowError, match="cannot be read"):
            decode(whole[:-lost])
