"""Loads memes from whatever the user has: images, prepared data, or a table on disk or in memory."""

import logging
import os
import random
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from PIL import Image
from tqdm import tqdm

from m3h_local.data import folders, prepared
from m3h_local.data.images.decode import content_hash, read_image_file, store_image
from m3h_local.data.images.find import ImageFolder, is_image
from m3h_local.data.loaded import Data, Loaded, Source
from m3h_local.data.relocation import REPLACED
from m3h_local.data.table_reader import TableReader
from m3h_local.errors import M3HError, RowError
from m3h_local.files import printable
from m3h_local.notices import count, log, some
from m3h_local.records import STARTER, Meme
from m3h_local.runtime.storage.manifests import stored_format
from m3h_local.settings import Settings
from m3h_local.tasks import Task, starter_table

_EXPECTED = "Expected a path, images, a list of dicts, a DataFrame or a datasets.Dataset"


def load(
    data: Data | Source,
    task: Task,
    settings: Settings,
    *,
    with_labels: bool = True,
    ids_suffice: bool = False,
    with_hashes: bool = True,
) -> Loaded:
    source = data if isinstance(data, Source) else Source(data)
    loaded = _read(reader := TableReader(source, task, settings, with_labels, ids_suffice))
    reader.post_fields.announce(loaded.name)
    if not loaded.memes:
        raise M3HError(f"{loaded.name} holds no memes. Give a table with rows, or a folder with images.")
    memes = _select(loaded.memes, source, settings.seed)
    _warn_of_repeated_ids(memes, loaded.name)
    memes = memes if with_labels else [replace(meme, labels=()) for meme in memes]
    memes = with_image_hashes(memes) if with_hashes else memes
    _warn_of_lost_pictures(memes, loaded)
    return replace(loaded, memes=memes)


def with_image_hashes(memes: Sequence[Meme]) -> list[Meme]:
    if not any(meme.image for meme in memes):
        return list(memes)
    quiet = not log.isEnabledFor(logging.INFO)
    copies = defaultdict[str, list[str]](list)

    def hashed(meme: Meme) -> Meme:
        if meme.image is None:
            return meme
        try:
            found = content_hash(read_image_file(meme.image))
        except RowError as error:
            return replace(meme, image_error=str(error))
        # Its text was read from another picture.
        if meme.ocr_source and meme.image_hash not in ("", found):
            return replace(meme, image=None, image_error=REPLACED)
        copies[found].append(meme.image)
        return replace(meme, image_hash=found, copies=copies[found])

    return list(map(hashed, tqdm(memes, "checksums", unit="meme", delay=5, disable=quiet)))


def _read(reader: TableReader) -> Loaded:
    data = reader.source.data
    if isinstance(data, str | Path):
        is_starter = str(data) == STARTER and not Path(data).exists()
        return _read_path(reader, starter_table(reader.task) if is_starter else Path(data).expanduser())
    import datasets
    import pandas

    from m3h_local.data.tables.in_memory import from_dataset, from_dicts, from_frame

    if isinstance(data, datasets.Dataset):
        return reader.memes(from_dataset(data))
    if isinstance(data, pandas.DataFrame):
        return reader.memes(from_frame(data))
    if isinstance(data, list | tuple) and any(isinstance(row, Mapping) for row in data):
        return reader.memes(from_dicts(data))
    if isinstance(data, Image.Image | list | tuple):
        return _read_pictures([data] if isinstance(data, Image.Image) else data, reader.settings.cache)
    raise M3HError(f"{_EXPECTED}, but got a {type(data).__name__}.")


def _read_path(reader: TableReader, path: Path) -> Loaded:
    if not path.exists():
        if path.suffix == ".parquet" and (files := sorted(path.parent.glob(path.name))):
            return reader.memes(folders.joined(str(path), list(map(reader.table, files))), path.parent)
        raise M3HError(f"{path} does not exist. Check the path of the image, folder or table.")
    if stored_format(path) == prepared.KIND:
        return _read_prepared(path, reader.source)
    if path.is_dir():
        return folders.read_folder(reader, path)
    if is_image(path):
        return _read_pictures([path], reader.settings.cache)
    return reader.memes(reader.table(path), path.parent)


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
    memes, manifest = prepared.read_prepared(folder)
    images = ImageFolder(Path(source.images).expanduser()) if source.images else None
    for position, meme in enumerate(memes):
        if images and (found := images.find(meme.image or "") or images.find(meme.id)):
            memes[position] = replace(meme, image=str(found), image_error="")
    unlabelled = M3HError(f"{folder} was prepared from data without labels. Prepare labelled data.")
    has_labels = any(meme.labels for meme in memes)
    return Loaded(str(folder), memes, None if has_labels else unlabelled, manifest.labels_from_folders)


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
        log.warning(f"{name} repeats ids: {some(repeats)}.")


def _warn_of_lost_pictures(memes: Sequence[Meme], loaded: Loaded) -> None:
    """A row that has words may go on without its picture. Prepared data needs none."""
    lost = [meme for meme in memes if meme.image_error and meme.ocr_source and not meme.vectors]
    if lost:
        log.warning(
            f"The pictures of {count(len(lost), 'row')} of {loaded.name} cannot be opened: "
            f"{some([meme.id for meme in lost])}. For the first, {lost[0].image_error}. "
            "Unless the cache has seen those pictures, the rows go on by their words alone."
        )
