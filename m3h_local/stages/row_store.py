"""Keeps each costly result as it arrives, so that it survives a crash and serves other datasets."""

import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from m3h_local.errors import M3HError

FORMAT_VERSION = 1
SCHEMA = "CREATE TABLE IF NOT EXISTS results (key TEXT, field TEXT, value, PRIMARY KEY (key, field))"
Result = dict[str, str | bytes]


class RowStore:
    def __init__(self, path: Path) -> None:
        self.path = path
        path.parent.mkdir(parents=True, exist_ok=True)
        with self._transaction() as database:
            (version,) = database.execute("PRAGMA user_version").fetchone()
            if version > FORMAT_VERSION:
                raise M3HError(f"{path} was written by a newer m3h. Upgrade m3h, or choose another --cache.")
            if version == 0:
                database.execute(SCHEMA)
                database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")

    def get(self, keys: Sequence[str]) -> dict[str, Result]:
        with self._transaction() as database:
            query = "SELECT field, value FROM results WHERE key = ?"
            return {key: found for key in keys if (found := dict(database.execute(query, (key,))))}

    def put(self, results: Mapping[str, Result]) -> None:
        values = [(key, field, value) for key, result in results.items() for field, value in result.items()]
        with self._transaction() as database:
            database.executemany("INSERT OR IGNORE INTO results VALUES (?, ?, ?)", values)

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self.path, timeout=120)) as database, database:
                yield database
        except sqlite3.Error as error:
            raise M3HError(
                f"The cache file {self.path} cannot be used: {error}. "
                "Free disk space, delete the file if it is damaged, or choose another --cache."
            ) from error
