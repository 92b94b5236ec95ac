"""Reports on predictions, fresh or saved."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from m3h_local.analysis.prevalence import FEWEST_LABELLED, Prevalence, prevalence
from m3h_local.analysis.sample import looks_picked, true_labels
from m3h_local.api.basis import run_and_task
from m3h_local.classifier.run.store import Run
from m3h_local.data.groups import by_id
from m3h_local.data.languages import language_name
from m3h_local.data.loaded import Data, Loaded, Source
from m3h_local.data.predictions import parse_predictions, read_predictions_table, task_of
from m3h_local.data.relocation import relocated
from m3h_local.data.sources import load
from m3h_local.data.strata import LANGUAGE, SUBFOLDER, column_by_place, subfolders, with_rare_joined
from m3h_local.errors import M3HError
from m3h_local.label_space import LabelSpace
from m3h_local.notices import log, some
from m3h_local.records import Meme, Prediction
from m3h_local.reports.gallery import Collection
from m3h_local.reports.options import Report, checked
from m3h_local.reports.retraining import Origin
from m3h_local.settings import Settings, load_settings
from m3h_local.tasks import Task, fold, has_starter, starter_table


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
    named = run, task
    run, known = (None, None) if run is None and task is None else run_and_task(run, task)
    origin = Origin.of(run, *named)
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
        task = LabelSpace.of(known, scores).scored if known else task_of(scores, "the predictions")
    memes = [
        as_read(Meme(row.id, place, image=row.image, image_hash=row.image_hash or ""), row)
        for row, place in zip(rows, places, strict=True)
    ]
    if options.by is not None and data is not None:
        strata = _joined_strata(
            memes, load(data, task, settings, with_labels=False, by=options.by), options.by
        )
    else:
        strata = strata_of(memes, options.by, column)
    if not options.no_images or options.labelled is not None:
        memes = relocated(memes, images, base)
    if run and not any(row.image_hash or row.training_labels for row in rows):
        # Earlier releases did not write them.
        rows = [
            replace(row, training_labels=run.training_labels(own))
            for row, own in zip(rows, memes, strict=True)
        ]
    examples = run.examples if run else _starter_examples(rows, task, settings)
    truth = sample_of(options, memes, task, settings)
    return write_report(options, Collection(task, rows, memes, examples, origin), truth, strata)


def as_read(meme: Meme, row: Prediction) -> Meme:
    return replace(meme, ocr_text=row.ocr_text, unread_text=row.unread_text)


def strata_of(memes: Sequence[Meme], by: str | None, column: Mapping[str, str] | None) -> list[str]:
    if column is not None:
        return [column[meme.place] for meme in memes]
    if by is not None and fold(by) == LANGUAGE:
        return list(map(language_name, memes))
    if by is not None and fold(by) != SUBFOLDER:
        raise M3HError(
            f"Only a table has columns such as '{by}'. Split images with --by {SUBFOLDER} or --by {LANGUAGE}."
        )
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
    if truth and result.shares and result.shares[0].corrected is None:
        whole = result.shares[0]
        raise M3HError(
            f"A correction needs {FEWEST_LABELLED} sampled posts that were classified and that the run "
            f"was not trained on, and --labelled has {whole.labelled}. Label more with `m3h label --blind`."
        )
    if picked := looks_picked(collection.rows, truth, collection.task):
        log.warning(
            "The labelled posts differ in confidence from the rest, so they seem not to be a random sample. "
            "If they are not, the corrected shares are wrong."
        )
    write_prediction_page(options, collection, result, picked)
    return result


def _joined_strata(memes: Sequence[Meme], source: Loaded, by: str) -> list[str]:
    if source.column is None and fold(by) == LANGUAGE:
        return strata_of(memes, by, None)
    strata = strata_of(source.memes, by, source.column)
    if [meme.id for meme in memes] == [meme.id for meme in source.memes]:
        return strata
    known = dict(zip(by_id(source.memes, source.name), strata, strict=True))
    if missing := [meme.id for meme in memes if meme.id not in known]:
        raise M3HError(f"{source.name} lacks the ids {some(missing)}. Give --data what was classified.")
    return [known[meme.id] for meme in memes]


def _starter_examples(rows: Sequence[Prediction], task: Task, settings: Settings) -> list[Meme]:
    cited = {near.id for row in rows for near in row.neighbors}
    starter = load(starter_table(task), task, settings).memes if cited and has_starter(task) else []
    return starter if cited <= {meme.id for meme in starter} else []
