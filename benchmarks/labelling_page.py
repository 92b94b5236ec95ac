"""How soon `m3h label` opens on a large folder, and how soon each next meme appears while it works.

    python -m benchmarks.labelling_page memes/ --copies 50000 -- --task anxiety

The folder's pictures are linked under new names until there are that many. The baseline is the same page with
the server's background work stopped by a model that cannot be had.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from functools import cache
from itertools import cycle
from pathlib import Path

import numpy as np
from playwright.sync_api import Page, sync_playwright

from m3h_local.app.entries import Coding
from m3h_local.data.images.decode import content_hash
from m3h_local.data.images.find import list_files
from m3h_local.data.task_files import load_task
from m3h_local.label_space import LabelSpace
from m3h_local.records import Meme

PRESS = """key => new Promise(resolve => {
  const meme = document.getElementById("meme"), before = meme.dataset.row, began = performance.now();
  document.body.dispatchEvent(new KeyboardEvent("keydown", {key, bubbles: true}));
  const isShown = () => meme.dataset.row !== before && (meme.querySelector("img")?.complete ?? true);
  const look = () => isShown() ? resolve((performance.now() - began) / 1000) : setTimeout(look, 2);
  look();
})"""


def measure(page: Page, command: list[str], decisions: int) -> str:
    began = time.monotonic()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            assert server.stdout
            page.goto(server.stdout.readline().split()[-1])
            page.wait_for_selector("#name")
            opened, waits = time.monotonic() - began, []
            for _, key in zip(range(decisions), cycle("n1n2"), strict=False):
                time.sleep(1)
                waits.append(page.evaluate(PRESS, key))
            median, slow, slowest = np.quantile(waits, (0.5, 0.95, 1))
            return (
                f"{opened:.1f} | {median:.3f} | {slow:.3f} | {slowest:.3f} | {page.inner_text('#progress')}"
            )
        finally:
            server.kill()


def write_decisions(path: Path, memes: Path, number: int, task: str) -> None:
    """As they were saved before the folder, and so every id, was renamed."""
    coding, described = (
        Coding(LabelSpace.with_none(load_task(task)).outputs),
        cache(lambda own: own.read_bytes()),
    )
    hashed, labels = cache(lambda own: content_hash(described(own))), cycle(coding.task.labels)
    with path.open("w", encoding="utf-8") as file:
        for picture, label in zip(sorted(memes.iterdir())[:number], labels, strict=False):
            name, real = f"old/{picture.name}", picture.resolve()
            place = {
                "id": name,
                "image": name,
                "image_hash": hashed(real),
                "image_bytes": len(described(real)),
            }
            file.write(
                json.dumps(coding.decided(place, Meme(name, ocr_text="a caption " * 12), (label,), "changed"))
                + "\n"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--copies", type=int, default=50_000)
    parser.add_argument("--decisions", type=int, default=100)
    parser.add_argument(
        "--decided", type=int, default=10_000, help="The decisions that the file begins with."
    )
    parser.add_argument("flags", nargs="+", help="For `m3h label`.")
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        (memes := Path(folder, "memes")).mkdir()
        for number, path in zip(range(flags.copies), cycle(list_files(flags.folder)[0]), strict=False):
            (memes / f"{number}{path.suffix}").symlink_to(path.resolve())
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        print("| Seconds | To open | Next meme: median | 95% | Slowest | At the end |\n" + "|---" * 6 + "|")
        for name, more in (
            ("Working", []),
            ("Idle", ["--set", f"embedder.model={memes}", "--set", "ocr.engine=paddle", "--models", folder]),
        ):
            task = flags.flags[flags.flags.index("--task") + 1]
            write_decisions(Path(folder, f"{name}.jsonl"), memes, flags.decided, task)
            command = [
                sys.executable,
                "-m",
                "m3h_local",
                "label",
                str(memes),
                "--port",
                "0",
                "--out",
                f"{folder}/{name}.jsonl",
                *flags.flags,
                *more,
            ]
            print(f"| {name} | {measure(page, command, flags.decisions)} |")


if __name__ == "__main__":
    main()
