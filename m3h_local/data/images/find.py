"""Finds image files in folders."""

import os
import unicodedata
from collections import Counter, defaultdict
from pathlib import Path

from m3h_local.data.images.decode import holds_picture
from m3h_local.errors import M3HError
from m3h_local.notices import log, some

IMAGE_SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".webp", ".gif", ".bmp", ".tif", ".tiff", ".avif"}
SIDECAR_SUFFIXES = {".json", ".jsonl", ".txt", ".csv", ".tsv", ".xml", ".db", ".ini"}


def is_image(path: Path) -> bool:
    """By its name, so that a broken one is reported; else by its content, as scrapers drop extensions."""
    suffix = path.suffix.lower()
    return suffix in IMAGE_SUFFIXES or (suffix not in SIDECAR_SUFFIXES and holds_picture(path))


def list_images(folder: Path) -> list[Path]:
    """Every image at any depth, in a fixed order, without hidden files or archive debris."""

    def warn(error: OSError) -> None:
        log.warning(f"Skipped the folder {error.filename}: {error.strerror}.")

    images: list[Path] = []
    skipped: Counter[str] = Counter()
    visited = set()
    for parent, subfolders, names in os.walk(folder, followlinks=True, onerror=warn):
        if (real := Path(parent).resolve()) in visited:
            subfolders.clear()
            continue
        visited.add(real)
        subfolders[:] = sorted(name for name in subfolders if name[0] != "." and name != "__MACOSX")
        for path in (Path(parent, name) for name in names if name[0] != "."):
            if is_image(path):
                images.append(path)
            elif path.suffix.lower() not in SIDECAR_SUFFIXES:
                skipped[path.suffix.lower() or "no extension"] += 1
    if skipped:
        listed = some([f"{number:,} {suffix}" for suffix, number in skipped.most_common()])
        log.warning(f"Skipped videos and other files that m3h does not read in {folder}: {listed}.")
    return sorted(images)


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
            for name in {relative, relative.with_suffix("")}:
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
