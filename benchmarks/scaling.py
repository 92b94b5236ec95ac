"""Shows that `predict` scales: ten times the memes should take ten times as long, and little more memory.

    python -m benchmarks.scaling                    # invented captions and pictures, with tiny models
    python -m benchmarks.scaling --images scrape/   # a tenth of a folder and all of it, with no reasoner

Each size starts from an empty cache. Other flags, such as --config, go to `m3h predict`.
"""

import argparse
import json
import random
import sys
import tempfile
from pathlib import Path

from PIL import Image

from benchmarks.commands import CHECKOUT, Cost, bytes_in, cost_of_m3h
from benchmarks.speed.measuring import apart
from m3h_local.files import RESOURCES

STARTER = RESOURCES / "starter" / "anxiety.jsonl"
TINY_MODELS = CHECKOUT / "tests" / "stored" / "v1"
MOST_TIME, MOST_MEMORY = 11, 1.3
Row = dict[str, object]


def invented_rows(folder: Path, count: int) -> list[Row]:
    """Every caption and picture is distinct."""
    lines, draw = STARTER.read_bytes().splitlines(), random.Random(0)
    words = [word for line in lines for word in json.loads(line)["ocr_text"].split()]
    rows: list[Row] = []
    for number in range(count):
        patches = Image.frombytes("RGB", (6, 6), draw.randbytes(3 * 6 * 6))
        patches.resize((96, 96)).save(picture := folder / f"{number}.jpg")
        rows.append({"image": str(picture), "text": " ".join(draw.choices(words, k=30))})
    return rows


def tiny_run(folder: Path) -> Path:
    """It reads pictures too."""
    from m3h_local import load_settings, train
    from tests.support.tiny_models import save_siglip

    models = {"embedder.model": str(TINY_MODELS / "embedder"), "encoder.model": "", "multilingual.model": ""}
    models["picture.model"] = save_siglip(folder / "siglip")
    settings = load_settings(
        "cpu", overrides={"cache": folder / "cache", "reasoner.engine": "none", **models}
    )
    labels = ("Nervousness", "Restlessness")
    rows = [row | {"labels": labels[at % 2]} for at, row in enumerate(invented_rows(folder, 500))]
    train(rows, task="anxiety", out=folder / "run", settings=settings)
    return folder / "run"


def measure(folder: Path, rows: list[Row], flags: list[str]) -> Cost:
    table, out, cache = (folder / f"{len(rows)}-{name}" for name in ("in.jsonl", "out.jsonl", "cache"))
    table.write_text("".join(json.dumps(row) + "\n" for row in rows))
    cost = cost_of_m3h("predict", table, "--reasoner=none", "--out", out, "--cache", cache, *flags)
    if len(out.read_bytes().splitlines()) != len(rows):
        sys.exit(f"predict lost some of {len(rows):,} rows.")
    print(
        f"{len(rows):>7,} memes: {cost.seconds:6.1f} s, {cost.gigabytes:.2f} GB at the peak, "
        f"{bytes_in(cache) / len(rows):,.0f} bytes of cache each",
        flush=True,
    )
    return cost


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=50_000, help="The larger size, at most.")
    parser.add_argument("--images", type=Path, help="A folder that holds only memes.")
    given, flags = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if given.images:
            files = sorted(given.images.resolve().iterdir())[: given.rows]
            rows: list[Row] = [{"image": str(file)} for file in files]
            flags.append("--task=anxiety")
        else:
            flags.append(f"--run={apart(tiny_run, folder)}")
            rows = invented_rows(folder, given.rows)
        small, large = measure(folder, rows[::10], flags), measure(folder, rows, flags)
    slower, larger = large.seconds / small.seconds, large.gigabytes / small.gigabytes
    print(f"{slower:.1f} times the time (at most {MOST_TIME}), {larger:.2f} times the memory ({MOST_MEMORY})")
    sys.exit(slower > MOST_TIME or larger > MOST_MEMORY)


if __name__ == "__main__":
    main()
