"""The manifests by which stored folders are known, and the checksums by which damage to them is noticed."""

import json
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from m3h_local.errors import M3HError, describe_invalid
from m3h_local.files import file_digest
from m3h_local.runtime.storage.atomic import check_writable, staged, sweep

MANIFEST = "manifest.json"
Manifest = TypeVar("Manifest", bound=BaseModel)


def stored_format(folder: Path) -> str | None:
    """What kind of ours a folder is, by its manifest; None for anyone else's."""
    try:
        return str(json.loads((folder / MANIFEST).read_bytes())["format"])
    except (OSError, ValueError, KeyError, TypeError, RecursionError):
        return None


def check_output_folder(folder: Path, kind: str, *, replace: bool, flag: str = "--out") -> None:
    """Refuse, before any long work, a folder whose replacement would lose something."""
    sweep(folder.resolve().parent)
    if folder.is_dir() and any(folder.iterdir()):
        if stored_format(folder) != kind:
            raise M3HError(f"{folder} holds other files. Give {flag} a new or empty folder.")
        if not replace:
            raise M3HError(f"{folder} already holds a result. Choose another {flag}, or add --force.")
    elif folder.exists() and not folder.is_dir():
        raise M3HError(f"{folder} is a file. Give {flag} a new or empty folder.")
    check_writable(folder.resolve().parent, flag)


def check_version(content: dict[str, Any], schema: type[BaseModel], place: Path) -> None:
    found, newest = content.get("format_version"), schema.model_fields["format_version"].default
    if isinstance(found, int) and found > newest:
        raise M3HError(f"{place} has format version {found}; this m3h reads up to {newest}. Upgrade m3h.")


def read_manifest(folder: Path, schema: type[Manifest]) -> Manifest:
    path = folder / MANIFEST
    content = json.loads(path.read_bytes())
    check_version(content, schema, folder)
    try:
        return schema.model_validate(content)
    except ValidationError as error:
        raise M3HError(f"{path} is damaged ({describe_invalid(error)}). Copy the folder again.") from None


def write_manifest(folder: Path, manifest: BaseModel) -> None:
    with staged(folder / MANIFEST) as draft:
        draft.write_text(manifest.model_dump_json(indent=2) + "\n", encoding="utf-8")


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
