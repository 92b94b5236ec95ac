"""The latest maps of a stage, which spare a repeated command the row store. Any of them may vanish."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow.ipc

from m3h_local.errors import M3HError
from m3h_local.files import file_digest
from m3h_local.runtime.storage.atomic import staged, sweep
from m3h_local.stages.cache.row_store import Result

if TYPE_CHECKING:
    from datasets import Dataset

MOST_MAPS = 200


@dataclass(frozen=True)
class Maps:
    """A map's name is its fingerprint and then its checksum."""

    folder: Path

    def read(self, fingerprint: str) -> list[Result] | None:
        with suppress(OSError, ValueError, pyarrow.ArrowException):
            for file in self.folder.glob(f"{fingerprint}.*.arrow"):
                if file.name == _name(fingerprint, file):
                    return list(pyarrow.ipc.open_stream(file.read_bytes()).read_all().to_pylist())
                file.unlink()
        return None

    def write(self, fingerprint: str, rows: "Dataset", most_bytes: int) -> None:
        """Maps only repeat the row store, so the oldest go until all take no more room than it does."""
        from datasets.arrow_writer import ArrowWriter

        with suppress(OSError, M3HError):
            sweep(self.folder)
            with staged(self.folder / fingerprint) as draft:
                with ArrowWriter(features=rows.features, path=str(draft), fingerprint=fingerprint) as writer:
                    writer.write_table(rows.data.table)
                    writer.finalize()
                draft.replace(self.folder / _name(fingerprint, draft))
            self._prune(most_bytes)

    def _prune(self, most_bytes: int) -> None:
        stats = {file: file.stat() for file in self.folder.glob("*.arrow")}
        for number, file in enumerate(sorted(stats, key=lambda own: -stats[own].st_mtime_ns)):
            most_bytes -= stats[file].st_size
            if most_bytes < 0 or number >= MOST_MAPS:
                file.unlink(missing_ok=True)


def _name(fingerprint: str, file: Path) -> str:
    return f"{fingerprint}.{file_digest(file)[:16]}.arrow"
