"""The time and memory that `m3h report` takes for 500,000 invented posts with 20 columns.

python -m benchmarks.large_study --format jsonl
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from m3h_local import Neighbor, Prediction
from m3h_local.data.exports import write_predictions
from m3h_local.data.task_files import load_task
from m3h_local.records import PostValue

POSTS, DISTINCT, LABELLED = 500_000, 5000, 400
LABELS = [*load_task("anxiety").labels, "none"]


def invented() -> Iterator[Prediction]:
    """A tenth have reasoning."""
    draws = random.Random(0)
    for number in range(DISTINCT):
        true = draws.choice(LABELS + ["none"] * 6)
        weights = {label: draws.random() ** 3 + 0.7 * (label == true) for label in LABELS}
        scores = {label: round(own / sum(weights.values()), 6) for label, own in weights.items()}
        post: dict[str, PostValue] = {f"field_{at}": f"value {draws.random()}" for at in range(15)}
        post |= {
            "subreddit": f"forum{draws.randrange(5)}",
            "author": f"user{draws.randrange(2000)}",
            "truth": true,
        }
        post |= {"created_utc": draws.randrange(1_600_000_000, 1_700_000_000), "score": draws.randrange(500)}
        text, section = "a caption of some words " * 4, "a sentence of reasoning " * 6 * (number % 10 == 0)
        near, labels = (
            [Neighbor(f"near-{at}", [true], 0.5) for at in range(5)],
            [max(scores, key=scores.__getitem__)],
        )
        row = Prediction(
            "@ID",
            "memes/@ID.jpg",
            "ok",
            None,
            labels,
            scores,
            False,
            "g@ID",
            text,
            "a",
            section,
            section,
            section,
            "b",
            near,
        )
        yield replace(row, post=post, image_hash="@ID" + "0" * 58)


def write_study(folder: Path, suffix: str) -> None:
    """A few thousand rows are repeated under other ids."""
    rows = list(invented())
    write_predictions(few := folder / f"few.{suffix}", rows, LABELS)
    lines = few.read_text(encoding="utf-8").splitlines(keepends=True)
    with (folder / f"posts.{suffix}").open("w", encoding="utf-8") as file:
        file.writelines(lines[:-DISTINCT])
        file.writelines(
            lines[at % DISTINCT - DISTINCT].replace("'@", "@").replace("@ID", f"p{at}") for at in range(POSTS)
        )
    sample = random.Random(1).sample(range(POSTS), LABELLED)
    truth = (f"p{at},{(rows[at % DISTINCT].post or {})['truth']}\n" for at in sample)
    (folder / "sample.csv").write_text("id,label\n" + "".join(truth))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--format", choices=("jsonl", "csv"), default="jsonl")
    suffix = parser.parse_args().format
    with tempfile.TemporaryDirectory() as folder:
        write_study(Path(folder), suffix)
        command = [sys.executable, "-m", "m3h_local", "report", f"posts.{suffix}", "--labelled", "sample.csv"]
        command += ["--by", "subreddit", "--over", "month", "--regress", "score ~ Nervousness + subreddit"]
        command += ["--table", "estimates.csv", "--figures", "figures", "--out", "page.html"]
        start = time.perf_counter()
        _, status, usage = os.wait4(subprocess.Popen(command, cwd=folder).pid, 0)
        seconds, processor = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
        print(
            f"Exit {status} after {seconds:.0f} s ({processor:.0f} s of a core), in "
            f"{usage.ru_maxrss / 1e6:.2f} GB."
        )


if __name__ == "__main__":
    main()
