"""Files and folders that appear whole or not at all, whenever the process is killed."""

import errno
import os
import platform
import re
import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from m3h_local.errors import M3HError

# A workspace names its process, so that a later one can tell whether it was abandoned.
_PREFIX = f".m3h-draft.{platform.node()}."
_WORKSPACE = re.compile(re.escape(_PREFIX) + r"(\d+)\.\w+")
_FULL = (os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT))


@contextmanager
def staged(target: Path, parts: Collection[str] = ()) -> Iterator[Path]:
    """Yield a path at which to build a file or folder. Once built, it takes the target's place.

    Whatever an old folder holds beyond our `parts` is the user's, and moves to the new one.
    """
    target = target.resolve()
    with writing_in(target.parent):
        target.parent.mkdir(parents=True, exist_ok=True)
        workspace = Path(tempfile.mkdtemp(prefix=f"{_PREFIX}{os.getpid()}.", dir=target.parent))
    draft = workspace / f"new{target.suffix}"
    try:
        with writing_in(target.parent):
            yield draft
            if not draft.exists():
                return
            flush(draft)
            if draft.is_dir() and target.is_dir():
                (workspace / "old").mkdir()
                (workspace / "parts").write_text("\n".join(parts), encoding="utf-8")
                target.rename(workspace / "old" / target.name)
            draft.replace(target)
    finally:
        _close(workspace)


def sweep(folder: Path) -> None:
    """Clear what killed processes left in a folder, putting back whatever they had moved aside."""
    for workspace in folder.glob(".m3h-draft.*"):
        if (owner := _WORKSPACE.fullmatch(workspace.name)) and not psutil.pid_exists(int(owner[1])):
            with suppress(OSError):  # It is another user's, or another process is sweeping too.
                _close(workspace)


def flush(path: Path) -> None:
    """Without this, a power cut can keep a rename and lose the contents."""
    for file in filter(Path.is_file, [path, *path.rglob("*")]):
        with file.open("rb+") as opened:
            os.fsync(opened.fileno())


@contextmanager
def writing_in(folder: Path) -> Iterator[None]:
    """Name a full disk, which each library reports in its own way, and torch not at all."""
    try:
        yield
    except M3HError:
        raise
    except Exception as error:
        if any(text in str(error) for text in _FULL) or free_bytes(folder) < 2**16:
            raise disk_full(folder) from error
        raise


def disk_full(folder: Path) -> M3HError:
    return M3HError(
        f"The disk that holds {folder} is full. Free some space, or move --out or --cache to another disk, "
        "and repeat the command; finished work is kept."
    )


def free_bytes(path: Path) -> int:
    return shutil.disk_usage(_nearest_existing(path)).free


def check_writable(folder: Path, flag: str) -> None:
    existing = _nearest_existing(folder)
    try:
        tempfile.TemporaryFile(dir=existing).close()
    except OSError as error:
        raise M3HError(f"Cannot write in {existing}: {error.strerror}. Choose another {flag}.") from None


def _nearest_existing(path: Path) -> Path:
    path = path.resolve()
    return next(place for place in (path, *path.parents) if place.exists())


def _close(workspace: Path) -> None:
    for old in workspace.glob("old/*"):
        target = workspace.parent / old.name
        if not target.exists():
            old.rename(target)
            continue
        ours = (workspace / "parts").read_text(encoding="utf-8").splitlines()
        for entry in list(old.iterdir()):
            if entry.name not in ours and not (target / entry.name).exists():
                entry.rename(target / entry.name)
    shutil.rmtree(workspace)
