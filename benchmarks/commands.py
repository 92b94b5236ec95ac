"""Times a whole command in a process of its own."""

import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).parents[1]


@dataclass(frozen=True)
class Finished:
    seconds: float
    peak_bytes: int
    printed: str

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, peak {self.peak_bytes / 1e9:.1f} GB"


def python(*arguments: object, checkout: Path = HERE) -> Finished:
    """With the `m3h_local` of that checkout. The peak is never below that of the calling process."""
    command = [sys.executable, "-P", *map(str, arguments)]
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as said:
        start = time.perf_counter()
        process = subprocess.Popen(
            command, stdout=out, stderr=said, env=os.environ | {"PYTHONPATH": str(checkout)}
        )
        _, process.returncode, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        out.seek(0)
        said.seek(0)
        if process.returncode:
            raise SystemExit(said.read())
        return Finished(seconds, 1024 * usage.ru_maxrss, out.read())


def m3h(*arguments: object, checkout: Path = HERE) -> Finished:
    return python("-m", "m3h_local", *arguments, checkout=checkout)
