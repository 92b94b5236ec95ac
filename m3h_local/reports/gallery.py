"""The data behind a page's gallery of predictions."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from m3h_local.notices import log
from m3h_local.records import Meme, Prediction, Sections
from m3h_local.reports.options import Report
from m3h_local.reports.sample import confidence
from m3h_local.reports.sensitive import is_sensitive, may_show_self_harm
from m3h_local.reports.thumbnails import thumbnails
from m3h_local.storage.files import digest
from m3h_local.tasks import NO_LABEL, Task

CORRECTIONS_VERSION = 1


@dataclass(frozen=True)
class Collection:
    """Predictions, each beside the meme that it was made for."""

    task: Task
    rows: Sequence[Prediction]
    memes: Sequence[Meme]
    # The run's labelled examples, where the run is known.
    examples: Sequence[Meme] = ()

    @property
    def is_by_definitions(self) -> bool:
        return any(row.basis == "definitions" for row in self.rows)

    @property
    def is_by_starter(self) -> bool:
        return bool(self.examples) and all(meme.is_invented for meme in self.examples)


def gallery(collection: Collection, report: Report, *, with_truth: bool) -> dict[str, object] | None:
    """With the memes' own labels to compare with, or else for a person to correct."""
    pictures = thumbnails(() if report.no_images else collection.memes, report.path)
    if report.no_images:
        return None
    pairs = list(zip(collection.rows, collection.memes, strict=True))
    if lost := sum(bool(row.image and not row.error and not meme.image_hash) for row, meme in pairs):
        log.warning(f"The pictures of {lost:,} rows were not found. Name their folder with --images.")
    cited = {(near.id, *near.labels): near for row in collection.rows for near in row.neighbors}
    known = {(meme.id, *meme.labels): meme for meme in collection.examples}
    numbers = {key: number for number, key in enumerate(cited)}
    picture_numbers = {name: number for number, name in enumerate(pictures)}
    return {
        "key": digest([[row.id, row.group, row.labels] for row in collection.rows]),
        "version": CORRECTIONS_VERSION,
        "labels": list(collection.task.labels),
        "multiLabel": collection.task.multi_label,
        "noLabel": collection.task.none_label or NO_LABEL,
        "withTruth": with_truth,
        "pictures": list(pictures.values()),
        "examples": [_example(known.get(key) or Meme(key[0], labels=key[1:])) for key in cited],
        "rows": [
            _row(row, meme, collection.task, numbers)
            | {"picture": picture_numbers.get(meme.image_hash)}
            | ({"truth": meme.labels} if with_truth else {})
            for row, meme in pairs
        ],
    }


def _example(meme: Meme) -> dict[str, object]:
    return {"id": meme.id, "labels": meme.labels, "text": meme.ocr_text, "veiled": is_sensitive(meme)}


def _row(
    row: Prediction, meme: Meme, task: Task, numbers: Mapping[tuple[str, ...], int]
) -> dict[str, object]:
    sections = [getattr(row, name) for name in Sections._fields]
    is_ok = row.status == "ok"
    return {
        "id": row.id,
        "image": meme.image and str(Path(meme.image).absolute()),
        "error": None if is_ok else row.error or "it failed",
        "labels": row.labels,
        "scores": [round(row.scores.get(label, 0), 4) for label in task.labels] if is_ok else [],
        "confidence": round(confidence(row, task), 4) if is_ok else None,
        "unfamiliar": row.unfamiliar,
        "text": row.ocr_text,
        "sections": sections,
        "sources": [row.ocr_source, row.reasoning_source],
        "evidence": row.evidence and asdict(row.evidence),
        "weight": row.reasoning_weight,
        "near": [[numbers[near.id, *near.labels], round(near.similarity, 2)] for near in row.neighbors],
        "veiled": may_show_self_harm((row.ocr_text, *sections), (*row.labels, *meme.labels), row.scores),
    }
