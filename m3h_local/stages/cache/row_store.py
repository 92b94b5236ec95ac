"""Keeps each costly result as it arrives, so that it survives a crash and serves other datasets."""

import errno
import fcntl
import json
import shutil
import sqlite3
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from m3h_local.errors import M3HError
from m3h_local.notices import count, log
from m3h_local.records import Floats
from m3h_local.runtime.storage.atomic import disk_full, staged, sweep
from m3h_local.runtime.storage.obstacles import make_way, name_for_damaged

FORMAT_VERSION = 2
FORMATS = range(1, FORMAT_VERSION + 1)
# A field of each row since version 2. A file that both versions wrote in has rows of both formats.
CHECKSUM = "#checksum"
SCHEMA = "CREATE TABLE IF NOT EXISTS results (key TEXT, field TEXT, value, PRIMARY KEY (key, field))"
# A row's fields are numbered in succession, so one beside a gap may have lost some.
_DROP_DOUBTFUL = f"""DELETE FROM results WHERE key IN (
    SELECT key FROM results
    WHERE rowid + 1 NOT IN (SELECT rowid FROM results)
        OR rowid - 1 NOT IN (SELECT rowid FROM results) AND rowid > 1
    EXCEPT SELECT key FROM results WHERE field = '{CHECKSUM}')"""
_DAMAGE_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)
# See sqlite.org/fileformat.html. Page 1 describes the file, and page 2 is the root of its first table.
PAGE_BYTES, PAGE_COUNT, TABLE_LEAF = 4096, slice(28, 32), b"\x0d"
Result = dict[str, str | bytes]
Work = Callable[[sqlite3.Connection], dict[str, Result]]
# The files that this process has checked from end to end.
_sound: set[Path] = set()


class Damage(sqlite3.DatabaseError):
    """The file is not as it was written."""


class RowStore:
    def __init__(self, path: Path, *, keeps_damaged: bool = False) -> None:
        self.path, self.keeps_damaged = path, keeps_damaged

    @property
    def size(self) -> int:
        with suppress(OSError):
            return self.path.stat().st_size
        return 0

    def get(self, keys: Sequence[str], formats: Collection[int] = FORMATS) -> dict[str, Result]:
        read = partial(self._select, keys=keys, formats=formats)
        if not self.path.is_file():
            return {}
        with self._explained():
            with suppress(sqlite3.DatabaseError):
                return self._transact(read)
            return self._alone(read)

    def put(self, results: Mapping[str, Result]) -> dict[str, Result]:
        """Return the rows as stored: where two processes computed one, both go on with the first's."""

        def write(database: sqlite3.Connection) -> dict[str, Result]:
            database.execute("BEGIN IMMEDIATE")
            database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
            stored = self._select(database, results, FORMATS)
            new = {key: result for key, result in results.items() if key not in stored}
            database.executemany(
                "INSERT INTO results VALUES (?, ?, ?)",
                [
                    (key, *pair)
                    for key, own in new.items()
                    for pair in (*own.items(), (CHECKSUM, _checksum(own)))
                ],
            )
            return stored | new

        with self._explained():
            return self._alone(write)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            if _code(error) == sqlite3.SQLITE_FULL or getattr(error, "errno", None) == errno.ENOSPC:
                raise disk_full(self.path.parent) from error
            raise M3HError(
                f"The cache file {self.path} cannot be used: {error}. Check that it may be written, the free "
                "space and that its disk allows file locks, or choose another --cache."
            ) from error

    def _alone(self, work: Work) -> dict[str, Result]:
        """No other process writes meanwhile, so a damaged file is mended once and no new row is lost."""
        folder, lock = self.path.parent, self.path.with_suffix(".lock")
        for name in (self.path.name, f"{self.path.name}-journal", lock.name):
            make_way(folder.parent, Path(folder.name, name))
        folder.mkdir(parents=True, exist_ok=True)
        with lock.open("ab") as held:
            fcntl.flock(held, fcntl.LOCK_EX)
            with suppress(Damage):
                return self._transact(work)
            with suppress(FileNotFoundError):  # The stage was cleared.
                self._mend()
            return self._transact(work)

    def _transact(self, work: Work) -> dict[str, Result]:
        """Each opens the file anew, and once more if that fails, so the stage may be cleared at any time."""
        try:
            return self._attempt(work)
        except sqlite3.OperationalError as error:
            if _code(error) == sqlite3.SQLITE_BUSY:
                raise
            return self._attempt(work)

    def _attempt(self, work: Work) -> dict[str, Result]:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with _telling_damage(), closing(sqlite3.connect(self.path, timeout=120)) as database, database:
            # Damaged text must reach its checksum, and not fail to decode.
            database.text_factory = lambda raw: raw.decode(errors="replace")
            (version,) = database.execute("PRAGMA user_version").fetchone()
            if version not in range(100):
                raise Damage("it has no version")
            if version > FORMAT_VERSION:
                raise M3HError(
                    f"{self.path} was written by a newer m3h. Upgrade m3h, or choose another --cache."
                )
            if version == 0:
                database.execute(SCHEMA)
            return work(database)

    def _select(
        self, database: sqlite3.Connection, keys: Iterable[str], formats: Collection[int]
    ) -> dict[str, Result]:
        """In one statement: each takes and drops the file's locks, and on NFS each lock is a round trip."""
        query = "SELECT key, field, value FROM results WHERE key IN (SELECT value FROM json_each(?))"
        found: dict[str, Result] = {}
        for key, field, value in database.execute(query, (json.dumps(list(keys)),)):
            found.setdefault(key, {})[field] = value
        if not all(map(_is_intact, found.values())):
            raise Damage("a row differs from its checksum")
        # A row without a checksum is either old or has lost it.
        if self.path not in _sound and any(CHECKSUM not in own for own in found.values()):
            if database.execute("PRAGMA integrity_check(1)").fetchall() != [("ok",)]:
                raise Damage("it fails its check")
            _sound.add(self.path)
        return {key: own for key, own in found.items() if (2 if own.pop(CHECKSUM, None) else 1) in formats}

    def _mend(self) -> None:
        """Puts a file of the rows that are still whole in its place."""
        sweep(self.path.parent)
        with staged(self.path) as draft, closing(sqlite3.connect(draft)) as database, database:
            database.execute(SCHEMA)
            database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
            database.executemany(
                "INSERT OR IGNORE INTO results (rowid, key, field, value) VALUES (?, ?, ?, ?)",
                _remains(self.path, draft.with_name("scratch")),
            )
            database.execute(_DROP_DOUBTFUL)
            rows = groupby(database.execute("SELECT * FROM results ORDER BY key"), lambda cells: cells[0])
            intact = {key: _is_intact({field: value for _, field, value in own}) for key, own in rows}
            broken = [(key,) for key in intact if not intact[key]]
            database.executemany("DELETE FROM results WHERE key IS ?", broken)
            copy = self.keeps_damaged and shutil.copyfile(self.path, name_for_damaged(self.path))
        log.warning(
            f"The cache file {self.path} was damaged. It keeps {count(sum(intact.values()), 'result')}, and "
            f"any others are computed again.{f' The damaged file is kept as {copy}.' if copy else ''}"
        )


def as_floats(stored: str | bytes) -> Floats:
    assert isinstance(stored, bytes)
    return np.frombuffer(stored, dtype="<f4")


@contextmanager
def _telling_damage() -> Iterator[None]:
    try:
        yield
    # The last comes of an error message that quotes a broken schema.
    except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
        if _code(error) in _DAMAGE_CODES or isinstance(error, sqlite3.IntegrityError | UnicodeDecodeError):
            raise Damage(error) from error
        raise


def _code(error: Exception) -> int:
    """SQLite's primary code is the lowest byte of its extended one."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _is_intact(row: Result) -> bool:
    if not all(isinstance(field, str) and isinstance(own, str | bytes) for field, own in row.items()):
        return False
    result = {field: own for field, own in row.items() if field != CHECKSUM}
    return row[CHECKSUM] == _checksum(result) if CHECKSUM in row else all(map(str.isidentifier, row))


def _checksum(result: Result) -> str:
    fields = (
        own if isinstance(own, bytes) else str(own).encode()
        for pair in sorted(result.items())
        for own in pair
    )
    return f"{zlib.crc32(b''.join(fields)):08x}"


def _remains(damaged: Path, scratch: Path) -> Iterator[tuple[Any, ...]]:
    """SQLite stops at the first broken page. So in a copy, each page of rows takes a turn as the root."""
    shutil.copyfile(damaged, scratch)
    with damaged.open("rb") as pages, scratch.open("rb+", buffering=0) as copy:
        first = _first_page()
        while page := pages.read(PAGE_BYTES):
            if not page.startswith(TABLE_LEAF):
                continue
            copy.seek(0)
            copy.write(first + page)
            opened = sqlite3.connect(f"{scratch.absolute().as_uri()}?immutable=1", uri=True)
            # A broken length can ask for any amount of memory.
            with suppress(sqlite3.DatabaseError, MemoryError), closing(opened):
                opened.text_factory = lambda raw: raw.decode(errors="replace")
                yield from opened.execute("SELECT rowid, * FROM results")


def _first_page() -> bytearray:
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute(SCHEMA)
        page = bytearray(database.serialize()[:PAGE_BYTES])
    page[PAGE_COUNT] = bytes(4)  # SQLite then goes by the size of the file.
    return page
