"""How many memes a report would blur, under a task that has no label for self-harm.

python -m benchmarks.blurring val.json
"""

import sys
from dataclasses import replace

import m3h_local as m3h
from m3h_local.data.sources import load
from m3h_local.data.task_files import load_task
from m3h_local.reports.posts import is_blurred

if __name__ == "__main__":
    settings = m3h.load_settings("cpu")
    memes = load(sys.argv[1], load_task("depression"), settings).memes
    rows = m3h.predict(sys.argv[1], task="anxiety", settings=settings)
    for title, wanted in (("Labelled Self-Harm", True), ("Others", False)):
        own = [row for row, meme in zip(rows, memes, strict=True) if ("Self-Harm" in meme.labels) == wanted]
        by_words = sum(is_blurred(replace(row, sensitive=None)) for row in own)
        print(
            f"{title}: of {len(own)}, {sum(map(is_blurred, own))} are blurred, and {by_words} by words alone."
        )
