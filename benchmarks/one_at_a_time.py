"""Times new captions, one call each, through a `Labeller` and through `m3h.predict`.

python -m benchmarks.one_at_a_time
"""

import argparse
import logging
import statistics
import tempfile
import time
from collections.abc import Callable, Iterable
from functools import partial

import m3h_local as m3h
from m3h_local.data.samples import SAMPLES


def seconds_each(label: Callable[[list[dict[str, str]]], object], numbers: Iterable[int]) -> list[float]:
    seconds = []
    for number in numbers:
        start = time.perf_counter()
        label([{"text": f"{SAMPLES[number % len(SAMPLES)].caption} (day {number})"}])
        seconds.append(time.perf_counter() - start)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--embedder", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--run", help="Default: the anxiety task's definitions.")
    parser.add_argument("--calls", type=int, default=200)
    flags = parser.parse_args()
    logging.getLogger("m3h").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as cache:
        settings = m3h.load_settings("cpu", overrides={"embedder.model": flags.embedder, "cache": cache})
        with m3h.Labeller(flags.run, task="anxiety", settings=settings) as labeller:
            first, *ours = seconds_each(labeller.predict, range(flags.calls + 1))
        rebuilding = partial(m3h.predict, run=flags.run, task="anxiety", settings=settings)
        baseline = statistics.median(seconds_each(rebuilding, range(-10, 0)))
    typical = statistics.median(ours)
    print(f"Labeller: {first:.1f} s at first, then {typical:.3f} s a call, and at most {max(ours):.3f} s")
    print(f"m3h.predict: {baseline:.2f} s a call, {baseline / typical:.0f} times as long")


if __name__ == "__main__":
    main()
