"""Reads Parquet without unpacking more than the limits allow."""

import json
import re
from collections.abc import Callable, Iterator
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
# What a cell counts for beside its content, so that one budget keeps to both limits.
CELL_BYTES = limits.TABLE_BYTES // limits.TABLE_CELLS
_UNKEPT_TYPE = re.compile(r"struct|map|binary|list<.*(list|float|double)")


def read_parquet(path: Path, is_used: Callable[[str], bool], only_those: bool = False) -> Table:
    metadata = pyarrow.parquet.read_metadata(path)
    within(metadata.num_rows, limits.TABLE_ROWS, path, "rows")
    schema = metadata.schema.to_arrow_schema()
    features = _features(schema)
    pictures = [name for name, feature in features.items() if isinstance(feature, datasets.Image)]
    used = [name for name in schema.names if is_used(name) or name in pictures]
    groups, leaves = range(metadata.num_row_groups), range(metadata.num_columns)
    chunks = [metadata.row_group(group).column(leaf) for group in groups for leaf in leaves]
    wanted = [chunk for name in used for chunk in _of(name, chunks)]
    within(sum(own.total_uncompressed_size for own in wanted), limits.TABLE_BYTES, path, "bytes unpacked")
    within(sum(own.num_values for own in wanted), limits.TABLE_CELLS, path, "cells")
    # Its metadata counts a repeated value once. Read as dictionaries, such values are measured unexpanded.
    repeated = [own for own in chunks if own.has_dictionary_page and own.physical_type == "BYTE_ARRAY"]
    with pyarrow.parquet.ParquetFile(path, read_dictionary={own.path_in_schema for own in repeated}) as file:
        records = _records(file, used, path) if used else [{}] * min(1, metadata.num_rows)
        others = [name for name in schema.names if used and name not in used and not only_those]
        for name, cells in _other_columns(file, others, chunks):
            for record, cell in zip(records, cells, strict=True):
                record[name] = cell
        sample = _sample(file, schema.names, chunks[: len(leaves)]) if metadata.num_rows else []
    table = from_records(str(path), numbered(with_class_names(records, features)))
    return replace(table, columns=schema.names, sample=with_class_names(sample, features), pictures=pictures)


def _of(name: str, chunks: list[Any]) -> list[Any]:
    return [own for own in chunks if f"{own.path_in_schema}.".startswith(f"{name}.")]


def _records(file: Any, names: list[str], path: Path) -> list[dict[str, Any]]:
    batches, size = [], 0
    for batch in _batches(file, names):
        size += sum(map(_unpacked_bytes, batch.columns))
        within(size, limits.TABLE_BYTES, path, "bytes unpacked")
        batches.append(batch)
    return [record for batch in batches for record in batch.to_pylist()]


def _batches(file: Any, names: list[str]) -> Iterator[Any]:
    for group in range(file.num_row_groups):
        yield from file.iter_batches(BATCH_ROWS, [group], names)


def _other_columns(file: Any, names: list[str], chunks: list[Any]) -> Iterator[tuple[str, list[Any]]]:
    """For the posts. One that they could not keep is not unpacked, and empty objects stand for its cells."""
    rows, room = file.metadata.num_rows, limits.TABLE_BYTES
    for name in names:
        cells, most = [dict[str, Any]()] * rows, min(room, (rows + 1) * limits.POST_CHARACTERS)
        size = sum(own.total_uncompressed_size + CELL_BYTES * own.num_values for own in _of(name, chunks))
        if size <= most and not _UNKEPT_TYPE.search(str(file.schema_arrow.field(name).type)):
            parts = [batch.column(name) for batch in _batches(file, [name])]
            if (size := max(size, sum(map(_unpacked_bytes, parts)))) <= most:
                with suppress(OverflowError, ValueError):  # A date that Python cannot hold.
                    cells, room = [cell for part in parts for cell in part.to_pylist()], room - size
        yield name, cells


def _sample(file: Any, names: list[str], first_group: list[Any]) -> list[dict[str, Any]]:
    def size(name: str) -> int:
        return sum(own.total_uncompressed_size + own.num_values for own in _of(name, first_group))

    small = [name for name in names if size(name) <= MOST_SAMPLED_BYTES]
    top = next(file.iter_batches(SAMPLE_ROWS, [0], small), None)
    return top.to_pylist() if top and sum(map(_unpacked_bytes, top.columns)) <= MOST_SAMPLED_BYTES else []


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
