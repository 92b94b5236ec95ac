"""Says what was read from some data, without running any model."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from m3h_local.data.groups import assign_groups
from m3h_local.data.images import open_image
from m3h_local.data.labels import LeftOut, label_counts, resolve_labels
from m3h_local.data.sources import Data, Source, load
from m3h_local.errors import RowError
from m3h_local.records import Meme
from m3h_local.settings import Settings, load_settings
from m3h_local.stages.pipeline import NOTHING_TO_READ, Pipeline
from m3h_local.tasks import Task, load_task


@dataclass(frozen=True)
class Inspection:
    """Every count but `left_out` is of the `n` rows that remain."""

    n: int
    labels: dict[str, int]
    left_out: dict[str, int]
    with_text: int
    with_reasoning: int
    with_image: int
    groups: int
    # The ids in each group of more than one row, largest first.
    reposts: list[list[str]]
    reposts_with_conflicting_labels: int


def inspect(data: Data | Source, *, task: str | Path | Task, settings: Settings | None = None) -> Inspection:
    """Count rows, labels and reposts, and what training would leave out."""
    task, settings = load_task(task), settings or load_settings()
    loaded = load(data, task, settings)
    left_out = LeftOut()
    memes = (
        resolve_labels(loaded.memes, task, loaded.name, left_out)
        if loaded.is_labelled(task)
        else loaded.memes
    )
    usable = []
    for meme in Pipeline(settings).as_supplied(memes):
        if reason := _fault(meme, reasons=settings.reasoner.engine != "none"):
            left_out.add(reason, meme)
        else:
            usable.append(meme)
    left_out.announce()

    groups: dict[str, list[Meme]] = defaultdict(list)
    for meme in assign_groups(usable):
        groups[meme.group].append(meme)
    reposts = sorted((group for group in groups.values() if len(group) > 1), key=len, reverse=True)
    labelled = loaded.is_labelled(task)
    return Inspection(
        n=len(usable),
        labels=label_counts(usable, task),
        left_out=left_out.counts,
        with_text=sum(bool(meme.ocr_text) for meme in usable),
        with_reasoning=sum(any(meme.sections) for meme in usable),
        with_image=sum(bool(meme.image and not meme.image_error) for meme in usable),
        groups=len(groups),
        reposts=[[meme.id for meme in group] for group in reposts],
        reposts_with_conflicting_labels=sum(
            labelled and len({m.labels for m in group}) > 1 for group in reposts
        ),
    )


def _fault(meme: Meme, *, reasons: bool) -> str:
    if meme.error:
        return meme.error
    if meme.image and (not meme.ocr_source or (reasons and not any(meme.sections))):
        try:
            open_image(meme.image)
        except RowError as error:
            return str(error)
        return ""
    return "" if meme.ocr_text or any(meme.sections) else NOTHING_TO_READ
