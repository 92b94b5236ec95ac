"""Times a whole command in a process of its own."""

import os
import subprocess
import sys
import time
from pathlib import Path

CHECKOUT = Path(__file__).parents[1]


def seconds_of_m3h(*arguments: object) -> float:
    command = [sys.executable, "-P", "-m", "m3h_local", *map(str, arguments)]
    environment, start = os.environ | {"PYTHONPATH": str(CHECKOUT)}, time.perf_counter()
    finished = subprocess.run(command, capture_output=True, text=True, env=environment, check=False)
    if finished.returncode:
        raise SystemExit(finished.stderr)
    return time.perf_counter() - start
