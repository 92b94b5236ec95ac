"""Keeps each costly result as it arrives, so that it survives a crash and serves other datasets."""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from m3h_local.errors import M3HError
from m3h_local.records import Floats
from m3h_local.storage.atomic import disk_full

FORMAT_VERSION = 1
SCHEMA = "CREATE TABLE IF NOT EXISTS results (key TEXT, field TEXT, value, PRIMARY KEY (key, field))"
Result = dict[str, str | bytes]


class RowStore:
    def __init__(self, path: Path) -> None:
        self.path = path

    def get(self, keys: Sequence[str]) -> dict[str, Result]:
        with self._transaction() as database:
            return _select(database, keys)

    def put(self, results: Mapping[str, Result]) -> dict[str, Result]:
        """Return the rows as stored: where two processes computed one, both go on with the first's."""
        values = [(key, field, value) for key, result in results.items() for field, value in result.items()]
        with self._transaction() as database:
            database.executemany("INSERT OR IGNORE INTO results VALUES (?, ?, ?)", values)
            return _select(database, results)

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        """Each opens the file anew, so the stage may be cleared while a command runs."""
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self.path, timeout=120)) as database, database:
                (version,) = database.execute("PRAGMA user_version").fetchone()
                if version > FORMAT_VERSION:
                    raise M3HError(
                        f"{self.path} was written by a newer m3h. Upgrade m3h, or choose another --cache."
                    )
                if version == 0:
                    database.execute(SCHEMA)
                    database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
                yield database
        except sqlite3.Error as error:
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL:
                raise disk_full(self.path.parent) from error
            raise M3HError(
                f"The cache file {self.path} cannot be used: {error}. Check its permissions, the free "
                f"space and that its disk allows file locks, run "
                f"`m3h cache --clear {self.path.parent.name}` if it is damaged, or choose another --cache."
            ) from error


def as_floats(stored: str | bytes) -> Floats:
    assert isinstance(stored, bytes)
    return np.frombuffer(stored, dtype="<f4")


def _select(database: sqlite3.Connection, keys: Iterable[str]) -> dict[str, Result]:
    """In one statement: each takes and drops the file's locks, and on NFS each lock is a round trip."""
    query = "SELECT key, field, value FROM results WHERE key IN (SELECT value FROM json_each(?))"
    found: dict[str, Result] = {}
    for key, field, value in database.execute(query, (json.dumps(list(keys)),)):
        found.setdefault(key, {})[field] = value
    return found
