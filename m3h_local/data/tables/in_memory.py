"""Tables that a program already holds: a Dataset, a DataFrame or a list of dicts."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import pandas

from m3h_local.data.tables.cells import Table, from_records, numbered
from m3h_local.errors import M3HError


def from_dataset(dataset: datasets.Dataset) -> Table:
    # Arrow's own rows leave images undecoded, so that a corrupt one fails alone and later.
    records = dataset.with_format("arrow")[:].to_pylist()
    table = from_records("The dataset", numbered(with_class_names(records, dataset.features)))
    return replace(
        table, pictures=[name for name, own in dataset.features.items() if isinstance(own, datasets.Image)]
    )


def with_class_names(records: list[dict[str, Any]], features: Mapping[str, Any]) -> list[dict[str, Any]]:
    """In place of the numbers of a `ClassLabel`, where -1 stands for no label."""
    for column, feature in features.items():
        if isinstance(classes := getattr(feature, "feature", feature), datasets.ClassLabel):
            names = dict(enumerate(classes.names)) | {-1: None}
            for record in (own for own in records if column in own):
                cell = record[column]
                record[column] = (
                    [names.get(n, n) for n in cell] if isinstance(cell, list) else names.get(cell, cell)
                )
    return records


def from_frame(frame: pandas.DataFrame) -> Table:
    """An index that has a name counts as a column."""
    frame = frame.reset_index([name for name in frame.index.names if name and name not in frame] or [])
    if repeated := frame.columns[frame.columns.duplicated()].tolist():
        raise M3HError(f"The DataFrame has two columns named '{repeated[0]}'. Rename or remove one.")
    return from_dicts(frame.to_dict("records"), "The DataFrame")


def from_dicts(records: Sequence[object], name: str = "The list of rows") -> Table:
    plain = (
        {str(k): _plain(v) for k, v in own.items()} if isinstance(own, Mapping) else own for own in records
    )
    return from_records(name, numbered(plain))


def _plain(cell: object) -> object:
    """The value that a JSON file would have held."""
    if isinstance(cell, np.ndarray | np.generic):
        cell = cell.tolist()
    if isinstance(cell, list | tuple | set):
        return list(map(_plain, cell))
    return None if cell is pandas.NA or cell is pandas.NaT else str(cell) if isinstance(cell, Path) else cell
