"""Says what was read from some data, without running any model."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from m3h_local.data.images.decode import picture_fault
from m3h_local.data.labels import LeftOut, label_counts, resolve_labels
from m3h_local.data.languages import language_counts
from m3h_local.data.loaded import Data, Source
from m3h_local.data.sources import load
from m3h_local.data.task_files import load_task
from m3h_local.label_space import LabelSpace
from m3h_local.notices import log
from m3h_local.records import LeftOutRow, Meme, checked_for_words
from m3h_local.reports.options import Report, checked
from m3h_local.settings import Settings, load_settings
from m3h_local.stages.pipeline import Pipeline
from m3h_local.stages.reposts import grouped
from m3h_local.tasks import Task

PLACEHOLDER_COPIES = 5


@dataclass(frozen=True)
class Inspection:
    """Every count but those left out is of the `n` rows that remain."""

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
    # The ids that share one file so often that it may be a placeholder for removed posts, largest first.
    repeated_pictures: list[list[str]]
    left_out_rows: list[LeftOutRow]
    # Of the rows with text, by ISO 639-1 code.
    languages: dict[str, int]


def inspect(
    data: Data | Source,
    *,
    task: str | Path | Task,
    settings: Settings | None = None,
    report: str | Path | Report | None = None,
) -> Inspection:
    """Count rows, labels and reposts, and what training would leave out. `report` is a page to write."""
    task, settings = load_task(task), settings or load_settings()
    page = None if report is None else checked(report)
    loaded = load(data, task, settings)
    left_out = LeftOut()
    if loaded.unlabelled and (not loaded.labels_from_folders or any(meme.labels for meme in loaded.memes)):
        log.warning(str(loaded.unlabelled))
    memes = (
        resolve_labels(loaded.memes, task, loaded.name, left_out)
        if loaded.is_labelled(task)
        else [replace(meme, labels=()) for meme in loaded.memes]
    )
    usable = left_out.keep_usable(_with_faults(memes, Pipeline(settings)))
    left_out.announce()
    task = LabelSpace.of(task, (meme.labels for meme in usable)).outputs

    groups = _largest_first(grouped(usable, settings.cache), lambda meme: meme.group)
    reposts = [group for group in groups if len(group) > 1]
    pictures = _largest_first([meme for meme in usable if meme.image_hash], lambda meme: meme.image_hash)
    result = Inspection(
        n=len(usable),
        labels=label_counts(usable, task),
        left_out=left_out.counts,
        with_text=sum(bool(meme.ocr_text) for meme in usable),
        with_reasoning=sum(any(meme.sections) for meme in usable),
        with_image=sum(bool(meme.image and not meme.image_error) for meme in usable),
        groups=len(groups),
        reposts=[[meme.id for meme in group] for group in reposts],
        reposts_with_conflicting_labels=sum(len({m.labels for m in group}) > 1 for group in reposts),
        repeated_pictures=[
            [m.id for m in copies] for copies in pictures if len(copies) >= PLACEHOLDER_COPIES
        ],
        left_out_rows=left_out.rows,
        languages=language_counts(usable),
    )
    if page:
        from m3h_local.reports.dataset_page import write_dataset_page

        write_dataset_page(page, task, groups, result)
    return result


def _with_faults(memes: Sequence[Meme], pipeline: Pipeline) -> Iterator[Meme]:
    faults: dict[str, str] = {}
    for meme in pipeline.as_supplied(memes):
        if pipeline.needs_model(meme):
            if meme.image_hash not in faults:
                faults[meme.image_hash] = picture_fault(meme)
            yield replace(meme, error=faults[meme.image_hash])
        else:
            yield meme if meme.image_hash else checked_for_words(meme)


def _largest_first(memes: Sequence[Meme], key: Callable[[Meme], str]) -> list[list[Meme]]:
    alike = defaultdict(list)
    for meme in memes:
        alike[key(meme)].append(meme)
    return sorted(alike.values(), key=len, reverse=True)
