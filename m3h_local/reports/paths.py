"""Paths as a page may hold them. An absolute one names its user, and breaks if the study moves."""

import os
import re
from pathlib import Path, PureWindowsPath

from m3h_local.data.images.find import is_file, is_image

# The folders of an absolute path in a sentence.
_FOLDERS = re.compile(r"""(?<![^\s'"(])/(?:[^/()'":;]+/)+""")


def from_here(path: str | Path) -> str:
    """From the folder in which m3h runs, by the shorter way if a link leads to the path."""
    path = Path(path)
    if not path.is_absolute():
        return str(path)
    ways = (os.path.relpath(own) for own in (path, path.parent.resolve() / path.name))
    return min(ways, key=lambda way: way.count(".."))


def picture_path(path: str) -> str:
    """One that is gone may have been on another machine, and is sought by the end of its path."""
    return from_here(path) if is_file(Path(path)) else path_end(path)


def path_end(path: str) -> str:
    name = PureWindowsPath(path)  # It reads the paths of every system.
    return "/".join(name.parts[1:][-2:]) if name.root else path


def public_id(name: str) -> str:
    """A table without ids names each meme by its picture's path. A post's permalink stays as it is."""
    return picture_path(name) if path_end(name) != name and is_image(Path(name)) else name


def without_folders(message: str) -> str:
    return _FOLDERS.sub("", re.sub(rf"{re.escape(str(Path.home()))}\b", "~", message))
