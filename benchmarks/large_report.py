"""How long Chromium takes to open, search and sort a report of 50,000 invented predictions.

python -m benchmarks.large_report
"""

import random
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright

from m3h_local import Neighbor, Prediction, Report, load_settings, report
from m3h_local.data.sources import load
from m3h_local.data.task_files import load_task

ROWS, PICTURES = 50_000, 1000


def invented(folder: Path) -> list[Prediction]:
    """Captions of 30 words and reasoning of 100, drawn from the starter's vocabulary."""
    draws, task = random.Random(0), load_task("anxiety")
    starter = load("starter", task, load_settings("cpu")).memes
    vocabulary = [word for meme in starter for word in meme.sections.text.split()]
    for number in range(PICTURES):
        Image.new("RGB", (512, 512), draws.randrange(2**24)).save(folder / f"{number}.jpg")

    def row(number: int) -> Prediction:
        weights = [draws.random() ** 4 for _ in task.labels]
        scores = {label: weight / sum(weights) for label, weight in zip(task.labels, weights, strict=True)}
        text, cause, meaning, state = (" ".join(draws.choices(vocabulary, k=k)) for k in (30, 40, 30, 30))
        near = [Neighbor(meme.id, list(meme.labels), draws.random()) for meme in draws.sample(starter, 5)]
        name, image = f"{number % 10}/{number}.jpg", str(folder / f"{number % PICTURES}.jpg")
        labels = [max(scores, key=scores.__getitem__)]
        return Prediction(
            name, image, "ok", None, labels, scores, False, name, text, "a", cause, meaning, state, "b", near
        )

    return list(map(row, range(ROWS)))


def timed(title: str, action: Callable[[], object]) -> None:
    start = time.perf_counter()
    action()
    print(f"{title}: {time.perf_counter() - start:.1f} s")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        rows, out = invented(Path(folder)), Path(folder, "report.html")
        timed("Writing", lambda: report(rows, Report(out, by="subfolder")))
        print(f"The page is {out.stat().st_size / 1e6:.0f} MB.")
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        timed("Opening", lambda: (page.goto(out.as_uri()), page.wait_for_selector("#cards img")))
        timed("Sorting", lambda: page.select_option("[name=order]", "unsure"))
        timed("Searching", lambda: page.fill("[name=search]", "body office"))
        print(page.inner_text("#position"))


if __name__ == "__main__":
    main()
