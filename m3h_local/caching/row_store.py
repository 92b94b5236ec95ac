"""Keeps each costly result as it arrives, so that it survives a crash and serves other datasets."""

import errno
import json
import sqlite3
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path

import numpy as np

from m3h_local.errors import M3HError
from m3h_local.records import Floats
from m3h_local.storage.atomic import disk_full

FORMAT_VERSION = 2
# A field of each row since version 2.
CHECKSUM = "#checksum"
SCHEMA = "CREATE TABLE IF NOT EXISTS results (key TEXT, field TEXT, value, PRIMARY KEY (key, field))"
Result = dict[str, str | bytes]


class RowStore:
    def __init__(self, path: Path) -> None:
        self.path = path

    @property
    def size(self) -> int:
        with suppress(OSError):
            return self.path.stat().st_size
        return 0

    def get(self, keys: Sequence[str]) -> dict[str, Result]:
        """A row that differs from its checksum is as good as absent."""
        return self._transact(lambda database: _select(database, keys)) if self.path.exists() else {}

    def put(self, results: Mapping[str, Result]) -> dict[str, Result]:
        """Return the rows as stored: where two processes computed one, both go on with the first's."""

        def write(database: sqlite3.Connection) -> dict[str, Result]:
            database.execute("BEGIN IMMEDIATE")
            database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
            stored = _select(database, results)
            new = {key: result for key, result in results.items() if key not in stored}
            database.executemany("DELETE FROM results WHERE key = ?", [(key,) for key in new])
            database.executemany(
                "INSERT INTO results VALUES (?, ?, ?)",
                [
                    (key, *pair)
                    for key, own in new.items()
                    for pair in (*own.items(), (CHECKSUM, _checksum(own)))
                ],
            )
            return stored | new

        return self._transact(write)

    def _transact(self, work: Callable[[sqlite3.Connection], dict[str, Result]]) -> dict[str, Result]:
        """Each opens the file anew, and once more if that fails, so the stage may be cleared at any time."""
        try:
            try:
                return self._attempt(work)
            except sqlite3.OperationalError as error:
                if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
                    raise
                return self._attempt(work)
        except (sqlite3.Error, OSError) as error:
            if (
                getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL
                or getattr(error, "errno", None) == errno.ENOSPC
            ):
                raise disk_full(self.path.parent) from error
            raise M3HError(
                f"The cache file {self.path} cannot be used: {error}. Check that it may be written, the free "
                f"space and that its disk allows file locks, run "
                f"`m3h cache --clear {self.path.parent.name}` if it is damaged, or choose another --cache."
            ) from error

    def _attempt(self, work: Callable[[sqlite3.Connection], dict[str, Result]]) -> dict[str, Result]:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(self.path, timeout=120)) as database, database:
            # Damaged text must reach its checksum, and not fail to decode.
            database.text_factory = lambda raw: raw.decode(errors="replace")
            (version,) = database.execute("PRAGMA user_version").fetchone()
            if version > FORMAT_VERSION:
                raise M3HError(
                    f"{self.path} was written by a newer m3h. Upgrade m3h, or choose another --cache."
                )
            if version == 0:
                database.execute(SCHEMA)
            return work(database)


def as_floats(stored: str | bytes) -> Floats:
    assert isinstance(stored, bytes)
    return np.frombuffer(stored, dtype="<f4")


def _select(database: sqlite3.Connection, keys: Iterable[str]) -> dict[str, Result]:
    """In one statement: each takes and drops the file's locks, and on NFS each lock is a round trip."""
    query = "SELECT key, field, value FROM results WHERE key IN (SELECT value FROM json_each(?))"
    found: dict[str, Result] = {}
    for key, field, value in database.execute(query, (json.dumps(list(keys)),)):
        found.setdefault(key, {})[field] = value
    return {key: own for key, own in found.items() if own.pop(CHECKSUM, None) in (None, _checksum(own))}


def _checksum(result: Result) -> str:
    fields = (
        own if isinstance(own, bytes) else str(own).encode()
        for pair in sorted(result.items())
        for own in pair
    )
    return f"{zlib.crc32(b''.join(fields)):08x}"
