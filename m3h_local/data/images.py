"""Finds image files and decodes them into upright RGB."""

import hashlib
import io
import os
import unicodedata
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, ImageStat, UnidentifiedImageError

from m3h_local.errors import M3HError, RowError, first_line
from m3h_local.notices import log, some
from m3h_local.storage import staged

IMAGE_SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".webp", ".gif", ".bmp", ".tif", ".tiff", ".avif"}
SIDECAR_SUFFIXES = {".json", ".jsonl", ".txt", ".csv", ".tsv", ".xml", ".db", ".ini"}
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
    skipped = Counter(path.suffix.lower() or "no extension" for path in files if not is_image_name(path))
    if kinds := {suffix: number for suffix, number in skipped.items() if suffix not in SIDECAR_SUFFIXES}:
        listed = some([f"{number:,} {suffix}" for suffix, number in kinds.items()])
        log.warning(f"Skipped videos and other files that m3h does not read in {folder}: {listed}.")
    return sorted(filter(is_image_name, files))


class ImageFolder:
    """Looks images up by the end of their path, with or without the extension."""

    def __init__(self, folder: Path) -> None:
        if not folder.is_dir():
            raise M3HError(f"The image folder {folder} does not exist. Check --images.")
        self.folder = folder
        self._by_path: dict[str, list[Path]] = defaultdict(list)
        self._by_ending: dict[str, list[Path]] = defaultdict(list)
        for path in list_images(folder):
            relative = path.relative_to(folder)
            for name in (relative, relative.with_suffix("")):
                endings = _endings(name.as_posix())
                self._by_path[endings[0]].append(path)
                for ending in endings:
                    self._by_ending[ending].append(path)

    def find(self, name: str) -> Path | None:
        """One path must end with the whole of the other: `dogs/1.png` is never `cats/1.png`."""
        whole, *shorter = _endings(name)
        if self.folder / whole in self._by_path.get(whole, []):
            return self.folder / whole
        candidates = (self._by_ending.get(whole), *(self._by_path.get(ending) for ending in shorter))
        matches = next(filter(None, candidates), [])
        if len(matches) > 1:
            raise M3HError(
                f"'{name}' matches both {matches[0]} and {matches[1]}. "
                "Remove one, or give --images a narrower folder."
            )
        return matches[0] if matches else None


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
