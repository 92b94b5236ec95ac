"""Shows that `predict` scales: ten times the rows should take ten times as long, and little more memory.

    python -m benchmarks.scaling

It labels invented rows of supplied text with tiny models, from a cold cache, each size in its own process.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import m3h_local
from m3h_local.files import RESOURCES

STARTER = RESOURCES / "starter" / "anxiety.jsonl"
TINY_MODELS = Path(__file__).parents[1] / "tests" / "stored" / "v1"
MOST_TIME, MOST_MEMORY = 12, 1.5


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float


def write_table(path: Path, rows: int) -> None:
    """Every row is distinct, and about as long as one of AxiOM's."""
    words = [
        word for line in STARTER.read_bytes().splitlines() for word in json.loads(line)["ocr_text"].split()
    ]
    draw = random.Random(0)
    lengths = {"text": 30, "cause_effect": 50, "figurative_understanding": 50, "mental_state": 50}
    with path.open("w", encoding="utf-8") as file:
        for number in range(rows):
            row = {field: " ".join(draw.choices(words, k=length)) for field, length in lengths.items()}
            file.write(json.dumps({"id": number} | row) + "\n")


def measure(folder: Path, rows: int) -> Cost:
    table, out = folder / f"{rows}.jsonl", folder / f"{rows}-labels.jsonl"
    write_table(table, rows)
    flags = [
        "--run",
        folder / "run",
        "--out",
        out,
        "--cache",
        folder / f"cache-{rows}",
        "--set",
        "device=cpu",
    ]
    started = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "m3h_local", "predict", table, *map(str, flags)])
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - started
    if status or len(out.read_bytes().splitlines()) != rows:
        sys.exit(f"predict failed on {rows:,} rows.")
    return Cost(seconds, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5000, help="the smaller size")
    rows = parser.parse_args().rows
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        models = {f"{role}.model": str(TINY_MODELS / role) for role in ("embedder", "classifier")}
        models["encoder.model"] = ""
        settings = m3h_local.load_settings("cpu", overrides={"cache": folder, "device": "cpu", **models})
        m3h_local.train(STARTER, task="anxiety", out=folder / "run", settings=settings)
        small, large = measure(folder, rows), measure(folder, 10 * rows)
    for size, cost in ((rows, small), (10 * rows, large)):
        print(f"{size:>7,} rows: {cost.seconds:6.1f} s, {cost.megabytes:,.0f} MB at the peak")
    slower, larger = large.seconds / small.seconds, large.megabytes / small.megabytes
    print(f"{slower:.1f} times the time (at most {MOST_TIME}), {larger:.2f} times the memory ({MOST_MEMORY})")
    sys.exit(slower > MOST_TIME or larger > MOST_MEMORY)


if __name__ == "__main__":
    main()
