"""Measures a whole command in a process of its own."""

import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

CHECKOUT = Path(__file__).parents[1]


@dataclass(frozen=True)
class Cost:
    seconds: float
    # At the peak. Linux counts no less than the parent held when it started the command.
    gigabytes: float


def cost_of_m3h(*arguments: object) -> Cost:
    command = [sys.executable, "-P", "-m", "m3h_local", *map(str, arguments)]
    environment, start = os.environ | {"PYTHONPATH": str(CHECKOUT)}, time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, env=environment) as own:
        assert own.stderr
        notices = own.stderr.read().decode()
        _, status, usage = os.wait4(own.pid, 0)
    if status:
        raise SystemExit(notices)
    return Cost(time.perf_counter() - start, 1024 * usage.ru_maxrss / 1e9)


def bytes_in(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
