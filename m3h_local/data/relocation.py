"""Finds the pictures of memes that were read earlier, and may since have been moved, replaced or deleted."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from m3h_local.data.images.decode import content_hash, read_image_file
from m3h_local.data.images.find import ImageFolder, is_file, list_files
from m3h_local.errors import M3HError, RowError
from m3h_local.records import Meme

NOT_FOUND, REPLACED = "its picture was not found", "its picture has been replaced by another"


def relocated(memes: Sequence[Meme], images: str | Path | None, base: Path = Path()) -> list[Meme]:
    """A file counts only if it has the meme's hash, where that is known. The others get an `image_error`.

    Each is sought under `images` by name, then at its own path from here and from `base`, then at the ends of
    that path, in case the whole study has moved, and last under `images` by its content.
    """
    folder = ImageFolder(Path(images).expanduser()) if images else None
    hash_of = cache(_hash_of)

    @cache
    def by_content() -> dict[str, Path]:
        return {hash_of(path): path for path in list_files(folder.folder)[0]} if folder else {}

    def places(meme: Meme) -> Iterator[Path | None]:
        for name in (meme.image or "", meme.id):
            try:
                yield folder.find(name) if folder else None
            except M3HError:  # The name is ambiguous, and only the content can tell.
                if not meme.image_hash:
                    raise
        yield from (Path(meme.image), base / meme.image) if meme.image else ()
        parts = Path(meme.image or "").parts if meme.image_hash else ()
        yield from (root.joinpath(*parts[at:]) for at in range(1, len(parts)) for root in (base, Path()))
        yield by_content().get(meme.image_hash) if meme.image_hash else None

    def found(meme: Meme) -> Meme:
        cause = NOT_FOUND
        for path in places(meme):
            if path and is_file(path) and (own := hash_of(path)):
                if meme.image_hash in ("", own):
                    return replace(meme, image=str(path), image_hash=own, image_error="")
                cause = REPLACED
        return replace(meme, image_error=cause) if meme.image or meme.image_hash else meme

    return list(map(found, memes))


def _hash_of(path: Path) -> str:
    with suppress(RowError):
        return content_hash(read_image_file(path))
    return ""
