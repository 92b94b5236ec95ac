"""Reads the off-topic memes from which a run learns `none`."""

from pathlib import Path

from m3h_local.classifier.training_set import TrainingSet
from m3h_local.data.labels import LeftOut
from m3h_local.data.loaded import Data, Loaded, Source
from m3h_local.data.sources import load
from m3h_local.errors import M3HError
from m3h_local.notices import log
from m3h_local.records import STARTER
from m3h_local.settings import Settings
from m3h_local.stages.features.blocks import Features
from m3h_local.tasks import Task, background_table

FEWEST_ROWS = 5


def load_background(data: Data | Source, task: Task, settings: Settings) -> Loaded:
    if not task.with_none().catch_all:
        raise M3HError(f"The task '{task.name}' ignores none. Take it out of `ignore`, or drop --background.")
    if isinstance(data, str | Path) and str(data) == STARTER and not Path(data).exists():
        log.info("The background is invented: its captions are model-written.")
        data = background_table()
    return load(data, task, settings, with_labels=False)


def usable_background(features: Features, labelled: TrainingSet, left_out: LeftOut) -> Features:
    """A scrape that serves as background may hold the labelled memes too."""
    groups, kept = set(labelled.group), []
    for row, meme in enumerate(features.memes):
        if meme.error or meme.group in groups:
            left_out.add(f"in the background, where {meme.error or 'it reposts a labelled meme'}", meme)
        else:
            kept.append(row)
    if len(kept) < FEWEST_ROWS:
        left_out.announce()
        raise M3HError(f"--background has {len(kept)} usable memes; it needs {FEWEST_ROWS}. Add some.")
    usable, own = features.take(kept), labelled.features
    if not any(usable.have(part).any() and own.have(part).any() for part in ("text", "picture")):
        raise M3HError("The background and the labelled memes share neither text nor pictures. Give another.")
    return usable
