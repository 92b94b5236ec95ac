"""Reports on predictions, fresh or saved."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from m3h_local.analysis.findings import Prevalence
from m3h_local.analysis.sample import Sample, looks_picked, true_labels
from m3h_local.api.basis import run_and_task
from m3h_local.api.findings import Study, wanted_columns
from m3h_local.classifier.run.store import Run
from m3h_local.data.groups import by_id
from m3h_local.data.loaded import Data, Loaded, Source
from m3h_local.data.predictions import parse_predictions, read_predictions_table, task_of
from m3h_local.data.relocation import relocated
from m3h_local.data.sources import load
from m3h_local.errors import M3HError
from m3h_local.label_space import LabelSpace
from m3h_local.notices import log, some
from m3h_local.records import Meme, Post, Prediction
from m3h_local.reports.estimates import write_estimates
from m3h_local.reports.gallery import Collection
from m3h_local.reports.methods import methods
from m3h_local.reports.options import Report, checked
from m3h_local.reports.retraining import Origin
from m3h_local.runtime.memory import without_garbage_collection
from m3h_local.settings import Settings, load_settings
from m3h_local.tasks import Task, has_starter, starter_table

# A page with more memes would not open.
MOST_IN_GALLERY = 100_000


@without_garbage_collection()
def report(
    predictions: str | Path | Sequence[Prediction],
    out: str | Path | Report | None = None,
    *,
    run: str | Path | Run | None = None,
    task: str | Path | Task | None = None,
    data: Data | Source | None = None,
    images: str | Path | None = None,
    settings: Settings | None = None,
) -> Prevalence:
    """Write the page for what `predict` wrote or returned, and return its findings. No model is loaded.

    The `run` adds the captions of the nearest examples. `data` has more columns of the same posts.
    `images` is the folder of the pictures, if they have moved.
    """
    options, settings = checked(out or Report(), "--out", has_shares=True), settings or load_settings("cpu")
    named = run, task
    run, known = (None, None) if run is None and task is None else run_and_task(run, task)
    if isinstance(predictions, str | Path):
        base = (path := Path(predictions).expanduser()).parent
        table = read_predictions_table(path, wanted_columns(options))
        if _has_gallery(options, len(table.rows)):
            table = read_predictions_table(path)
        rows, task = parse_predictions(table, known)
    else:
        rows, base = list(predictions), Path()
        scores = [row.scores for row in rows]
        task = LabelSpace.of(known, scores).scored if known else task_of(scores, "the predictions")
    if data is not None:
        rows = _with_posts(
            rows, load(data, task, settings, with_labels=False, ids_suffice=True, with_hashes=False)
        )
    # Earlier releases wrote neither.
    is_unmarked, memes = not any(row.image_hash or row.training_labels for row in rows), list[Meme]()
    is_sought = is_unmarked and options.labelled is not None and any(row.image for row in rows)
    if _has_gallery(options, len(rows)) or is_sought or (run and is_unmarked):
        memes = [
            Meme(own.id, image=own.image, image_hash=own.image_hash or "", ocr_text=own.ocr_text)
            for own in rows
        ]
        memes = relocated(memes, images, base)
    if run and is_unmarked:
        rows = [
            replace(row, training_labels=run.training_labels(own))
            for row, own in zip(rows, memes, strict=True)
        ]
    examples = run.examples if run else _starter_examples(rows, task, settings)
    sample = sample_of(options, memes or rows, task, settings)
    return write_report(options, Collection(task, rows, memes, examples, Origin.of(run, *named)), sample)


def sample_of(options: Report, posts: Sequence[Post], task: Task, settings: Settings) -> Sample:
    if options.labelled is None:
        return Sample({})
    return true_labels(load(options.labelled, task, settings, ids_suffice=True), posts, task)


def write_report(options: Report, collection: Collection, sample: Sample) -> Prevalence:
    rows, task = collection.rows, collection.task
    result = Study(options, rows, task).findings(rows, sample)
    result = replace(result, methods=methods(collection, result, is_blind=sample.is_blind))
    if picked := looks_picked(rows, sample.labels, task):
        log.warning(
            "The labelled posts differ in confidence from the rest, so they seem not to be a random sample. "
            "If they are not, the corrected shares are wrong."
        )
    if options.table is not None:
        write_estimates(Path(options.table).expanduser(), result, collection.notice)
    if options.out is not None or options.figures is not None:
        from m3h_local.reports.prediction_page import write_prediction_page

        if options.out is not None and not (options.no_images or _has_gallery(options, len(rows))):
            log.warning(
                f"With over {MOST_IN_GALLERY:,} posts, the page has no gallery. For one, report on a part."
            )
        shown = replace(options, no_images=not _has_gallery(options, len(rows)))
        write_prediction_page(shown, collection, result, picked)
    return result


def _has_gallery(options: Report, rows: int) -> bool:
    return options.out is not None and not options.no_images and rows <= MOST_IN_GALLERY


def _with_posts(rows: Sequence[Prediction], source: Loaded) -> list[Prediction]:
    memes = source.memes
    if [row.id for row in rows] != [meme.id for meme in memes]:
        known = by_id(memes, source.name)
        if missing := [row.id for row in rows if row.id not in known]:
            raise M3HError(f"{source.name} lacks the ids {some(missing)}. Give --data what was classified.")
        memes = [known[row.id] for row in rows]
    return [
        replace(row, post={**(row.post or {}), **meme.post}) for row, meme in zip(rows, memes, strict=True)
    ]


def _starter_examples(rows: Sequence[Prediction], task: Task, settings: Settings) -> list[Meme]:
    cited = {near.id for row in rows for near in row.neighbors}
    starter = load(starter_table(task), task, settings).memes if cited and has_starter(task) else []
    return starter if cited <= {meme.id for meme in starter} else []
