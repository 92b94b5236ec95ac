"""What systems, scrapers and our own reports leave among pictures."""

import re
from collections.abc import Collection

_FOLDERS = {
    "__macosx", "@eadir", "@recycle", "@recently-snapshot", "@__thumb", "#recycle", "#snapshot", "~snapshot",
    "$recycle.bin", "recycler", "system volume information", "lost+found", "network trash folder",
    "thumbs", "thumbnails", "_thumbs", "_thumbnails", "_vti_cnf",
}  # fmt: skip
_FILES = re.compile(
    r"\._|\.~|~\$|\.(trashed|pending)-\d|\.(syncthing\.|fuse_hidden|nfs\w{8})|[0-9a-f]{64}-2\.jpg$"
)
_THUMBNAIL = re.compile(r"(?:thumb(?:nail)?[_-](.+)|(.+)[._-]thumb(?:nail)?)", re.IGNORECASE)


def is_debris_folder(name: str) -> bool:
    """A hidden folder is a program's, but an album's title may begin with dots."""
    return name.lower() in _FOLDERS or bool(re.match(r"\.[^. ]", name))


def is_debris_file(name: str, stems: Collection[str]) -> bool:
    """`stems` are those of the files beside it, among which a thumbnail's original would be."""
    thumbnail = _THUMBNAIL.fullmatch(name.rpartition(".")[0])
    return bool(_FILES.match(name) or (thumbnail and (thumbnail[1] or thumbnail[2]) in stems))
