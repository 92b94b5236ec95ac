"""Reads a table's columns and rows as memes."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from m3h_local.data.exports import PREDICTION_MARK, as_written
from m3h_local.data.images.find import ImageFolder
from m3h_local.data.loaded import Loaded, Source
from m3h_local.data.strata import column_by_place
from m3h_local.data.tables.cells import Table, is_blank
from m3h_local.data.tables.columns import check_label_columns, check_one_answer, field_names, match_columns
from m3h_local.data.tables.guesses import resembled_label
from m3h_local.data.tables.labelling_tools import is_verdict_column, without_further_headers
from m3h_local.data.tables.read import read_table, table_format, too_large
from m3h_local.data.tables.rows import RowReader, rounded_ids
from m3h_local.notices import log
from m3h_local.settings import Settings
from m3h_local.tasks import Task, fold


@dataclass(frozen=True)
class TableReader:
    source: Source
    task: Task
    settings: Settings
    with_labels: bool
    ids_suffice: bool
    by: str | None

    def table(self, path: Path) -> Table:
        known = field_names(self.source.columns)
        spelt, more = (
            self.task.named,
            (fold(self.by or ""), PREDICTION_MARK, "review", "format_version", "image_hash", "status"),
        )

        def is_used(name: str) -> bool:
            is_mark = self.with_labels and (
                spelt(name) or resembled_label(name, self.task.labels) or is_verdict_column(name)
            )
            return bool(fold(name) in (*known, *more) or name.endswith("file_name") or is_mark)

        return read_table(path, lambda name: fold(name) in known, is_used)

    def memes(self, table: Table, base: Path = Path(), chosen: Mapping[str, str] | None = None) -> Loaded:
        table = replace(table, rows=without_further_headers(table.rows))
        if not table.rows:
            return Loaded(table.name, [])
        source, task = self.source, self.task
        images = ImageFolder(Path(source.images).expanduser()) if source.images else None
        has_images, chosen = self.ids_suffice or images is not None, {**(chosen or {}), **source.columns}
        columns = match_columns(table, chosen, task, has_images=has_images, base=None if images else base)
        if self.with_labels:
            check_label_columns(table, columns, task)
            if "labels" not in chosen:
                check_one_answer(table, columns, task)
        if "image" in columns.guesses and not has_images:
            log.warning(
                f"The pictures of {table.name} are not used. To use them, it seems to need {columns.flags}."
            )
        reader = RowReader(table.name, columns, task, self.with_labels, base, images, self.settings.cache)
        rows = [(place, row) for place, row in table.rows if not all(map(is_blank, row.values()))]
        if PREDICTION_MARK in table.columns and table_format(Path(table.name)) == ".csv":
            rows = [(place, {name: as_written(cell) for name, cell in row.items()}) for place, row in rows]
        try:
            memes = [reader.read(number, place, row) for number, (place, row) in enumerate(rows, start=1)]
        except MemoryError:
            raise too_large(table.name) from None
        has_labels = "labels" in columns.by_field or columns.by_label
        unnamed = None if columns.by_field.keys() & {"id", "image"} else columns.missing(table, "id")
        unnamed = unnamed or next(filter(None, (rounded_ids(table.name, m.place, m.id) for m in memes)), None)
        unlabelled = None if has_labels else columns.missing(table, "labels")
        column = None if self.by is None else column_by_place(table, self.by)
        return Loaded(table.name, memes, unlabelled, unnamed=unnamed, column=column)
