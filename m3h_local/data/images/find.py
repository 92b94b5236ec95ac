"""Finds image files in folders."""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from m3h_local.data.images.decode import holds_picture
from m3h_local.data.images.links import as_uploaded, loose_name, spellings
from m3h_local.errors import M3HError
from m3h_local.files import printable
from m3h_local.notices import count, log

_STILLS = {".jpg", ".jpeg", ".jfif", ".png", ".webp", ".gif", ".bmp", ".tif", ".tiff", ".avif"}
# People convert these, and keep the original beside its copy.
_ORIGINALS = {".heic", ".heif", ".jxl"}
_STILLS |= _ORIGINALS
_VIDEOS = {".mp4", ".m4v", ".webm", ".mov"}
IMAGE_SUFFIXES = _STILLS | _VIDEOS
# Scrapers and phones save a video with its cover. The two are one meme.
_COVERED = "videos beside their covers"
SIDECAR_SUFFIXES = {".json", ".jsonl", ".txt", ".csv", ".tsv", ".xml", ".db", ".ini"}
# What systems, scrapers and our own reports leave among pictures.
_DEBRIS_FOLDERS = {
    "__macosx", "@eadir", "@recycle", "@recently-snapshot", "@__thumb", "#recycle", "#snapshot", "~snapshot",
    "$recycle.bin", "recycler", "system volume information", "lost+found", "network trash folder",
    "thumbs", "thumbnails", "_thumbs", "_thumbnails", "_vti_cnf",
}  # fmt: skip
_DEBRIS_FILES = re.compile(
    r"\._|\.~|~\$|\.(trashed|pending)-\d|\.(syncthing\.|fuse_hidden|nfs\w{8})|[0-9a-f]{64}-2\.jpg$"
)
_THUMBNAIL = re.compile(r"(?:thumb(?:nail)?[_-](.+)|(.+)[._-]thumb(?:nail)?)", re.IGNORECASE)


def is_image(path: Path) -> bool:
    """By its name, so that a broken one is reported; else by its content, as scrapers drop extensions."""
    suffix = path.suffix.lower()
    return suffix in IMAGE_SUFFIXES or (suffix not in SIDECAR_SUFFIXES and holds_picture(path))


def list_files(folder: Path) -> tuple[list[Path], dict[Path, str]]:
    """The images, and every other file with the kind under which it is counted."""

    def warn(error: OSError) -> None:
        log.warning(f"Skipped the folder {error.filename}: {error.strerror}.")

    images, others, visited = [], dict[Path, str](), set()
    for parent, subfolders, names in os.walk(folder, followlinks=True, onerror=warn):
        if (real := Path(parent).resolve()) in visited:
            subfolders.clear()
            continue
        visited.add(real)
        for name in filter(_is_debris_folder, subfolders):
            others |= {
                Path(at, own): f"in {name}" for at, _, files in os.walk(Path(parent, name)) for own in files
            }
        subfolders[:] = sorted(name for name in subfolders if not _is_debris_folder(name))
        stems = {name.rpartition(".")[0] for name in names}
        paths = [Path(parent, name) for name in names]
        stills = {own.stem for own in paths if own.suffix.lower() in _STILLS}
        for path in paths:
            if _is_debris_file(path.name, stems):
                others[path] = "thumbnails or system files"
            elif path.suffix.lower() in _VIDEOS and path.stem in stills:
                others[path] = _COVERED
            elif is_image(path):
                images.append(path)
            else:
                others[path] = path.suffix.lower() or "no extension"
    return sorted(images), others


def _is_debris_folder(name: str) -> bool:
    """A hidden folder is a program's, but an album's title may begin with dots."""
    return name.lower() in _DEBRIS_FOLDERS or bool(re.match(r"\.[^. ]", name))


def _is_debris_file(name: str, stems: Collection[str]) -> bool:
    """`stems` are those of the files beside it, among which a thumbnail's original would be."""
    thumbnail = _THUMBNAIL.fullmatch(name.rpartition(".")[0])
    return bool(_DEBRIS_FILES.match(name) or (thumbnail and (thumbnail[1] or thumbnail[2]) in stems))


def announce_skipped(folder: Path, others: Mapping[Path, str]) -> None:
    if others:
        listed = ", ".join(f"{number:,} {kind}" for kind, number in Counter(others.values()).most_common(12))
        log.warning(
            f"Skipped {count(len(others), 'file')} that m3h does not read in {folder}: {printable(listed)}."
        )


class ImageFolder:
    """Looks images up by the end of their path, with or without the extension."""

    def __init__(self, folder: Path) -> None:
        if is_file(folder):
            raise M3HError(
                f"{folder} is a file, and --images takes a folder. If it is an archive, unpack it."
            )
        if not folder.is_dir():
            raise M3HError(f"The image folder {folder} does not exist. Check --images.")
        self.folder = folder
        self._by_path: dict[str, list[Path]] = defaultdict(list)
        self._by_ending: dict[str, list[Path]] = defaultdict(list)
        self._by_upload_name: dict[str, list[Path]] = defaultdict(list)
        # The table says which files count, so the others need no notice.
        self.pictures, others = list_files(folder)
        # A document is found too, so that its row says what it is.
        self.others = {path for path, kind in others.items() if kind in (path.suffix.lower(), _COVERED)}
        for path in (*self.pictures, *sorted(self.others)):
            self._by_upload_name[as_uploaded(path.name)].append(path)
            relative = path.relative_to(folder)
            is_sidecar = path.suffix.lower() in SIDECAR_SUFFIXES
            for name in {relative} if is_sidecar else {relative, relative.with_suffix("")}:
                endings = _endings(name.as_posix().casefold())
                self._by_path[endings[0]].append(path)
                for ending in endings:
                    self._by_ending[ending].append(path)

    def find(self, name: str) -> Path | None:
        """`name` is a path or a link."""
        matches = next(filter(None, map(self._matching, spellings(name))), [])
        if not matches and (loose := loose_name(name)):
            matches = self._matching(loose) or self._by_upload_name.get(as_uploaded(loose), [])
        pictures = [own for own in matches if own not in self.others]
        copies = [own for own in pictures if own.suffix.lower() not in _ORIGINALS]
        return _only(name, copies or pictures or matches[:1])

    def _matching(self, name: str) -> list[Path]:
        """One path must end with the whole of the other: `dogs/1.png` is never `cats/1.png`."""
        exact = _endings(name)
        # A table may name a file that the listing passed over.
        if (
            is_file(path := self.folder / exact[0].lstrip("/"))
            and ".." not in path.relative_to(self.folder).parts
            and is_image(path)
        ):
            return [path]
        whole, *shorter = _endings(name.casefold())
        candidates = (self._by_ending.get(whole), *(self._by_path.get(ending) for ending in shorter))
        matches: list[Path] = next(filter(None, candidates), [])
        if len(matches) < 2:
            return matches
        # Letter case counts only where it tells files apart.
        alike = {
            own: len({*exact} & {*_endings(str(own)), *_endings(str(own.with_suffix("")))}) for own in matches
        }
        most = max(alike.values())
        return [own for own in matches if alike[own] == most]


class LoosePaths:
    """Finds a file as the system that wrote its path would have: macOS and Windows ignore letter case."""

    def __init__(self) -> None:
        self._entries = cache(_entries)

    def find(self, base: Path, name: str) -> Path | None:
        written = Path(name.replace("\\", "/"))
        if is_file(base / written):
            return base / written
        matches = [base]
        for part in written.parts:
            if part in ("..", written.anchor):
                matches = [own / part for own in matches]
            else:
                matches = [entry for own in matches for entry in self._entries(own).get(_loosely(part), ())]
        return _only(name, list(filter(is_file, matches)))


def _entries(folder: Path) -> dict[str, list[Path]]:
    entries = defaultdict(list)
    with suppress(OSError):
        for entry in sorted(folder.iterdir()):
            entries[_loosely(entry.name)].append(entry)
    return entries


def _loosely(name: str) -> str:
    return unicodedata.normalize("NFC", name.casefold())


def _only(name: str, matches: Sequence[Path]) -> Path | None:
    if len(matches) > 1:
        raise M3HError(
            f"'{name}' matches both {matches[0]} and {matches[1]}. "
            "Remove one, or give --images a narrower folder."
        )
    return matches[0] if matches else None


def is_file(path: Path) -> bool:
    with suppress(OSError, ValueError):  # A cell may hold a long address, or the image itself as text.
        return path.is_file()
    return False


def _endings(name: str) -> list[str]:
    """`a/b.png` and `b.png`, however the system writes separators and accents."""
    parts = unicodedata.normalize("NFC", name).replace("\\", "/").split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]
