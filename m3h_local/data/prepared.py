"""The folder that `prepare` writes: a Parquet table of memes with their vectors, and a manifest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow
import pyarrow.parquet
from pydantic import BaseModel

from m3h_local.errors import M3HError, first_line
from m3h_local.files import printable
from m3h_local.limits import LONG_CELL
from m3h_local.records import Cost, Floats, Meme, Sections
from m3h_local.runtime.storage.atomic import staged
from m3h_local.runtime.storage.manifests import read_manifest, write_manifest

KIND = "m3h-prepared"
TABLE = "memes.parquet"
_PLAIN = ("id", "image_hash", "ocr_text", "ocr_source", "reasoning_source", "group")
_VECTORS = ("text_embedding", "reasoning_embedding")
_PICTURE, _VECTOR = "picture", pyarrow.list_(pyarrow.float32())
_SCHEMA = pyarrow.schema(
    [(name, pyarrow.string()) for name in (*_PLAIN, "error", "image", *Sections._fields)]
    + [("labels", pyarrow.list_(pyarrow.string()))]
    + [(name, _VECTOR) for name in _VECTORS]
)
# A folder may lack these.
_OPTIONAL = pyarrow.schema(
    {
        "refused": pyarrow.bool_(),
        "reasoning_seconds": pyarrow.float64(),
        "reasoning_tokens": pyarrow.int64(),
        "review": pyarrow.string(),
    }
)


class PreparedManifest(BaseModel):
    format: Literal["m3h-prepared"] = "m3h-prepared"
    format_version: int = 3
    task: str
    labels_from_folders: bool
    embedder: str
    embedder_revision: str
    # Since version 2, and empty if no picture was looked at.
    picture_model: str = ""
    picture_revision: str = ""
    # A digest of the input and the settings, by which the same command knows its own output.
    request: str


@dataclass(frozen=True)
class KnownVectors:
    role: str
    revision: str
    # By text, or by the hash of a picture.
    by_content: Mapping[str, Floats]


def write_prepared(
    folder: Path, memes: Sequence[Meme], blocks: Mapping[str, Floats], manifest: PreparedManifest
) -> None:
    rows = [
        {name: getattr(meme, name) for name in (*_PLAIN, "error")}
        | {"image": meme.image and printable(str(Path(meme.image).resolve())), "labels": list(meme.labels)}
        | meme.sections._asdict()
        | {name: blocks[name][row] for name in _VECTORS}
        | dict(zip(_OPTIONAL.names, (meme.refused, *meme.cost, meme.review), strict=True))
        for row, meme in enumerate(memes)
    ]
    with staged(folder) as draft:
        draft.mkdir()
        table = pyarrow.Table.from_pylist(rows, schema=pyarrow.unify_schemas([_SCHEMA, _OPTIONAL]))
        if manifest.picture_revision:
            table = table.append_column(_PICTURE, pyarrow.array(list(blocks[_PICTURE]), _VECTOR))
        pyarrow.parquet.write_table(table, draft / TABLE, write_page_checksum=True)
        write_manifest(draft, manifest)


def read_prepared(folder: Path) -> tuple[list[Meme], tuple[KnownVectors, ...], PreparedManifest]:
    manifest = read_manifest(folder, PreparedManifest)
    try:
        table = pyarrow.parquet.read_table(folder / TABLE, page_checksum_verification=True)
        pictures = table[_PICTURE].to_numpy() if manifest.picture_revision else ()
        table = table.select([*_SCHEMA.names, *set(_OPTIONAL.names) & set(table.column_names)])
    except (OSError, KeyError, pyarrow.ArrowException) as error:
        raise M3HError(f"{folder / TABLE} is damaged ({first_line(error)}). Prepare it again.") from error
    memes = [
        Meme(
            **{name: row[name] for name in (*_PLAIN, "image")},
            place=f"row {number}",
            # A failed row is tried again if it has a picture, and fails only if a stage still needs one.
            image_error="" if row["image"] else row["error"],
            error=row["error"] if row["error"].endswith(LONG_CELL) else "",
            labels=tuple(row["labels"]),
            sections=Sections(*(row[name] for name in Sections._fields)),
            refused=bool(row.get("refused")),
            cost=Cost(row.get("reasoning_seconds"), row.get("reasoning_tokens")),
            review=row.get("review", ""),
        )
        for number, row in enumerate(table.drop_columns(list(_VECTORS)).to_pylist(), start=1)
    ]
    by_text: dict[str, Floats] = {}
    for meme, *pair in zip(memes, *(table[name].to_numpy() for name in _VECTORS), strict=True):
        for text, vector in zip((meme.ocr_text, meme.sections.text), pair, strict=True):
            if text and vector.any():  # Zeros stand for a failure.
                by_text[text] = np.asarray(vector, dtype=np.float32)
    by_hash = {m.image_hash: own for m, own in zip(memes, pictures, strict=False) if own.any()}
    embeddings = KnownVectors("embedder", manifest.embedder_revision, by_text)
    return memes, (embeddings, KnownVectors("picture", manifest.picture_revision, by_hash)), manifest
