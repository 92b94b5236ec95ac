"""Digests, and the manifests by which stored folders are known."""

import hashlib
import json
import tomllib
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from m3h_local.errors import M3HError, describe_invalid
from m3h_local.staging import check_writable, staged, sweep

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
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise M3HError(f"{path} is not TOML in UTF-8: {error}. Correct the file.") from None


def stored_format(folder: Path) -> str | None:
    """What kind of ours a folder is, by its manifest; None for anyone else's."""
    try:
        return str(json.loads((folder / MANIFEST).read_bytes())["format"])
    except (OSError, ValueError, KeyError, TypeError, RecursionError):
        return None


def check_output_folder(folder: Path, kind: str, *, replace: bool) -> None:
    """Refuse, before any long work, a folder whose replacement would lose something."""
    sweep(folder.resolve().parent)
    if folder.is_dir() and any(folder.iterdir()):
        if stored_format(folder) != kind:
            raise M3HError(f"{folder} holds other files. Give --out a new or empty folder.")
        if not replace:
            raise M3HError(f"{folder} already holds a result. Choose another --out, or add --force.")
    elif folder.exists() and not folder.is_dir():
        raise M3HError(f"{folder} is a file. Give --out a new or empty folder.")
    check_writable(folder.resolve().parent, "--out")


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
