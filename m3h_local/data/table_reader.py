"""Reads a table's columns and rows as memes."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from PIL import Image

from m3h_local import limits
from m3h_local.data.downloads import MemeRow, holds_posts, joined_posts
from m3h_local.data.exports import PREDICTION_MARK, as_written, post_field
from m3h_local.data.images.decode import store_image
from m3h_local.data.images.find import ImageFolder, LoosePaths
from m3h_local.data.images.links import held_picture, holds_its_picture, is_link, spellings
from m3h_local.data.labels import is_marked, split_label_cell
from m3h_local.data.languages import is_foreign
from m3h_local.data.loaded import Loaded, Source
from m3h_local.data.posts import PostFields
from m3h_local.data.relocation import relocated
from m3h_local.data.tables.cells import (
    Table,
    as_code,
    as_text,
    is_blank,
    is_formula_error,
    is_missing,
    mark_of,
)
from m3h_local.data.tables.columns import (
    Columns,
    check_label_columns,
    check_one_answer,
    field_names,
    match_columns,
)
from m3h_local.data.tables.guesses import resembled_label
from m3h_local.data.tables.labelling_tools import is_verdict_column, rejection, without_further_headers
from m3h_local.data.tables.read import read_table, table_format, too_large
from m3h_local.data.transcripts import clean_transcript
from m3h_local.errors import M3HError
from m3h_local.notices import log
from m3h_local.records import PREDICTED, SOUGHT, SUPPLIED, UNSETTLED, Meme, Sections
from m3h_local.settings import Settings
from m3h_local.tasks import NO_LABEL, Task, fold

# Those that our own corrections and decisions add to a row.
_DECISION_COLUMNS = {
    "format_version", "review", "decided_at", "coder", "coders", "note", "codebook", "definitions", "earlier",
    "image_bytes", "settled",
}  # fmt: skip
_EXPONENT = re.compile(r"\d([.,]\d+)?E\+\d\d", re.IGNORECASE)
# A spreadsheet keeps fifteen digits of a number, and a real id may end in zeros too.
_FIFTEEN_DIGITS = re.compile(r"\d{15}0+")


@dataclass(frozen=True)
class TableReader:
    source: Source
    task: Task
    settings: Settings
    with_labels: bool
    ids_suffice: bool
    post_fields: PostFields = field(default_factory=PostFields)

    def table(self, path: Path) -> Table:
        known = field_names(self.source.columns)

        def is_used(name: str) -> bool:
            is_mark = self.with_labels and (
                self.task.named(name) or resembled_label(name, self.task.labels) or is_verdict_column(name)
            )
            return bool(fold(name) in known or name.endswith("file_name") or is_mark)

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
        reader = _RowReader(table.name, columns, task, self.with_labels, base, images, self.settings.cache)
        rows = [(place, row) for place, row in table.rows if not all(map(is_blank, row.values()))]
        if PREDICTION_MARK in table.columns and table_format(Path(table.name)) in (".csv", ".tsv", ".xlsx"):
            rows = [(place, {name: as_written(cell) for name, cell in row.items()}) for place, row in rows]
        try:
            memes = [reader.read(number, place, row) for number, (place, row) in enumerate(rows, start=1)]
        except MemoryError:
            raise too_large(table.name) from None
        rounded = next(filter(None, (_rounded_ids(table.name, m.place, m.id) for m in memes)), None)
        pairs = list(zip(_with_moved_pictures(memes, source.images, base), (r for _, r in rows), strict=True))
        if images and not _is_ours(table) and holds_posts(table.columns, images):
            if rounded and not all(meme.image for meme in memes):
                raise rounded
            pairs = joined_posts(table, pairs, columns, images)
        memes = self._with_own_posts(table, pairs) if _is_ours(table) else self._with_posts(columns, pairs)
        is_predicted = PREDICTION_MARK in table.columns and columns.by_field.get("labels") == ["labels"]
        if is_predicted and "labels" not in chosen:
            memes = [replace(meme, review=PREDICTED) for meme in memes]
        has_labels = "labels" in columns.by_field or columns.by_label
        unnamed = None if columns.by_field.keys() & {"id", "image"} else columns.missing(table, "id")
        unlabelled = None if has_labels else columns.missing(table, "labels")
        return Loaded(table.name, memes, unlabelled, unnamed=unnamed or rounded)

    def _with_posts(self, columns: Columns, pairs: Sequence[MemeRow]) -> list[Meme]:
        """A post is all that its meme has not taken from its row."""
        kept = {
            "labels": True,
            "coder": True,
            # Where a post has several pictures, its own id shows which belong together.
            "id": len({meme.place for meme, _ in pairs}) < len(pairs),
            "image": "image" in columns.guesses,
            "text": "ocr" in self.settings.redo,
        }
        memes, taken = [], [name for name in columns.by_field if not kept.get(name)]
        for meme, row in pairs:
            read = {columns.holding(name, row) for name in taken}
            rest = {column: cell for column, cell in row.items() if column not in read}
            memes.append(replace(meme, post=self.post_fields.plain(rest)))
        return memes

    def _with_own_posts(self, table: Table, pairs: Sequence[MemeRow]) -> list[Meme]:
        """Our own tables give back what they carried, and none of their own columns."""
        ours = set() if PREDICTION_MARK in table.columns else _DECISION_COLUMNS
        names = {
            column: post_field(str(as_written(column))) for column in table.columns if column not in ours
        }
        memes = []
        for meme, row in pairs:
            post = {name: row[column] for column, name in names.items() if name and column in row}
            post = row["post"] | post if isinstance(row.get("post"), dict) else post
            text = as_text(row.get("post_text"))[: limits.CELL_CHARACTERS]
            memes.append(replace(meme, post=self.post_fields.plain(post), post_text=text))
        return memes


def _is_ours(table: Table) -> bool:
    return any({"labels", mark} <= set(table.columns) for mark in (PREDICTION_MARK, "format_version"))


@dataclass(frozen=True)
class _RowReader:
    name: str
    columns: Columns
    task: Task
    with_labels: bool
    # Relative image paths start here, unless --images says otherwise.
    base: Path
    images: ImageFolder | None
    cache: Path
    paths: LoosePaths = field(default_factory=LoosePaths)

    def read(self, number: int, place: str, row: dict[str, Any]) -> Meme:
        """A cell over the limit fails its row, and is kept from every parser and model."""
        unused = () if self.with_labels else ("labels",)
        used = [self.columns.holding(name, row) for name in self.columns.by_field if name not in unused]
        picture = self.columns.holding("image", row)
        if picture and holds_its_picture(row[picture]):
            used.remove(picture)
        if long := [column for column in used if column and _length(row[column]) > limits.CELL_CHARACTERS]:
            meme = self._read(number, place, row | dict.fromkeys(long))
            return replace(meme, error=f"its {long[0]} {limits.LONG_CELL}")
        return self._read(number, place, row)

    def _read(self, number: int, place: str, row: dict[str, Any]) -> Meme:
        def cell(name: str) -> object:
            column = self.columns.holding(name, row)
            return row[column] if column else None

        def text(name: str) -> str:
            return "" if is_missing(own := cell(name)) else self._text(own, f"{place}, {name}")

        image_cell = None if is_missing(cell("image")) else cell("image")
        sections = Sections(*(" ".join(text(name).split()) for name in Sections._fields))
        unparsed = "" if any(sections) else text("reasoning")
        # Naming the column lets a run notice reasoning from another kind of table.
        column = fold(str(self.columns.holding("reasoning", row))) if unparsed else "sections"
        rejected = rejection(row, self.columns.verdicts) if self.with_labels else ""
        meme = Meme(
            id=text("id") or _name_of(image_cell) or str(number),
            place=place,
            labels=self._labels(place, row) if self.with_labels and not rejected else (),
            rejection=rejected,
            review=as_text(row.get("review")) if "format_version" in row else "",
            decided_at=as_text(row.get("decided_at")) if "format_version" in row else "",
            coder=as_code(as_text(cell("coder"))),
            # Our own tables say which picture a row was made for.
            image_hash=as_text(row.get("image_hash"))
            if row.keys() & {"ocr_source", "format_version"}
            else "",
            unparsed_reasoning=unparsed,
            sections=sections,
            reasoning_source=(
                text("reasoning_source") or f"{SUPPLIED}:{column}" if unparsed or any(sections) else ""
            ),
        )
        meme = self._with_image(meme, image_cell)
        caption = clean_transcript(self._text(cell("text"), f"{place}, text"))
        # With no picture to read, a word such as NA may be the caption.
        has_picture = meme.image or image_cell is not None
        if caption and is_missing(caption) and (has_picture or is_formula_error(caption)):
            return meme
        source, is_unread = (
            text("ocr_source") or (SUPPLIED if caption else ""),
            mark_of(row.get("unread_text")),
        )
        if is_unread and is_foreign(caption):  # Someone has typed it in.
            source, is_unread = SUPPLIED, False
        return replace(meme, ocr_text=caption, ocr_source=source, unread_text=bool(is_unread))

    def _text(self, cell: object, where: str) -> str:
        if isinstance(cell, list) and all(isinstance(line, str) for line in cell):
            cell = "\n".join(cell)
        if isinstance(cell, list | dict | bytes):
            raise M3HError(
                f"{self.name}, {where}: expected text, but found a {type(cell).__name__}. Correct it."
            )
        return as_text(cell)

    def _labels(self, place: str, row: dict[str, Any]) -> tuple[str, ...]:
        """Where a meme can have several, an empty list or a row of zeros says none. A blank says nothing."""
        if column := self.columns.holding("labels", row):
            cell = row.get(column)
            labels, is_filled = split_label_cell(cell, self.task), str(cell).replace(" ", "") == "[]"
            # A prediction that failed says nothing, and nor does a disagreement.
            is_filled &= row.get("status") != "error" and row.get("review") != UNSETTLED
        else:
            marks = {label: row.get(column) for label, column in self.columns.by_label.items()}
            labels = tuple(label for label, cell in marks.items() if is_marked(cell, f"{self.name}, {place}"))
            is_filled = bool(marks) and not any(map(is_missing, marks.values()))
        return labels or ((NO_LABEL,) if is_filled and self.task.multi_label else ())

    def _with_image(self, meme: Meme, cell: object) -> Meme:
        if isinstance(cell, dict):  # How datasets stores an image column.
            cell = cell.get("bytes") or cell.get("path")
        if holds_its_picture(cell):
            cell = held_picture(str(cell))
        if isinstance(cell, Image.Image | bytes):
            return replace(meme, image=str(store_image(cell, self.cache)))
        if is_blank(cell) and self.images is None:
            return meme
        name = meme.id if is_blank(cell) else as_text(cell) if isinstance(cell, float) else str(cell).strip()
        # A scraper saves a picture under the name in its link, or under the post's id.
        others = (meme.id,) if "image" in self.columns.guesses else ()
        for own in dict.fromkeys((name, as_code(name), *others)):
            if self.images and (found := self.images.find(own)):
                return replace(meme, image=str(found))
        for own in () if is_blank(cell) else spellings(name):
            # A link's path is no path of this machine.
            if found := self.paths.find(self.base, own.lstrip("/") if is_link(name) else own):
                return replace(meme, image=str(found))
        if error := _rounded_ids(self.name, meme.place, name):
            raise error
        folder, advice = self.images.folder if self.images else self.base, "see --images"
        if is_link(name):
            advice = "nothing is downloaded; save the pictures, and see --images"
        elif _FIFTEEN_DIGITS.fullmatch(name):
            advice = "a spreadsheet may have rounded its id to 15 digits; import that column as text"
        return replace(meme, image_error=f"its image is not in {folder} ({advice}){SOUGHT}{name[:200]}")


def _with_moved_pictures(memes: list[Meme], images: str | Path | None, base: Path) -> list[Meme]:
    """A row that has its picture's hash can tell it under another path."""
    lost = [meme for meme in memes if meme.image_hash and meme.image_error]
    sought = [replace(meme, image=meme.image_error.partition(SOUGHT)[2]) for meme in lost]
    found = {meme.place: meme for meme in relocated(sought, images, base) if not meme.image_error}
    return [found.get(meme.place, meme) for meme in memes]


def _rounded_ids(table: str, place: str, identifier: str) -> M3HError | None:
    if not _EXPONENT.fullmatch(identifier):
        return None
    return M3HError(
        f"{table}, {place}: a spreadsheet has rounded the ids, as in {identifier}, and their last digits "
        "are lost. Go back to the original file, and import that column as text."
    )


def _name_of(picture: object) -> str:
    name = picture.get("path") if isinstance(picture, dict) else picture
    return name.strip() if isinstance(name, str) and not holds_its_picture(name) else ""


def _length(cell: object) -> int:
    if isinstance(cell, list):
        return sum(1 + _length(item) for item in cell)
    return len(cell) if isinstance(cell, str) else 0
