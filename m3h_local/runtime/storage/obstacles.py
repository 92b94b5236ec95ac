"""Clears the way where the cache holds a file in place of a folder, or the reverse."""

import secrets
import stat
from contextlib import suppress
from pathlib import Path

from m3h_local.notices import log


def make_way(cache: Path, place: str | Path) -> Path:
    """The path of a file in the cache, once whatever stood in its way has another name."""
    path = cache / place
    for folder in reversed(Path(place).parents[:-1]):
        _move_unless(stat.S_IFDIR, cache / folder)
    _move_unless(stat.S_IFREG, path)
    return path


def name_for_damaged(path: Path) -> Path:
    return path.with_name(f"{path.name}.damaged-{secrets.token_hex(4)}")


def _move_unless(kind: int, path: Path) -> None:
    with suppress(OSError):
        if (found := stat.S_IFMT(path.stat().st_mode)) == kind:
            return
        # A folder cannot be renamed over a file, nor a file over a folder. So what another process has
        # put right meanwhile stays where it is.
        aside, is_folder = name_for_damaged(path), found == stat.S_IFDIR
        aside.mkdir() if is_folder else aside.touch()
        try:
            path.replace(aside)
        except OSError:
            aside.rmdir() if is_folder else aside.unlink()
        else:
            log.warning(f"{path} was in the cache's way, and is now {aside.name}.")
