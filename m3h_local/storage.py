"""Digests, and files that appear whole or not at all."""

import hashlib
import json
import shutil
import tempfile
import tomllib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from m3h_local.errors import M3HError, describe_invalid

RESOURCES = Path(__file__).parent / "resources"
MANIFEST = "manifest.json"
Manifest = TypeVar("Manifest", bound=BaseModel)


def checkout() -> Path | None:
    """The repository, when the package runs from one and not from an installed wheel."""
    root = Path(__file__).resolve().parents[1]
    return root if (root / "configs" / "ds_zero2.json").is_file() else None


def digest(value: object) -> str:
    """A stable name for any JSON value, in which bytes may stand too."""
    text = json.dumps(value, sort_keys=True, default=lambda raw: hashlib.sha256(raw).hexdigest())
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def printable(name: str) -> str:
    """A file name with any bytes that are not UTF-8 escaped."""
    return name.encode(errors="backslashreplace").decode()


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        raise M3HError(f"{path} does not exist. Check the path.") from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise M3HError(f"{path} is not TOML in UTF-8: {error}. Correct the file.") from None


@contextmanager
def staged(target: Path, parts: Collection[str] = ()) -> Iterator[Path]:
    """Yield a path at which to build a file or folder; it takes the target's place on success.

    Whatever an old folder holds beyond our `parts` is the user's, and moves to the new one.
    """
    target = target.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    workspace = Path(tempfile.mkdtemp(prefix=f".{target.name}.", dir=target.parent))
    draft = workspace / f"new{target.suffix}"
    try:
        yield draft
        if draft.is_dir() and target.is_dir():
            old = target.rename(workspace / "old")
            draft.replace(target)
            for entry in list(old.iterdir()):
                if entry.name not in parts and not (target / entry.name).exists():
                    entry.rename(target / entry.name)
        else:
            draft.replace(target)
    finally:
        shutil.rmtree(workspace)


def stored_format(folder: Path) -> str | None:
    """What kind of ours a folder is, by its manifest; None for anyone else's."""
    try:
        return str(json.loads((folder / MANIFEST).read_bytes())["format"])
    except (OSError, ValueError, KeyError, TypeError):
        return None


def check_output_folder(folder: Path, kind: str, *, replace: bool) -> None:
    """Refuse, before any long work, a folder whose replacement would lose something."""
    if folder.is_dir() and any(folder.iterdir()):
        if stored_format(folder) != kind:
            raise M3HError(f"{folder} holds other files. Give --out a new or empty folder.")
        if not replace:
            raise M3HError(f"{folder} already holds a result. Choose another --out, or add --force.")
    elif folder.exists() and not folder.is_dir():
        raise M3HError(f"{folder} is a file. Give --out a new or empty folder.")
    check_writable(folder)


def check_writable(target: Path) -> None:
    existing = next(parent for parent in target.resolve().parents if parent.exists())
    try:
        tempfile.TemporaryFile(dir=existing).close()
    except OSError as error:
        raise M3HError(f"Cannot write in {existing}: {error.strerror}. Choose another --out.") from None


def read_manifest(folder: Path, schema: type[Manifest]) -> Manifest:
    path = folder / MANIFEST
    content = json.loads(path.read_bytes())
    found, newest = content.get("format_version"), schema.model_fields["format_version"].default
    if isinstance(found, int) and found > newest:
        raise M3HError(f"{folder} has format version {found}; this m3h reads up to {newest}. Upgrade m3h.")
    try:
        return schema.model_validate(content)
    except ValidationError as error:
        raise M3HError(f"{path} is damaged ({describe_invalid(error)}). Copy the folder again.") from None


def write_manifest(folder: Path, manifest: BaseModel) -> None:
    (folder / MANIFEST).write_text(manifest.model_dump_json(indent=2) + "\n", encoding="utf-8")
