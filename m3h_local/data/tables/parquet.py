"""Reads the columns in use from Parquet, without unpacking more than the limits allow."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import datasets
import pyarrow
import pyarrow.compute
import pyarrow.parquet

from m3h_local import limits
from m3h_local.data.tables.cells import SAMPLE_ROWS, Table, from_records, numbered, within
from m3h_local.data.tables.in_memory import with_class_names

BATCH_ROWS = 4096
# A column that is not in use is glanced at only if that is cheap.
MOST_SAMPLED_BYTES = 10_000_000


def read_parquet(path: Path, is_used: Callable[[str], bool]) -> Table:
    metadata = pyarrow.parquet.read_metadata(path)
    within(metadata.num_rows, limits.TABLE_ROWS, path, "rows")
    schema = metadata.schema.to_arrow_schema()
    features = _features(schema)
    pictures = [name for name, feature in features.items() if isinstance(feature, datasets.Image)]
    used = [name for name in schema.names if is_used(name) or name in pictures]
    chunks = [
        (group, metadata.row_group(group).column(leaf))
        for group in range(metadata.num_row_groups)
        for leaf in range(metadata.num_columns)
    ]

    def of(name: str) -> list[tuple[int, Any]]:
        return [(at, own) for at, own in chunks if f"{own.path_in_schema}.".startswith(f"{name}.")]

    wanted = [chunk for name in used for _, chunk in of(name)]
    within(sum(own.total_uncompressed_size for own in wanted), limits.TABLE_BYTES, path, "bytes unpacked")
    within(sum(own.num_values for own in wanted), limits.TABLE_CELLS, path, "cells")
    # Its metadata counts a repeated value once. Read as dictionaries, such values are measured unexpanded.
    repeated = list(
        {
            own.path_in_schema
            for _, own in chunks
            if own.has_dictionary_page and own.physical_type == "BYTE_ARRAY"
        }
    )
    with pyarrow.parquet.ParquetFile(path, read_dictionary=repeated) as file:
        batches, size = [], 0
        for group in range(metadata.num_row_groups) if used else ():
            for batch in file.iter_batches(BATCH_ROWS, [group], used):
                within(
                    size := size + sum(map(_unpacked_bytes, batch.columns)),
                    limits.TABLE_BYTES,
                    path,
                    "bytes unpacked",
                )
                batches.append(batch)
        small = [
            name
            for name in schema.names
            if sum(own.total_uncompressed_size + own.num_values for at, own in of(name) if at == 0)
            <= MOST_SAMPLED_BYTES
        ]
        first = next(file.iter_batches(SAMPLE_ROWS, [0], small), None) if metadata.num_rows else None
        records = (
            [record for batch in batches for record in batch.to_pylist()]
            if used
            else [{}] * min(1, metadata.num_rows)
        )
        sample = (
            first.to_pylist()
            if first and sum(map(_unpacked_bytes, first.columns)) <= MOST_SAMPLED_BYTES
            else []
        )
    table = from_records(str(path), numbered(with_class_names(records, features)))
    return replace(table, columns=schema.names, sample=with_class_names(sample, features), pictures=pictures)


def _features(schema: Any) -> dict[str, Any]:
    """Hugging Face keeps the names of a column's classes in the schema."""
    described, features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")), dict[str, Any]()
    for name, feature in described.get("info", {}).get("features", {}).items():
        with suppress(ValueError, TypeError, KeyError):  # A kind of column that this version does not know.
            features |= datasets.Features.from_dict({name: feature})
    return features


def _unpacked_bytes(array: Any) -> int:
    if pyarrow.types.is_dictionary(array.type):
        with suppress(pyarrow.ArrowNotImplementedError):
            lengths = pyarrow.compute.binary_length(array.dictionary).cast(pyarrow.int64())
            return int(pyarrow.compute.sum(lengths.take(array.indices)).as_py() or 0)
    if pyarrow.types.is_struct(array.type):
        return sum(map(_unpacked_bytes, array.flatten()))
    return _unpacked_bytes(array.flatten()) if hasattr(array, "value_lengths") else int(array.nbytes)
