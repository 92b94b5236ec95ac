"""Rows of the cache, laid out as earlier releases wrote them."""

import sqlite3
import zlib
from contextlib import closing


def write_old_rows(path, rows, version):
    path.parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(
            "CREATE TABLE IF NOT EXISTS results (key TEXT, field TEXT, value, PRIMARY KEY (key, field))"
        )
        database.execute(f"PRAGMA user_version = {version}")
        for key, row in rows.items():
            parts = (own for pair in sorted(row.items()) for own in pair)
            content = b"".join(own if isinstance(own, bytes) else own.encode() for own in parts)
            checksum = {"#checksum": f"{zlib.crc32(content):08x}"} if version == 2 else {}
            cells = [(key, *pair) for pair in (row | checksum).items()]
            database.executemany("INSERT INTO results VALUES (?, ?, ?)", cells)
