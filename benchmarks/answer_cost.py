"""The time that the reasoner's answers add to a job, and how that grows with the codebook.

    python -m benchmarks.answer_cost memes/ --labels 5 20 200

Each job is a whole command on an empty cache. The baseline is the same command with `answers.ask=never`.
The first labels are everyday topics. The later ones pair two subjects, only to make the codebook long.
"""

import argparse
import json
import tempfile
from itertools import chain, combinations, islice
from pathlib import Path

from benchmarks.commands import cost_of_m3h
from m3h_local.classifier.definitions.wording import SUBJECTS
from m3h_local.files import read_rows

TOPICS = ("animals or pets", "food or drink", "school or exams", "computers or phones", "parents or children")


def codebook(size: int) -> str:
    subjects = islice(chain(TOPICS, SUBJECTS, map(" and ".join, combinations(SUBJECTS, 2))), size)
    lines = (f"{json.dumps(own)} = {json.dumps(f'The meme is about {own}.')}" for own in subjects)
    return "\n".join(['name = "topics"', "[labels]", *lines])


def job(memes: str, size: int, flags: list[str]) -> tuple[float, list[int]]:
    """Its seconds, and the number of answers for each meme."""
    with tempfile.TemporaryDirectory() as folder:
        (task := Path(folder, "task.toml")).write_text(codebook(size), encoding="utf-8")
        command = ["predict", memes, f"--task={task}", f"--cache={folder}/cache", f"--out={folder}/p.jsonl"]
        seconds, rows = cost_of_m3h(*command, *flags).seconds, read_rows(Path(folder, "p.jsonl"))
        return seconds, [sum(own is not None for own in (row["answers"] or {}).values()) for row in rows]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("memes")
    parser.add_argument("--labels", type=int, nargs="+", default=[5, 20, 200])
    given, flags = parser.parse_known_args()
    print("| Labels | Seconds without answers | With | Times as long | Memes asked | Answers a meme |")
    print("|---" * 6 + "|")
    for size in given.labels:
        plain, _ = job(given.memes, size, [*flags, "--set=answers.ask=never"])
        asking, answers = job(given.memes, size, flags)
        asked = f"{sum(map(bool, answers))} of {len(answers)} | {max(answers)}"
        print(f"| {size} | {plain:.0f} | {asking:.0f} | {asking / plain:.2f} | {asked} |", flush=True)


if __name__ == "__main__":
    main()
