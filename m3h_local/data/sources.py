"""Loads memes from whatever the user has: images, prepared data, or a table on disk or in memory."""

import logging
import os
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeAlias

import datasets
import pandas
from PIL import Image
from tqdm import tqdm

from m3h_local.data import prepared
from m3h_local.data.exports import PREDICTION_MARK, as_written
from m3h_local.data.images.decode import content_hash, read_image_file, store_image
from m3h_local.data.images.find import ImageFolder, is_image, list_images
from m3h_local.data.strata import column_by_place
from m3h_local.data.tables.cells import is_blank
from m3h_local.data.tables.columns import field_names, match_columns, missing_column
from m3h_local.data.tables.in_memory import from_dataset, from_dicts, from_frame
from m3h_local.data.tables.read import read_table
from m3h_local.data.tables.rows import RowReader
from m3h_local.errors import M3HError, RowError
from m3h_local.notices import log, some
from m3h_local.records import STARTER, Meme
from m3h_local.settings import Settings
from m3h_local.storage.files import printable
from m3h_local.storage.manifests import stored_format
from m3h_local.tasks import Task, fold, starter_table

Picture: TypeAlias = str | Path | Image.Image
Data: TypeAlias = (
    Picture | Sequence[Picture] | Sequence[Mapping[str, Any]] | datasets.Dataset | pandas.DataFrame
)
_EXPECTED = "Expected a path, images, a list of dicts, a DataFrame or a datasets.Dataset"


@dataclass(frozen=True)
class Source:
    """Data, with options for reading it. `columns` maps a field to the column that holds it."""

    data: Data
    images: str | Path | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    limit: int | None = None
    sample: int | None = None


@dataclass(frozen=True)
class Loaded:
    name: str
    memes: list[Meme]
    # Why there are no labels, for the commands that need them.
    unlabelled: M3HError | None = None
    labels_from_folders: bool = False
    vectors: tuple[prepared.KnownVectors, ...] = ()
    # Why its ids are only row numbers, by which no table should be joined.
    unnamed: M3HError | None = None
    # By place, the values of the table's column that `by` named.
    column: Mapping[str, str] | None = None

    def require_ids(self) -> None:
        if self.unnamed:
            raise self.unnamed

    def require_labels(self) -> None:
        if self.unlabelled:
            raise self.unlabelled

    def is_labelled(self, task: Task) -> bool:
        """Subfolders of a scrape name its origin, not its labels."""
        names = {name for meme in self.memes for name in meme.labels}
        return any(map(task.with_none().canonical, names)) if self.labels_from_folders else bool(names)


def load(
    data: Data | Source,
    task: Task,
    settings: Settings,
    *,
    with_labels: bool = True,
    ids_suffice: bool = False,
    by: str | None = None,
    with_hashes: bool = True,
) -> Loaded:
    source = data if isinstance(data, Source) else Source(data)
    loaded = _read(source, task, settings, with_labels, ids_suffice, by)
    if not loaded.memes:
        raise M3HError(f"{loaded.name} holds no memes. Give a table with rows, or a folder with images.")
    memes = _select(loaded.memes, source, settings.seed)
    _warn_of_repeated_ids(memes, loaded.name)
    memes = memes if with_labels else [replace(meme, labels=()) for meme in memes]
    return replace(loaded, memes=with_image_hashes(memes) if with_hashes else memes)


def with_image_hashes(memes: Sequence[Meme]) -> list[Meme]:
    quiet = not log.isEnabledFor(logging.INFO)
    return list(map(_hash_image, tqdm(memes, "checksums", unit="meme", delay=5, disable=quiet)))


def _read(
    source: Source, task: Task, settings: Settings, with_labels: bool, ids_suffice: bool, by: str | None
) -> Loaded:
    data, base, known = source.data, Path(), field_names(source.columns)
    if isinstance(data, str | Path):
        path = Path(data).expanduser()
        if str(data) == STARTER and not path.exists():
            path = starter_table(task)
        if not path.exists():
            raise M3HError(f"{path} does not exist. Check the path of the image, folder or table.")
        if path.is_dir():
            return (
                _read_prepared(path, source) if stored_format(path) == prepared.KIND else _read_folder(path)
            )
        if is_image(path):
            return _read_pictures([path], settings.cache)
        table, base = read_table(path, lambda name: fold(name) in known), path.parent
    elif isinstance(data, datasets.Dataset):
        table = from_dataset(data)
    elif isinstance(data, pandas.DataFrame):
        table = from_frame(data)
    elif isinstance(data, list | tuple) and any(isinstance(row, Mapping) for row in data):
        table = from_dicts(data)
    elif isinstance(data, Image.Image | list | tuple):
        return _read_pictures([data] if isinstance(data, Image.Image) else data, settings.cache)
    else:
        raise M3HError(f"{_EXPECTED}, but got a {type(data).__name__}.")
    if not table.rows:
        return Loaded(table.name, [])
    images = ImageFolder(Path(source.images).expanduser()) if source.images else None
    columns = match_columns(table, source.columns, task, has_images=ids_suffice or images is not None)
    reader = RowReader(table.name, columns, task, with_labels, base, images, settings.cache)
    rows = [(place, row) for place, row in table.rows if not all(map(is_blank, row.values()))]
    if PREDICTION_MARK in table.columns and table.name.lower().endswith(".csv"):
        rows = [(place, {name: as_written(cell) for name, cell in row.items()}) for place, row in rows]
    memes = [reader.read(number, place, row) for number, (place, row) in enumerate(rows, start=1)]
    has_labels = "labels" in columns.by_field or columns.by_label
    unnamed = None if columns.by_field.keys() & {"id", "image"} else missing_column(table, "id")
    unlabelled = None if has_labels else missing_column(table, "labels")
    column = None if by is None else column_by_place(table, by)
    return Loaded(table.name, memes, unlabelled, unnamed=unnamed, column=column)


def _read_folder(folder: Path) -> Loaded:
    memes = []
    for path in list_images(folder):
        relative = path.relative_to(folder)
        name = printable(relative.as_posix())
        memes.append(Meme(id=name, place=name, labels=tuple(name.split("/")[:-1][:1]), image=str(path)))
    unlabelled = M3HError(
        f"{folder} has no labels. Put its images in one subfolder a label, or give a table."
    )
    has_labels = any(meme.labels for meme in memes)
    return Loaded(str(folder), memes, None if has_labels else unlabelled, labels_from_folders=True)


def _read_pictures(pictures: Sequence[Any], cache: Path) -> Loaded:
    if strays := [own for own in pictures if not isinstance(own, str | os.PathLike | Image.Image)]:
        raise M3HError(f"{_EXPECTED}, but the list holds a {type(strays[0]).__name__}.")
    memes = [
        Meme(id=str(number), image=str(store_image(picture, cache)))
        if isinstance(picture, Image.Image)
        else Meme(id=printable(Path(picture).name), image=str(picture))
        for number, picture in enumerate(pictures, start=1)
    ]
    unlabelled = M3HError("Single images have no labels. Give a table, or a folder with a subfolder a label.")
    return Loaded("The list of images", memes, unlabelled)


def _read_prepared(folder: Path, source: Source) -> Loaded:
    memes, vectors, manifest = prepared.read_prepared(folder)
    images = ImageFolder(Path(source.images).expanduser()) if source.images else None
    for position, meme in enumerate(memes):
        if images and (found := images.find(meme.image or "") or images.find(meme.id)):
            memes[position] = replace(meme, image=str(found), image_error="")
    unlabelled = M3HError(f"{folder} was prepared from data without labels. Prepare labelled data.")
    has_labels = any(meme.labels for meme in memes)
    return Loaded(
        str(folder), memes, None if has_labels else unlabelled, manifest.labels_from_folders, vectors
    )


def _select(memes: list[Meme], source: Source, seed: int) -> list[Meme]:
    if any(number is not None and number < 1 for number in (source.limit, source.sample)):
        raise M3HError("--limit and --sample count rows. Give a number of at least 1.")
    memes = memes[: source.limit]
    if source.sample is None or source.sample >= len(memes):
        return memes
    return [memes[i] for i in sorted(random.Random(seed).sample(range(len(memes)), source.sample))]


def _warn_of_repeated_ids(memes: Sequence[Meme], name: str) -> None:
    first: dict[str, Meme] = {}
    repeats = [
        f"'{meme.id}' ({first[meme.id].place} and {meme.place})"
        for meme in memes
        if first.setdefault(meme.id, meme) is not meme
    ]
    if repeats:
        log.warning(f"{name} repeats ids, and every row is kept: {some(repeats)}.")


def _hash_image(meme: Meme) -> Meme:
    if meme.image is None:
        return meme
    try:
        return replace(meme, image_hash=content_hash(read_image_file(meme.image)))
    except RowError as error:
        return replace(meme, image_error=str(error))
