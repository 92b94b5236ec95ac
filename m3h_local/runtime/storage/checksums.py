"""A folder's checksums, by which damage on a drive is noticed."""

from collections.abc import Collection, Mapping
from pathlib import Path

from m3h_local.files import file_digest


def checksums(folder: Path, but: Collection[str] = ()) -> dict[str, str]:
    names = sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())
    return {name: file_digest(folder / name) for name in names if name not in but}


def verify(folder: Path, expected: Mapping[str, str]) -> None:
    """Raises ValueError or OSError."""
    found = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*") if path.is_file()}
    for name, checksum in expected.items():
        if name not in found:
            raise ValueError(f"it lacks {name}")
        if file_digest(found[name]) != checksum:
            raise ValueError(f"{name} differs from its checksum")
