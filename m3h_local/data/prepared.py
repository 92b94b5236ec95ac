"""The folder that `prepare` writes: a Parquet table of memes with their vectors, and a manifest."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import pyarrow
import pyarrow.parquet
from pydantic import BaseModel

from m3h_local.errors import M3HError, first_line
from m3h_local.files import printable
from m3h_local.limits import LONG_CELL
from m3h_local.records import Cost, Floats, Meme, VectorKey
from m3h_local.runtime.storage.atomic import staged
from m3h_local.runtime.storage.manifests import read_manifest, write_manifest

KIND = "m3h-prepared"
TABLE = "memes.parquet"
_EMBEDDINGS, _PICTURE = ("text_embedding", "reasoning_embedding"), "picture"
# The columns whose type cannot be told from their values.
_TYPES = {
    "image": pyarrow.string(),
    "labels": pyarrow.list_(pyarrow.string()),
    "reasoning_seconds": pyarrow.float64(),
    "reasoning_tokens": pyarrow.int64(),
    **dict.fromkeys((*_EMBEDDINGS, _PICTURE), pyarrow.list_(pyarrow.float32())),
}


class PreparedManifest(BaseModel):
    format: Literal["m3h-prepared"] = "m3h-prepared"
    format_version: int = 5
    task: str
    labels_from_folders: bool
    embedder: str
    embedder_revision: str
    # Since version 2, and empty if no picture was looked at.
    picture_model: str = ""
    picture_revision: str = ""
    # A digest of the input and the settings, by which the same command knows its own output.
    request: str


def write_prepared(
    folder: Path, memes: Sequence[Meme], blocks: Mapping[str, Floats], manifest: PreparedManifest
) -> None:
    rows = [
        meme.as_row()
        | {"error": meme.error, "image": meme.image and printable(str(Path(meme.image).resolve()))}
        | {"reasoning_seconds": meme.cost.seconds, "reasoning_tokens": meme.cost.tokens}
        | {"post": json.dumps(meme.post)}
        | {name: blocks[name][row] for name in _vector_columns(manifest)}
        for row, meme in enumerate(memes)
    ]
    columns = {name: pyarrow.array([row[name] for row in rows], _TYPES.get(name)) for name in rows[0]}
    with staged(folder) as draft:
        draft.mkdir()
        pyarrow.parquet.write_table(pyarrow.table(columns), draft / TABLE, write_page_checksum=True)
        write_manifest(draft, manifest)


def read_prepared(folder: Path) -> tuple[list[Meme], PreparedManifest]:
    manifest = read_manifest(folder, PreparedManifest)
    try:
        table = pyarrow.parquet.read_table(folder / TABLE, page_checksum_verification=True)
        vectors = zip(*(table[name].to_numpy() for name in _vector_columns(manifest)), strict=True)
        rows = zip(table.drop_columns(_vector_columns(manifest)).to_pylist(), vectors, strict=True)
        return [_meme(f"row {at}", *pair, manifest) for at, pair in enumerate(rows, start=1)], manifest
    except (OSError, KeyError, ValueError, pyarrow.ArrowException) as error:
        raise M3HError(f"{folder / TABLE} is damaged ({first_line(error)}). Prepare it again.") from error


def _vector_columns(manifest: PreparedManifest) -> list[str]:
    return [*_EMBEDDINGS, _PICTURE] if manifest.picture_revision else [*_EMBEDDINGS]


def _meme(place: str, row: dict[str, Any], vectors: Sequence[Floats], manifest: PreparedManifest) -> Meme:
    meme = Meme.from_row(
        row,
        place=place,
        image=row["image"],
        # A failed row is tried again if it has a picture, and fails only if a stage still needs one.
        image_error="" if row["image"] else row["error"],
        error=row["error"] if row["error"].endswith(LONG_CELL) else "",
        cost=Cost(row.get("reasoning_seconds"), row.get("reasoning_tokens")),
        post=json.loads(row.get("post", "{}")),
    )
    keys = [VectorKey("embedder", manifest.embedder_revision, own) for own in (meme.text, meme.sections.text)]
    keys.append(VectorKey("picture", manifest.picture_revision, meme.image_hash))
    # Zeros stand for a failure.
    return replace(meme, vectors={key: own for key, own in zip(keys, vectors, strict=False) if own.any()})
