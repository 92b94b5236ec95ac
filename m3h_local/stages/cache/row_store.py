"""Keeps each costly result as it arrives, so that it survives a crash and serves other datasets."""

import base64
import errno
import fcntl
import hashlib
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

import msgpack

from m3h_local.errors import M3HError
from m3h_local.notices import count, log
from m3h_local.runtime.storage.atomic import disk_full, staged, sweep
from m3h_local.runtime.storage.obstacles import make_way, name_for_damaged

FORMAT_VERSION = 3
FORMATS = range(1, FORMAT_VERSION + 1)
# A file has rows in the format of each release that wrote in it. In version 1 a row has a line for each
# field, and in version 2 one more for its checksum. In version 3 it is one packed line, under a shorter key.
CHECKSUM, PACKED = "#checksum", "#"
SCHEMA = "CREATE TABLE IF NOT EXISTS results (key TEXT, field TEXT, value, PRIMARY KEY (key, field))"
# A row's fields are numbered in succession, so one beside a gap may have lost some.
_DROP_DOUBTFUL = f"""DELETE FROM results WHERE key IN (
    SELECT key FROM results
    WHERE rowid + 1 NOT IN (SELECT rowid FROM results)
        OR rowid - 1 NOT IN (SELECT rowid FROM results) AND rowid > 1
    EXCEPT SELECT key FROM results WHERE field IN ('{CHECKSUM}', '{PACKED}'))"""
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
                [(_short(key), PACKED, _packed(own)) for key, own in new.items()],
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
        asked = {stored: key for key in keys for stored in (key, _short(key))}
        found: dict[str, Result] = {}
        for key, field, value in database.execute(query, (json.dumps(list(asked)),)):
            found.setdefault(key, {})[field] = value
        if not (found.keys() <= asked.keys() and all(map(_is_intact, found, found.values()))):
            raise Damage("a row differs from its checksum")
        # A row without a checksum is either old or has lost it.
        if self.path not in _sound and 1 in map(_format, found.values()):
            if database.execute("PRAGMA integrity_check(1)").fetchall() != [("ok",)]:
                raise Damage("it fails its check")
            _sound.add(self.path)
        return {asked[key]: _result(own) for key, own in found.items() if _format(own) in formats}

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
            intact = {key: _is_intact(key, {field: value for _, field, value in own}) for key, own in rows}
            broken = [(key,) for key in intact if not intact[key]]
            database.executemany("DELETE FROM results WHERE key IS ?", broken)
            copy = self.keeps_damaged and shutil.copyfile(self.path, name_for_damaged(self.path))
        log.warning(
            f"The cache file {self.path} was damaged. It keeps {count(sum(intact.values()), 'result')}, and "
            f"any others are computed again.{f' The damaged file is kept as {copy}.' if copy else ''}"
        )


def as_bytes(stored: str | bytes) -> bytes:
    assert isinstance(stored, bytes)
    return stored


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


def _short(key: str) -> str:
    """With a key this short, five vectors of 768 bytes fit a page."""
    return PACKED + base64.b85encode(hashlib.sha256(key.encode()).digest()).decode()[:15]


def _packed(result: Result) -> bytes:
    content = msgpack.packb(result)
    return bytes(zlib.crc32(content).to_bytes(4) + content)


def _format(row: Result) -> int:
    return 3 if PACKED in row else 2 if CHECKSUM in row else 1


def _result(row: Result) -> Result:
    if PACKED in row:
        return dict(msgpack.unpackb(as_bytes(row[PACKED])[4:]))
    return {field: own for field, own in row.items() if field != CHECKSUM}


def _is_intact(key: object, row: Result) -> bool:
    if not all(isinstance(field, str) and isinstance(own, str | bytes) for field, own in row.items()):
        return False
    if str(key).startswith(PACKED) or PACKED in row:
        own = row.get(PACKED)
        return isinstance(own, bytes) and len(own) > 4 and own[:4] == zlib.crc32(own[4:]).to_bytes(4)
    return row[CHECKSUM] == _checksum(_result(row)) if CHECKSUM in row else all(map(str.isidentifier, row))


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
        # SQLite would fill a page that is cut short with zeros.
        copy.truncate(damaged.stat().st_size // PAGE_BYTES * PAGE_BYTES)
        while len(page := pages.read(PAGE_BYTES)) == PAGE_BYTES:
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
