"""Reports on predictions, fresh or saved."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from m3h_local.api.basis import run_and_task
from m3h_local.data.groups import by_id
from m3h_local.data.images.find import ImageFolder
from m3h_local.data.loaded import Data, Loaded, Source
from m3h_local.data.predictions import parse_predictions, read_predictions_table, task_of
from m3h_local.data.sources import load, with_image_hashes
from m3h_local.data.strata import SUBFOLDER, column_by_place, subfolders, with_rare_joined
from m3h_local.errors import M3HError
from m3h_local.notices import log, some
from m3h_local.records import STARTER, Meme, Prediction
from m3h_local.reports.gallery import Collection
from m3h_local.reports.options import Report, checked
from m3h_local.reports.prevalence import Prevalence, prevalence
from m3h_local.reports.retraining import Origin
from m3h_local.reports.sample import looks_picked, true_labels
from m3h_local.run.store import Run
from m3h_local.settings import Settings, load_settings
from m3h_local.tasks import Task, fold, starter_table


def report(
    predictions: str | Path | Sequence[Prediction],
    out: str | Path | Report,
    *,
    run: str | Path | Run | None = None,
    task: str | Path | Task | None = None,
    data: Data | Source | None = None,
    images: str | Path | None = None,
    settings: Settings | None = None,
) -> Prevalence:
    """Write the page for what `predict` wrote or returned, and return each label's share. No model is loaded.

    The `run` adds the captions of the nearest examples. `data` is what was classified, for its columns.
    `images` is the folder of the pictures, if they have moved.
    """
    options, settings = checked(out, "--out", has_shares=True), settings or load_settings("cpu")
    origin = Origin.of(run, task)
    run, known = (None, None) if run is None and task is None else run_and_task(run, task)
    column = None
    if isinstance(predictions, str | Path):
        table = read_predictions_table(path := Path(predictions).expanduser())
        rows, task = parse_predictions(table, known)
        base, places = path.parent, [at for at, _ in table.rows]
        if options.by is not None and data is None:
            column = column_by_place(table, options.by, " For a column of the input, pass it as --data.")
    else:
        rows, base, places = list(predictions), Path(), [""] * len(predictions)
        scores = [row.scores for row in rows]
        task = known.as_scored(scores) if known else task_of(scores, "the predictions")
    memes = [Meme(row.id, place, image=row.image) for row, place in zip(rows, places, strict=True)]
    if options.by is not None and data is not None:
        strata = _joined_strata(
            memes, load(data, task, settings, with_labels=False, by=options.by), options.by
        )
    else:
        strata = strata_of(memes, options.by, column)
    if not options.no_images or options.labelled is not None:
        memes = with_image_hashes(list(_located(memes, base, images)))
    examples = run.examples if run else _starter_examples(rows, task, settings)
    truth = sample_of(options, memes, task, settings)
    return write_report(options, Collection(task, rows, memes, examples, origin), truth, strata)


def strata_of(memes: Sequence[Meme], by: str | None, column: Mapping[str, str] | None) -> list[str]:
    if column is not None:
        return [column[meme.place] for meme in memes]
    if by is not None and fold(by) != SUBFOLDER:
        raise M3HError(f"Only a table has columns such as '{by}'. Split images with --by {SUBFOLDER}.")
    return [] if by is None else subfolders(memes)


def sample_of(
    options: Report, memes: Sequence[Meme], task: Task, settings: Settings
) -> dict[int, tuple[str, ...]]:
    if options.labelled is None:
        return {}
    return true_labels(load(options.labelled, task, settings, ids_suffice=True), memes, task)


def write_report(
    options: Report, collection: Collection, truth: Mapping[int, Sequence[str]], strata: Sequence[str]
) -> Prevalence:
    from m3h_local.reports.prediction_page import write_prediction_page

    result = prevalence(collection.rows, collection.task, truth, options.by, with_rare_joined(strata))
    if picked := looks_picked(collection.rows, truth, collection.task):
        log.warning(
            "The labelled posts differ in confidence from the rest, so they seem not to be a random sample. "
            "If they are not, the corrected shares are wrong."
        )
    write_prediction_page(options, collection, result, picked)
    return result


def _joined_strata(memes: Sequence[Meme], source: Loaded, by: str) -> list[str]:
    strata = strata_of(source.memes, by, source.column)
    if [meme.id for meme in memes] == [meme.id for meme in source.memes]:
        return strata
    known = dict(zip(by_id(source.memes, source.name), strata, strict=True))
    if missing := [meme.id for meme in memes if meme.id not in known]:
        raise M3HError(f"{source.name} lacks the ids {some(missing)}. Give --data what was classified.")
    return [known[meme.id] for meme in memes]


def _located(memes: Sequence[Meme], base: Path, images: str | Path | None) -> Iterator[Meme]:
    """A relative path starts where `predict` ran: most often here, or where it wrote."""
    folder = ImageFolder(Path(images).expanduser()) if images else None
    for meme in memes:
        found = folder and (folder.find(meme.image or "") or folder.find(meme.id))
        if not found and meme.image:
            found = next(filter(Path.is_file, (Path(meme.image), base / meme.image)), None)
        yield replace(meme, image=str(found)) if found else meme


def _starter_examples(rows: Sequence[Prediction], task: Task, settings: Settings) -> list[Meme]:
    cited = {near.id for row in rows for near in row.neighbors}
    if cited and all(name.startswith(f"{STARTER}-{task.name}-") for name in cited):
        return load(starter_table(task), task, settings).memes
    return []
