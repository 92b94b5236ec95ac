"""Reads what is left of a damaged SQLite file that holds one table."""

import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

# See sqlite.org/fileformat.html. Page 1 describes the file, and page 2 is the root of its first table.
PAGE_BYTES, PAGE_COUNT, TABLE_LEAF = 4096, slice(28, 32), b"\x0d"


def remains(damaged: Path, schema: str, query: str, scratch: Path) -> Iterator[tuple[Any, ...]]:
    """SQLite stops at the first broken page. So in a copy, each page of rows takes a turn as the root."""
    shutil.copyfile(damaged, scratch)
    with damaged.open("rb") as pages, scratch.open("rb+", buffering=0) as copy:
        first = _first_page(schema)
        while page := pages.read(PAGE_BYTES):
            if not page.startswith(TABLE_LEAF):
                continue
            copy.seek(0)
            copy.write(first + page)
            opened = sqlite3.connect(f"{scratch.absolute().as_uri()}?immutable=1", uri=True)
            # A broken length can ask for any amount of memory.
            with suppress(sqlite3.DatabaseError, MemoryError), closing(opened):
                opened.text_factory = lambda raw: raw.decode(errors="replace")
                yield from opened.execute(query)


def _first_page(schema: str) -> bytearray:
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute(schema)
        page = bytearray(database.serialize()[:PAGE_BYTES])
    page[PAGE_COUNT] = bytes(4)  # SQLite then goes by the size of the file.
    return page
