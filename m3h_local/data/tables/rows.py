"""Turns a table's rows into memes."""

import unicodedata
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from PIL import Image

from m3h_local import limits
from m3h_local.data.images.decode import store_image
from m3h_local.data.images.find import ImageFolder, is_file
from m3h_local.data.images.links import is_link, spellings
from m3h_local.data.labels import is_marked, split_label_cell
from m3h_local.data.tables.cells import is_blank
from m3h_local.data.tables.columns import Columns
from m3h_local.data.transcripts import clean_transcript
from m3h_local.errors import M3HError
from m3h_local.records import SOUGHT, SUPPLIED, Meme, Sections
from m3h_local.tasks import NO_LABEL, Task, fold


@dataclass(frozen=True)
class RowReader:
    name: str
    columns: Columns
    task: Task
    with_labels: bool
    # Relative image paths start here, unless --images says otherwise.
    base: Path
    images: ImageFolder | None
    cache: Path

    def read(self, number: int, place: str, row: dict[str, Any]) -> Meme:
        """A cell over the limit fails its row, and is kept from every parser and model."""
        unused = () if self.with_labels else ("labels",)
        used = [self.columns.holding(field, row) for field in self.columns.by_field if field not in unused]
        if long := [column for column in used if column and _length(row[column]) > limits.CELL_CHARACTERS]:
            meme = self._read(number, place, row | dict.fromkeys(long))
            return replace(meme, error=f"its {long[0]} {limits.LONG_CELL}")
        return self._read(number, place, row)

    def _read(self, number: int, place: str, row: dict[str, Any]) -> Meme:
        def cell(field: str) -> object:
            column = self.columns.holding(field, row)
            return row[column] if column else None

        def text(field: str) -> str:
            return self._text(cell(field), f"{place}, {field}") if field in self.columns.by_field else ""

        image_cell = cell("image")
        caption = clean_transcript(text("text"))
        sections = Sections(*(" ".join(text(name).split()) for name in Sections._fields))
        unparsed = "" if any(sections) else text("reasoning")
        # Naming the column lets a run notice reasoning from another kind of table.
        column = fold(str(self.columns.holding("reasoning", row))) if unparsed else "sections"
        meme = Meme(
            id=text("id") or _name_of(image_cell) or str(number),
            place=place,
            labels=self._labels(place, row) if self.with_labels else (),
            review=str(row.get("review") or "") if "format_version" in row else "",
            ocr_text=caption,
            ocr_source=text("ocr_source") or (SUPPLIED if caption else ""),
            unparsed_reasoning=unparsed,
            sections=sections,
            reasoning_source=(
                text("reasoning_source") or f"{SUPPLIED}:{column}" if unparsed or any(sections) else ""
            ),
        )
        return self._with_image(meme, image_cell)

    def _text(self, cell: object, where: str) -> str:
        if is_blank(cell):
            return ""
        if isinstance(cell, list) and all(isinstance(line, str) for line in cell):
            cell = "\n".join(cell)
        if isinstance(cell, list | dict | bytes):
            raise M3HError(
                f"{self.name}, {where}: expected text, but found a {type(cell).__name__}. Correct it."
            )
        text = str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).strip()
        # Scrapers cut emoji in half, and no library accepts the remaining half.
        text = text.encode(errors="replace").decode()
        return unicodedata.normalize("NFC", text).replace("\N{NO-BREAK SPACE}", " ").replace("\r\n", "\n")

    def _labels(self, place: str, row: dict[str, Any]) -> tuple[str, ...]:
        """Where a meme can have several, an empty list or a row of zeros says none. A blank says nothing."""
        if column := self.columns.holding("labels", row):
            cell = row.get(column)
            labels, is_filled = split_label_cell(cell, self.task), str(cell).replace(" ", "") == "[]"
        else:
            marks = {label: row.get(column) for label, column in self.columns.by_label.items()}
            labels = tuple(label for label, cell in marks.items() if is_marked(cell, f"{self.name}, {place}"))
            is_filled = bool(marks) and not any(map(is_blank, marks.values()))
        return labels or ((NO_LABEL,) if is_filled and self.task.multi_label else ())

    def _with_image(self, meme: Meme, cell: object) -> Meme:
        if isinstance(cell, dict):  # How datasets stores an image column.
            cell = cell.get("bytes") or cell.get("path")
        if isinstance(cell, Image.Image | bytes):
            return replace(meme, image=str(store_image(cell, self.cache)))
        if is_blank(cell) and self.images is None:
            return meme
        name = meme.id if is_blank(cell) else str(cell).strip()
        if self.images and (found := self.images.find(name)):
            return replace(meme, image=str(found))
        for own in () if is_blank(cell) else spellings(name):
            # A link's path is no path of this machine.
            if is_file(path := self.base / (own.lstrip("/") if is_link(name) else own).replace("\\", "/")):
                return replace(meme, image=str(path))
        folder = self.images.folder if self.images else self.base
        advice = (
            "nothing is downloaded; save the pictures, and see --images" if is_link(name) else "see --images"
        )
        return replace(meme, image_error=f"its image is not in {folder} ({advice}){SOUGHT}{name[:200]}")


def _name_of(picture: object) -> str:
    name = picture.get("path") if isinstance(picture, dict) else picture
    return name.strip() if isinstance(name, str) else ""


def _length(cell: object) -> int:
    if isinstance(cell, list):
        return sum(1 + _length(item) for item in cell)
    return len(cell) if isinstance(cell, str) else 0
