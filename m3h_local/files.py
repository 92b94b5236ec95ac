"""The package's own files, and stable names for content."""

import hashlib
import json
import re
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Any

from m3h_local.errors import M3HError

RESOURCES = Path(__file__).parent / "resources"
_QUOTES = "\"'“”„‘’«»"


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
        content = path.read_bytes()
        text = re.sub(r"\r\n?", "\n", content.decode(json.detect_encoding(content)))
        return tomllib.loads(text)
    except FileNotFoundError:
        raise M3HError(f"{path} does not exist. Check the path.") from None
    except (UnicodeDecodeError, RecursionError) as error:
        raise M3HError(f"{path} is not TOML in UTF-8: {error}. Correct the file.") from None
    except tomllib.TOMLDecodeError as error:
        lines, at = text.rstrip().split("\n"), re.search(r"at line (\d+)", str(error))
        number = min(int(at[1]), len(lines)) if at else len(lines)
        line = lines[number - 1].strip()
        mended = _as_toml(line)
        advice = (
            f"Write it as: {mended}"
            if mended and mended != line
            else 'Remove or correct it. Give each name once, on one line with its text: "name" = "text"'
        )
        raise M3HError(f"{path} is not TOML: {error}. Line {number} is: {line[:200]}\n{advice}") from None


def _as_toml(line: str) -> str | None:
    """What was meant by a line with curly or missing quotation marks, or with a colon for its equals sign."""
    parts = re.fullmatch(r"(.+?)=(.+)", line) or re.fullmatch(r"(.+?):(.+)", line)
    if not parts:
        return None
    key, value = parts[1].strip(), parts[2].strip()
    if not re.fullmatch(r"[\w-]+(\.[\w-]+)*", key, re.ASCII):
        key = json.dumps(key.strip(_QUOTES), ensure_ascii=False)
    for spelling in (value, value.lower(), re.sub(f"[{_QUOTES}]", '"', value) if value[0] == "[" else value):
        with suppress(tomllib.TOMLDecodeError):
            tomllib.loads(f"{key} = {spelling}")
            return f"{key} = {spelling}"
    quoted = re.fullmatch(rf"[{_QUOTES}](.*)[{_QUOTES}][,;.]?(\s+#.*)?", value)
    if value[0] in _QUOTES + "[{" and not quoted:  # It goes on in the next line.
        return None
    return f"{key} = {json.dumps(quoted[1] if quoted else value, ensure_ascii=False)}"


def read_rows(path: Path) -> list[dict[str, Any]]:
    """Of JSON Lines that the package itself wrote or ships."""
    return list(map(json.loads, path.read_bytes().splitlines()))
