"""Finds image files and decodes them into upright RGB."""

import hashlib
import io
import os
import unicodedata
from collections import defaultdict
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, ImageStat, UnidentifiedImageError

from m3h_local.errors import M3HError, RowError, first_line
from m3h_local.notices import count, log
from m3h_local.storage import staged

IMAGE_SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".webp", ".gif", ".bmp", ".tif", ".tiff", ".avif"}
VIDEO_SUFFIXES = {".mp4", ".mov", ".webm", ".mkv", ".avi", ".m4v", ".gifv"}
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF")


def is_image_name(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def list_images(folder: Path) -> list[Path]:
    """Every image at any depth, in a fixed order, without hidden files or archive debris."""
    files: list[Path] = []
    visited = set()
    for parent, subfolders, names in os.walk(folder, followlinks=True):
        if (real := Path(parent).resolve()) in visited:
            subfolders.clear()
            continue
        visited.add(real)
        subfolders[:] = sorted(name for name in subfolders if name[0] != "." and name != "__MACOSX")
        files += (Path(parent, name) for name in names if name[0] != ".")
    if videos := sum(path.suffix.lower() in VIDEO_SUFFIXES for path in files):
        log.warning(f"Skipped {count(videos, 'video')} in {folder}.")
    return sorted(filter(is_image_name, files))


class ImageFolder:
    """Looks images up by the end of their path, with or without the extension."""

    def __init__(self, folder: Path) -> None:
        if not folder.is_dir():
            raise M3HError(f"The image folder {folder} does not exist. Check --images.")
        self.folder = folder
        self._by_ending: dict[str, list[Path]] = defaultdict(list)
        for path in list_images(folder):
            for ending in _endings(path.relative_to(folder).as_posix()):
                self._by_ending[ending].append(path)
                self._by_ending[ending.removesuffix(path.suffix)].append(path)

    def find(self, name: str) -> Path | None:
        for ending in _endings(name):
            matches = self._by_ending.get(ending, [])
            if self.folder / ending in matches:
                return self.folder / ending
            if len(matches) > 1:
                raise M3HError(
                    f"'{name}' matches both {matches[0]} and {matches[1]}. "
                    "Remove one, or give --images a narrower folder."
                )
            if matches:
                return matches[0]
        return None


def _endings(name: str) -> list[str]:
    """`a/b.png` and `b.png`, however the system writes separators and accents."""
    parts = unicodedata.normalize("NFC", name).replace("\\", "/").split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def store_image(image: Image.Image | bytes, cache: Path) -> Path:
    """Give an image held in memory a file, so that stages treat all images alike."""
    if isinstance(image, Image.Image):
        buffer = io.BytesIO()
        _to_rgb(image).save(buffer, format="PNG")
        image = buffer.getvalue()
    path = cache / "images" / hashlib.sha256(image).hexdigest()
    if not path.exists():
        with staged(path) as draft:
            draft.write_bytes(image)
    return path


def open_image(path: str | Path) -> Image.Image:
    try:
        with Image.open(path, formats=FORMATS) as image:
            return _to_rgb(image)
    except UnidentifiedImageError:
        raise RowError("the file is empty or not an image") from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise RowError(f"the image cannot be read: {first_line(error)}") from error


def pad_to_square(image: Image.Image) -> Image.Image:
    side = max(image.size)
    return ImageOps.pad(image, (side, side), color=(127, 127, 127))


def _to_rgb(image: Image.Image) -> Image.Image:
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):
        # Pillow's own conversion clips 16-bit values to white.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if not image.has_transparency_data:
        return image.convert("RGB")
    image = image.convert("RGBA")
    ink = ImageStat.Stat(image.convert("L"), mask=image.getchannel("A"))
    is_light = ink.count[0] > 0 and ink.mean[0] > 160
    background = Image.new("RGBA", image.size, "black" if is_light else "white")
    return Image.alpha_composite(background, image).convert("RGB")
