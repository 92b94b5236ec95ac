"""The data behind a page's gallery of predictions."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from itertools import starmap
from statistics import median

from m3h_local.analysis.sample import confidence, with_thresholds
from m3h_local.classifier.run.store import Run
from m3h_local.files import digest
from m3h_local.notices import count, log, some
from m3h_local.records import BY_DEFINITIONS, CORRECTIONS_VERSION, SOUGHT, Meme, Prediction, Sections
from m3h_local.reports.options import Report
from m3h_local.reports.paths import path_end, picture_path, public_id, without_folders
from m3h_local.reports.posts import is_blurred, post
from m3h_local.reports.retraining import Origin, retraining
from m3h_local.reports.thumbnails import thumbnails
from m3h_local.tasks import NO_LABEL, Task

BY_STARTER = "The labels rest on the starter examples, which are model-written and model-labelled."


@dataclass(frozen=True)
class Collection:
    """Predictions, each beside the meme that it was made for."""

    task: Task
    rows: Sequence[Prediction]
    memes: Sequence[Meme]
    # The run's labelled examples, where the run is known.
    examples: Sequence[Meme] = ()
    origin: Origin = field(default_factory=Origin)
    # Definitions that made these predictions just now, if no run was given.
    made_by: Run | None = None

    @property
    def is_by_definitions(self) -> bool:
        return any(row.basis == "definitions" for row in self.rows)

    @property
    def notice(self) -> str:
        """What every page, table and figure must say of these labels."""
        is_by_starter = bool(self.examples) and all(meme.is_invented for meme in self.examples)
        return " ".join([BY_DEFINITIONS] * self.is_by_definitions + [BY_STARTER] * is_by_starter)


def gallery(collection: Collection, report: Report, *, with_truth: bool) -> dict[str, object] | None:
    """With the memes' own labels to compare with, or else for a person to correct."""
    pictures = thumbnails(() if report.no_images else collection.memes, report.path)
    if report.no_images:
        return None
    pairs = list(zip(with_thresholds(collection.rows, collection.task), collection.memes, strict=True))
    if lost := [
        f"{row.id} ({why})" for row, meme in pairs if not row.error and (why := _lost(meme, pictures))
    ]:
        log.warning(
            f"The page has no picture for {count(len(lost), 'row')}: {some(lost)}. "
            "Name their folder with --images."
        )
    cited = {(near.id, *near.labels): near for row in collection.rows for near in row.neighbors}
    known = {(meme.id, *meme.labels): meme for meme in collection.examples}
    numbers = {key: number for number, key in enumerate(cited)}
    usual_answers = _usual_answers(collection.rows)
    picture_numbers = {name: number for number, name in enumerate(pictures)}
    particulars = starmap(_for_reading, pairs) if with_truth else _for_correcting(pairs)
    return {
        "key": digest([[row.id, row.group, row.labels] for row in collection.rows]),
        "task": digest(sorted(collection.task.defined_labels)),
        "isCalibrated": not collection.is_by_definitions,
        "retraining": None
        if with_truth
        else retraining(collection.origin, collection.task, collection.is_by_definitions, collection.rows),
        "version": CORRECTIONS_VERSION,
        "labels": list(collection.task.labels),
        "multiLabel": collection.task.multi_label,
        "noLabel": collection.task.catch_all or NO_LABEL,
        "withTruth": with_truth,
        "pictures": list(pictures.values()),
        "examples": [_example(known.get(key) or Meme(key[0], labels=key[1:])) for key in cited],
        "rows": [
            _row(row, collection.task, numbers, usual_answers)
            | {"picture": picture_numbers.get(meme.image_hash), "lost": bool(_lost(meme, pictures))}
            | own
            for (row, meme), own in zip(pairs, particulars, strict=True)
        ],
    }


def _lost(meme: Meme, pictures: Mapping[str, str]) -> str:
    """Why a meme's picture cannot be shown."""
    if meme.image_hash in pictures or not (meme.image or meme.image_hash or meme.image_error):
        return ""
    return meme.image_error.partition(SOUGHT)[0] or "its picture is gone, or has changed"


def _example(meme: Meme) -> dict[str, object]:
    return post(meme) | {"id": path_end(meme.id), "labels": meme.labels}


def _for_correcting(pairs: Sequence[tuple[Prediction, Meme]]) -> Iterator[dict[str, object]]:
    """A `key` tells a meme from its copies, whatever rows come and go around it."""
    is_numbered = all(row.id == str(number) for number, (row, _) in enumerate(pairs, start=1))
    copies: Counter[object] = Counter()
    for row, meme in pairs:
        name, image = public_id(row.id), meme.image and picture_path(meme.image)
        content = digest(meme.image_hash or row.ocr_text or row.id)
        identity = content, image, None if is_numbered else name
        copies.update([content, identity])
        yield {
            "id": name,
            "image": image,
            "hash": meme.image_hash or None,
            "key": digest([identity, copies[identity]])[:16],
            "content": content[:16],
            # Earlier releases kept a review under this.
            "formerKey": digest([content, copies[content]])[:16],
        }


def _for_reading(row: Prediction, meme: Meme) -> dict[str, object]:
    blurred = is_blurred(row) or post(meme, is_blurred=False)["blurred"]
    return {"id": path_end(row.id), "truth": meme.labels, "blurred": blurred}


def _usual_answers(rows: Sequence[Prediction]) -> dict[str, float]:
    given = defaultdict[str, list[float]](list)
    for label, own in (pair for row in rows for pair in (row.answers or {}).items()):
        given[label] += [] if own is None else [own]
    return {label: median(own) for label, own in given.items() if own}


def _answers(row: Prediction, usual: Mapping[str, float]) -> list[tuple[str, float, float]]:
    """A model says Yes to some questions more readily, so the most unusual answer comes first."""
    given = [(label, own, usual[label]) for label, own in (row.answers or {}).items() if own is not None]
    return sorted(given, key=lambda own: own[2] * (1 - own[1]) / (own[1] * (1 - own[2]) + 1e-9))


def _row(
    row: Prediction, task: Task, numbers: Mapping[tuple[str, ...], int], usual_answers: Mapping[str, float]
) -> dict[str, object]:
    sections = [getattr(row, name) for name in Sections._fields]
    is_ok = row.status == "ok"
    return {
        "error": None if is_ok else without_folders(row.error or "it failed"),
        "labels": row.labels,
        "trained": row.training_labels,
        "scores": [round(row.scores.get(label, 0), 4) for label in task.labels] if is_ok else [],
        "thresholds": row.thresholds and [round(row.thresholds.get(label, 0.5), 4) for label in task.labels],
        "confidence": round(confidence(row, task), 4) if is_ok else None,
        "unfamiliar": row.unfamiliar,
        "language": row.language,
        "unread": row.unread_text,
        "text": row.ocr_text,
        "postText": row.post_text,
        "sections": sections,
        "sources": [row.ocr_source, row.reasoning_source],
        "evidence": row.evidence and asdict(row.evidence),
        "answers": _answers(row, usual_answers),
        "weight": row.reasoning_weight,
        "near": [[numbers[near.id, *near.labels], round(near.similarity, 2)] for near in row.neighbors],
        "blurred": is_blurred(row),
    }
