"""The package's own files, and stable names for content."""

import hashlib
import json
import tomllib
from pathlib import Path
from typing import Any

from m3h_local.errors import M3HError

RESOURCES = Path(__file__).parents[1] / "resources"


def checkout() -> Path | None:
    """The repository, when the package runs from one and not from an installed wheel."""
    root = Path(__file__).resolve().parents[2]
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
