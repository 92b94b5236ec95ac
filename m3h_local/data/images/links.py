"""The names under which a picture may lie on disk, when a table holds a link to it. Nothing is downloaded."""

import base64
import re
import unicodedata
from contextlib import suppress
from pathlib import PurePosixPath
from urllib.parse import parse_qsl, unquote, urlsplit

# Label Studio puts it before the name of each upload.
_UPLOAD = re.compile(r"/upload/(?:\d+/)?[0-9a-f]{8}-([^/]+)$")
_DATA = re.compile(r"\s*data:[\w/+.;=-]*,")
LONGEST = 4096


def is_link(cell: str) -> bool:
    return bool(re.match(r"(?!file:)[a-zA-Z][\w+.-]+://", cell))


def holds_its_picture(cell: object) -> bool:
    """Whether it is a `data:` address."""
    return isinstance(cell, str) and bool(_DATA.match(cell))


def held_picture(address: str) -> bytes:
    """Empty if the address is damaged, so that its row fails as that of an empty file does."""
    with suppress(ValueError):
        return base64.b64decode(unquote(address.partition(",")[2]) + "==")
    return b""


def spellings(cell: str) -> list[str]:
    """The cell itself, the paths in its query, and its own path with the escapes undone."""
    names = [cell]
    with suppress(ValueError):
        parts = urlsplit(cell if len(cell) <= LONGEST else "")
        for key, value in parse_qsl(parts.query):
            if key == "fileuri":  # Label Studio's cloud storage.
                value = base64.urlsafe_b64decode(value + "==").decode()
            if key == "d" or re.search(r"\.[a-zA-Z]{3,4}$", value):
                names.append(unquote(urlsplit(value).path) if is_link(value) else value)
        # In a plain file name, `?` and `#` are letters like any other.
        if parts.scheme or cell.startswith("/") or PurePosixPath(parts.path).suffix:
            names.append(unquote(parts.path))
    return list(dict.fromkeys(filter(None, [*names, unquote(cell)])))


def loose_name(cell: str) -> str | None:
    """The bare name of an upload, or of a link with no folders: it says nothing of where the file lies."""
    path = unquote(re.sub(r"^[\w+.-]+://[^/]*|[?#].*", "", cell))
    if upload := _UPLOAD.search(path):
        return upload[1]
    return name if is_link(cell) and (name := path.strip("/")) and "/" not in name else None


def as_uploaded(name: str) -> str:
    """A web server turns a name's spaces to underscores, and drops its other punctuation."""
    return re.sub(r"[^-\w.]", "", unicodedata.normalize("NFC", name).strip().replace(" ", "_"))
