"""Times this checkout beside one of an earlier release, which runs in the same environment.

git worktree add released 247ee76
python -m benchmarks.against_release released --images memes/ --train anxiety_train_gpt_new.csv

Both start from empty caches. The earlier release's run serves both for predicting.
"""

import argparse
import csv
import random
import sqlite3
import tempfile
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path

from benchmarks.commands import HERE, Finished, m3h, python

REPEATS = 3


def report(work: str, timings: Mapping[str, Finished]) -> None:
    then, now = timings["then"], timings["now"]
    print(f"| {work} | {then} | {now} | {then.seconds / now.seconds:.2f} |", flush=True)


def write_sample(table: Path, size: int, out: Path) -> Path:
    with table.open(encoding="utf-8-sig", newline="") as file:
        header, *rows = csv.reader(file)
    with out.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *random.Random(0).sample(rows, min(size, len(rows)))])
    return out


def reasoning_seconds(cache: Path) -> float:
    with closing(sqlite3.connect(cache / "reasoning" / "rows.sqlite")) as rows:
        return float(rows.execute("SELECT avg(value) FROM results WHERE field = 'seconds'").fetchone()[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--images", type=Path, required=True)
    parser.add_argument("--train", type=Path, required=True, help="AxiOM's training file.")
    parser.add_argument("--sample", type=int, default=10**9, help="Train on so many of its rows.")
    parser.add_argument("--config", type=Path)
    flags = parser.parse_args()
    trees, config = (
        {"then": flags.checkout.resolve(), "now": HERE},
        ["--config", flags.config] * bool(flags.config),
    )
    print("| Work | Then | Now | Times as fast |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)

        def both(*command: object, out: str) -> dict[str, Finished]:
            return {
                own: m3h(
                    *command,
                    *config,
                    "--cache",
                    folder / own,
                    "--out",
                    folder / f"{own}-{out}",
                    checkout=tree,
                )
                for own, tree in trees.items()
            }

        def outputs() -> list[bytes]:
            return [(folder / f"{own}-labels.jsonl").read_bytes() for own in trees]

        table = write_sample(flags.train, flags.sample, folder / "train.csv")
        report("Training", both("train", "--task=anxiety", "--head=linear", "--train", table, out="run"))
        predict = ("predict", flags.images, "--run", folder / "then-run")
        report("Predicting", cold := both(*predict, out="labels.jsonl"))
        first = outputs()
        then, now = (reasoning_seconds(folder / own) for own in cold)
        print(f"| Its reasoning, for one meme | {then:.2f} s | {now:.2f} s | {then / now:.2f} |")
        repeats = [both(*predict, out="labels.jsonl") for _ in range(REPEATS)]
        fastest = {own: min((each[own] for each in repeats), key=lambda done: done.seconds) for own in trees}
        report(f"Predicting again (identical output: {outputs() == first})", fastest)
    fits = {
        own: python(HERE / "benchmarks/linear_fit.py", flags.train, checkout=tree)
        for own, tree in trees.items()
    }
    report(
        "The linear fit",
        {own: Finished(float(done.printed), done.peak_bytes, "") for own, done in fits.items()},
    )


if __name__ == "__main__":
    main()
