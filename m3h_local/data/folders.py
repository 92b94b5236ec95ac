"""Reads a dataset as it lies in a folder: in subfolders by label, in shards, or with metadata."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from m3h_local.data.images.find import announce_skipped, list_files
from m3h_local.data.loaded import Loaded
from m3h_local.data.sidecars import Sidecars
from m3h_local.data.table_reader import TableReader
from m3h_local.data.tables.cells import Table
from m3h_local.data.tables.columns import ACCEPTED_NAMES
from m3h_local.errors import M3HError, first_line
from m3h_local.files import printable
from m3h_local.notices import log, some
from m3h_local.records import Meme
from m3h_local.tasks import Task, fold

METADATA_FILES = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
_SPLIT = re.compile(
    r"(train|training|test|testing|val|valid|validation|dev|eval|evaluation)(?![a-z])", re.IGNORECASE
)


def read_folder(reader: TableReader, folder: Path) -> Loaded:
    if table := _saved_dataset(folder):
        return reader.memes(table, folder)
    images, others = list_files(folder)
    if not images and (files := _shards(folder)):
        return reader.memes(joined(str(folder), list(map(reader.table, files))), folder)
    names = {path: printable(path.relative_to(folder).as_posix()) for path in images}
    sidecars = Sidecars(others)
    posts = sidecars.posts(images, reader.post_fields)
    sidecars.announce()
    memes = [
        Meme(name, name, tuple(name.split("/")[:-1][:1]), str(path), post=posts.get(path, {}))
        for path, name in names.items()
    ]
    files = sorted(own for own, kind in others.items() if own.name in METADATA_FILES and kind == own.suffix)
    tables = {file: own for file in files if _picture_column(own := reader.table(file))}
    used = {*tables, *sidecars.opened}
    announce_skipped(folder, {path: kind for path, kind in others.items() if path not in used})
    fault = _layout_fault(folder, list(names.values()), reader.task)
    unlabelled = M3HError(
        f"{folder} has no labels. Put its images in one subfolder a label, or give a table."
    )
    has_labels = any(meme.labels for meme in memes)
    loaded = Loaded(
        str(folder), memes, fault or (None if has_labels else unlabelled), labels_from_folders=True
    )
    return _with_metadata(reader, loaded, folder, tables) if tables else loaded


def _with_metadata(reader: TableReader, plain: Loaded, folder: Path, tables: Mapping[Path, Table]) -> Loaded:
    """A picture that the metadata leaves out is kept, as a row with no label."""
    parts = [
        reader.memes(table, file.parent, {"image": str(_picture_column(table))})
        for file, table in tables.items()
    ]
    has_labels = not any(part.unlabelled for part in parts)
    by_path = {own.image: own for own in plain.memes}
    memes = []
    for file, part in zip(tables, parts, strict=True):
        has_ids = any(fold(name) in ACCEPTED_NAMES["id"] for name in tables[file].columns)
        for meme in part.memes:
            own, place = by_path.get(meme.image, meme), f"{file.relative_to(folder)}, {meme.place}"
            name, labels = meme.id if has_ids else own.id, meme.labels if has_labels else own.labels
            memes.append(replace(meme, id=name, place=place, labels=labels, post={**own.post, **meme.post}))
    listed = {meme.image for meme in memes}
    if rest := [
        replace(own, labels=() if has_labels else own.labels)
        for own in plain.memes
        if own.image not in listed
    ]:
        log.warning(f"The metadata of {folder} leaves out {some([own.id for own in rest])}.")
    # Training on all the splits at once would learn the test rows.
    is_split = len({file.parent for file in tables}) > 1
    return replace(
        plain,
        memes=memes + rest,
        unlabelled=plain.unlabelled if is_split or not has_labels else None,
        labels_from_folders=not has_labels,
    )


def _picture_column(table: Table) -> str | None:
    """As Hugging Face names it in an image folder's metadata."""
    return next((name for name in table.columns if re.fullmatch(r"(\w+_)?file_name", fold(name))), None)


def _layout_fault(folder: Path, names: Sequence[str], task: Task) -> M3HError | None:
    """Whether the subfolders are splits, or the labels lie one folder deeper."""
    paths, spelt = [name.split("/")[:-1] for name in names], task.named
    firsts = sorted({path[0] for path in paths if path})
    if not firsts or any(map(spelt, firsts)):
        return None
    holders = sorted({path[0] for path in paths if len(path) > 1 and spelt(path[1])})
    if not holders and not all(map(_SPLIT.match, firsts)):
        return None
    best = next(
        (name for name in holders or firsts if name.lower().startswith("train")), (holders or firsts)[0]
    )
    return M3HError(
        f"The subfolders of {folder} ({', '.join(firsts[:5])}) are not labels. "
        f"Give one of them, such as {folder / best}."
    )


def _shards(folder: Path) -> list[Path]:
    """The Parquet files of one split, as the hub stores them."""
    files = sorted(
        path for path in folder.rglob("*.parquet") if path.name not in METADATA_FILES and path.name[0] != "."
    )
    patterns = {str(path.with_name(re.sub(r"\d.*", "*.parquet", path.name))) for path in files}
    if len(patterns) > 1:
        raise M3HError(f"{folder} holds several tables. Give one of {shlex.join(sorted(patterns)[:6])}.")
    return files


def _saved_dataset(folder: Path) -> Table | None:
    """What `save_to_disk` wrote."""
    if (folder / "dataset_dict.json").is_file():
        splits = ", ".join(str(own.parent) for own in sorted(folder.glob("*/state.json")))
        raise M3HError(f"{folder} holds several splits. Give one of {splits}.")
    if not ((folder / "state.json").is_file() and (folder / "dataset_info.json").is_file()):
        return None
    import datasets

    from m3h_local.data.tables.in_memory import from_dataset

    try:
        return replace(from_dataset(datasets.Dataset.load_from_disk(str(folder))), name=str(folder))
    except (OSError, ValueError, KeyError) as error:
        raise M3HError(f"{folder} is damaged ({first_line(error)}). Save or copy it again.") from error


def joined(name: str, tables: Sequence[Table]) -> Table:
    rows = [(f"{Path(own.name).name}, {place}", row) for own in tables for place, row in own.rows]
    columns = list(dict.fromkeys(column for own in tables for column in own.columns))
    return replace(tables[0], name=name, columns=columns, rows=rows)
