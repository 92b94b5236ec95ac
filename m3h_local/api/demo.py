"""The whole method on memes of our own."""

from pathlib import Path

from m3h_local.api.predict import predict
from m3h_local.api.train import train
from m3h_local.data.exports import Predictions
from m3h_local.data.loaded import Source
from m3h_local.data.samples import draw_samples
from m3h_local.data.task_files import load_task
from m3h_local.errors import M3HError
from m3h_local.notices import log
from m3h_local.records import STARTER
from m3h_local.settings import Settings, load_settings
from m3h_local.tasks import starter_table

MARKER = ".m3h-demo"
# The first rows, which come with reasoning.
STARTER_ROWS = 144
# Just enough training to show every stage within a few minutes on a laptop.
SHORT_RECIPE = {
    "encoder.model": "",
    "training.epochs": 1,
    "training.batch_size": 8,
    "classifier.meme_tokens": 48,
    "classifier.example_tokens": 16,
    "classifier.max_tokens": 64,
    "retrieval.examples": 1,
    "retrieval.neighbors": 3,
}


def demo(out: str | Path = "demo", *, settings: Settings | None = None) -> Predictions:
    """Train a small run on the starter examples, draw a few memes into `out`, and label them."""
    out, settings = Path(out).expanduser(), settings or load_settings()
    if out.exists() and not (out / MARKER).exists() and (out.is_file() or any(out.iterdir())):
        raise M3HError(f"{out} holds other files. Give --out a new or empty folder.")
    memes = draw_samples(out / "memes")
    (out / MARKER).touch()
    settings = settings.updated({k: v for k, v in SHORT_RECIPE.items() if k not in settings.chosen})
    task = load_task("anxiety")
    log.info("First, a short training on the starter examples, which are model-written and model-labelled.")
    starter, as_given = Source(starter_table(task), limit=STARTER_ROWS), settings.updated({"redo": []})
    train(starter, task=task, out=out / "run", settings=as_given, force=True, background=STARTER)
    log.info(f"Now the {len(memes)} memes: text, reasoning, neighbours, label.")
    return predict(
        memes, run=out / "run", out=out / "predictions.jsonl", report=out / "report.html", settings=settings
    )
