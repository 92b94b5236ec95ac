"""Marks a stage of the cache as being in use by this process, so that no other deletes it meanwhile."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from m3h_local.runtime.storage.atomic import check_writable
from m3h_local.runtime.storage.obstacles import make_way

# A process loses its lock on a file when it closes any handle of it, so each is opened once.
_files: dict[Path, IO[bytes]] = {}


def hold(cache: Path, stage: str) -> None:
    """Until the process ends."""
    path = make_way(cache, f".{stage}-in-use").absolute()
    if path not in _files or not path.exists():
        check_writable(cache, "--cache")
        cache.mkdir(parents=True, exist_ok=True)
        _files[path] = path.open("ab+")
        fcntl.lockf(_files[path], fcntl.LOCK_SH)


@contextmanager
def alone(cache: Path, stage: str) -> Iterator[bool]:
    """Whether no other process holds the stage. If so, none can until the block ends."""
    path = make_way(cache, f".{stage}-in-use").absolute()
    if not path.exists():
        yield True
        return
    file = _files.get(path) or path.open("ab+")
    try:
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        is_alone = True
    except (BlockingIOError, PermissionError):
        is_alone = False
    try:
        yield is_alone
    finally:
        if path in _files:
            fcntl.lockf(file, fcntl.LOCK_SH)
        else:
            file.close()
