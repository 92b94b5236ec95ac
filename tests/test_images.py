import numpy as np
import pytest
from PIL import Image

from m3h_local import inspect
from m3h_local.data.images import ImageFolder, list_images, open_image
from m3h_local.errors import RowError
from tests.invented import draw_caption


def test_a_folder_is_searched_without_its_debris(memes, caplog):
    for name in ("._a.png", ".hidden/x.png", "__MACOSX/x.png", "a.png.json", "clip.mp4", "b.HEIC"):
        (memes / name).parent.mkdir(exist_ok=True)
        (memes / name).touch()
    (memes / "deep" / "loop").symlink_to(memes)
    assert [path.relative_to(memes).as_posix() for path in list_images(memes)] == [
        "a.png",
        "deep/b.jpg",
        "deep/c.webp",
    ]
    assert "1 .mp4" in caplog.text and "1 .heic" in caplog.text and ".json" not in caplog.text


def test_subfolders_name_labels_only_if_they_are_labels(memes, settings, tmp_path):
    assert inspect(memes, task="anxiety", settings=settings).n == 3
    draw_caption(tmp_path / "sorted" / "impending_doom" / "2024" / "a.png", "a")
    assert inspect(tmp_path / "sorted", task="anxiety", settings=settings).labels["Impending Doom"] == 1


def test_rotation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    Image.new("RGB", (40, 10)).save(tmp_path / "a.jpg", exif=exif)
    assert open_image(tmp_path / "a.jpg").size == (10, 40)


@pytest.mark.parametrize(("ink", "background"), [(0, 255), (255, 0)])
def test_transparency_gets_a_background_that_shows_the_text(tmp_path, ink, background):
    image = Image.new("RGBA", (4, 4), (ink, ink, ink, 0))
    image.putpixel((1, 1), (ink, ink, ink, 255))
    image.save(tmp_path / "a.png")
    opened = open_image(tmp_path / "a.png")
    assert (opened.getpixel((0, 0)), opened.getpixel((1, 1))) == ((background,) * 3, (ink,) * 3)


def test_sixteen_bit_grey_keeps_its_tones(tmp_path):
    Image.fromarray(np.full((4, 4), 0x8000, dtype=np.uint16)).save(tmp_path / "a.png")
    assert open_image(tmp_path / "a.png").getpixel((0, 0)) == (128, 128, 128)


@pytest.mark.parametrize("damage", [lambda _: b"", lambda _: b"<html>gone</html>", lambda data: data[:900]])
def test_a_broken_file_is_a_row_error(tmp_path, damage):
    path = draw_caption(tmp_path / "a.jpg", "hello")
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(RowError):
        open_image(path)


def test_a_name_never_finds_another_folders_picture(tmp_path):
    path = draw_caption(tmp_path / "cats" / "1.png", "a")
    find = ImageFolder(tmp_path).find
    assert find("1") == find("cats/1.png") == find("C:\\scrape\\cats\\1.png") == path
    assert find("dogs/1.png") is None
