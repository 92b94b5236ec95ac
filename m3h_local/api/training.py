"""Trains a run, in one process or as one rank of a DeepSpeed launch."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from m3h_local.classifier.board import check_board
from m3h_local.classifier.features import FeatureExtractor, Parts
from m3h_local.classifier.fitting import RunFitter
from m3h_local.classifier.manifest import KIND
from m3h_local.classifier.run import Run, load_run
from m3h_local.classifier.views import Views
from m3h_local.data.groups import assign_groups, by_id
from m3h_local.data.labels import LeftOut, label_counts, resolve_labels
from m3h_local.data.sources import Data, Loaded, Source, load
from m3h_local.data.splits import split_validation
from m3h_local.devices import choose_hardware
from m3h_local.errors import M3HError
from m3h_local.notices import count, log, some
from m3h_local.ranks import ALONE, Ranks, join_launch
from m3h_local.records import Meme
from m3h_local.settings import Settings, load_settings
from m3h_local.stages.pipeline import Pipeline
from m3h_local.storage import check_output_folder
from m3h_local.tasks import Task, load_task

_TEXT_ALONE = Parts(text=True, reasoning=False)


def train(
    data: Data | Source,
    *,
    task: str | Path | Task,
    out: str | Path,
    validation: Data | Source | None = None,
    settings: Settings | None = None,
    force: bool = False,
    deepspeed_config: str | Path | None = None,
    views: Sequence[Data | Source] = (),
    add: Sequence[Data | Source] = (),
) -> Run | None:
    """Train on labelled memes and write the run to `out`.

    Without `validation`, part of `data` is held out. Each of `views` holds other text or reasoning for the
    same memes, by id. Each of `add` holds more labelled memes, which replace earlier rows of the same meme.
    With `deepspeed_config`, the process must have been started by the `deepspeed` launcher;
    every rank calls this, and all but the first get None.
    """
    task, settings, out = load_task(task), settings or load_settings(), Path(out).expanduser()
    check_output_folder(out, KIND, replace=force)
    check_board(settings)
    ranks, zero_config = ALONE, None
    if deepspeed_config is not None:
        from m3h_local.classifier.engines import read_zero_config

        zero_config = read_zero_config(Path(deepspeed_config))
        ranks = join_launch(choose_hardware(settings).device, training=True)
    run = fit_run(data, validation, task, settings, ranks, zero_config, views, add)
    if run is None:
        return None
    check_output_folder(out, KIND, replace=force)  # Another process may have finished there meanwhile.
    run.save(out)
    return load_run(out)


def fit_run(
    data: Data | Source,
    validation_data: Data | Source | None,
    task: Task,
    settings: Settings,
    ranks: Ranks = ALONE,
    zero_config: dict[str, Any] | None = None,
    views: Sequence[Data | Source] = (),
    add: Sequence[Data | Source] = (),
) -> Run | None:
    left_out = LeftOut()
    sources = [load(given, task, settings) for given in (data, validation_data) if given is not None]
    labelled = [labelled_memes(source, task, left_out) for source in sources]
    for addition in (load(more, task, settings) for more in add):
        labelled[0] = _not_replaced(labelled[0], addition) + labelled_memes(addition, task, left_out)
        sources.append(addition)
    check_labels(labelled[0], task, sources[0].name)
    given = [meme for part in labelled for meme in part]
    tables = [matched(load(view, task, settings, with_labels=False), given) for view in views]
    extractor = FeatureExtractor(settings)
    fitter = RunFitter(task, settings, ranks, zero_config)

    completed = Pipeline(settings).complete(given, ranks)
    memes, boundary = assign_groups(completed), len(labelled[0])
    others = _completed_views(tables, memes, settings, ranks)
    trained_ids = {meme.id for meme in memes[:boundary]}
    candidates = [*memes[:boundary], *(view for view in others if view.id in trained_ids)]
    if not any(meme.reasoning_source for meme in candidates if not meme.error):
        memes, others = ([_TEXT_ALONE.of(meme) for meme in part] for part in (memes, others))
    known = [vectors for source in (*sources, *tables) for vectors in source.vectors]
    features = extractor.extract([*memes, *others], known, ranks)
    extractor.unload()
    memes, others = list(features.memes[: len(memes)]), list(features.memes[len(memes) :])
    for view in filter(lambda view: view.error, others):
        left_out.add(f"in a view, where {view.error}", view)
    training = left_out.keep_usable(memes[:boundary])
    validation = without_reposts(left_out.keep_usable(memes[boundary:]), training, left_out)
    left_out.announce()
    check_labels(training, task, sources[0].name)
    if missing := [label for label, number in label_counts(training, task).items() if not number]:
        log.warning(f"No training row has the label {', '.join(missing)}, so the run cannot learn it.")
    is_held_out = not validation
    if is_held_out:
        if validation_data is not None:
            log.warning(f"No row of {sources[1].name} can validate, so some training rows are held out.")
        training, validation = split_validation(training, settings.training.validation_share, settings.seed)
    log.info(f"Training on {count(len(training), 'row')} and validating on {len(validation):,}.")
    row_of = {meme: row for row, meme in enumerate(features.memes)}
    origin_of = {meme.id: row for row, meme in enumerate([*training, *validation])}
    others = [view for view in others if view.id in origin_of and not view.error]
    extra = Views(features.take([row_of[view] for view in others]), [origin_of[view.id] for view in others])
    splits = (features.take([row_of[meme] for meme in part]) for part in (training, validation))
    return fitter.fit(next(splits), next(splits), extractor.models, left_out, refit=is_held_out, extra=extra)


def matched(view: Loaded, memes: Sequence[Meme]) -> Loaded:
    """The rows of a view that show one of the memes."""
    view.require_ids()
    ours, theirs = by_id(memes, "The labelled data"), by_id(view.memes, view.name)
    shared = [meme for meme in view.memes if meme.id in ours]
    if not shared:
        raise M3HError(
            f"{view.name} has none of the labelled memes' ids: it has {some(list(theirs), 3)} for their "
            f"{some(list(ours), 3)}. Give a view the same ids."
        )
    log.info(f"{view.name} has a view of {len(shared):,} of the {count(len(ours), 'labelled row')}.")
    return replace(view, memes=shared)


def _not_replaced(memes: Sequence[Meme], addition: Loaded) -> list[Meme]:
    def marks(meme: Meme) -> set[object]:
        return {mark for mark in (meme.image_hash, meme.ocr_text and (meme.id, meme.ocr_text)) if mark}

    newer = {mark for meme in addition.memes if meme.labels for mark in marks(meme)}
    kept = [meme for meme in memes if newer.isdisjoint(marks(meme))]
    log.info(
        f"{addition.name} adds {count(len(addition.memes), 'row')}, and replaces {len(memes) - len(kept):,}."
    )
    return kept


def _completed_views(
    tables: Sequence[Loaded], memes: Sequence[Meme], settings: Settings, ranks: Ranks
) -> list[Meme]:
    """What a view supplies is never redone. One with reasoning alone takes its meme's text."""
    pipeline, original = Pipeline(settings.updated({"redo": []})), {meme.id: meme for meme in memes}
    views = pipeline.complete([meme for table in tables for meme in table.memes], ranks, quiet=True)
    return [replace(view, ocr_text=view.ocr_text or original[view.id].ocr_text) for view in views]


def labelled_memes(source: Loaded, task: Task, left_out: LeftOut) -> list[Meme]:
    source.require_labels()
    return resolve_labels(source.memes, task, source.name, left_out)


def without_reposts(validation: list[Meme], training: list[Meme], left_out: LeftOut) -> list[Meme]:
    """A repost of a training row would reward memorising it."""
    trained = {meme.group for meme in training}
    for meme in validation:
        if meme.group in trained:
            left_out.add("in validation but a repost of a training row", meme)
    return [meme for meme in validation if meme.group not in trained]


def check_labels(memes: Sequence[Meme], task: Task, name: str) -> None:
    present = [label for label, number in label_counts(memes, task).items() if number]
    if len(present) < 2:
        raise M3HError(
            f"Training needs rows of two labels or more, but {name} has {', '.join(present) or 'none'}. "
            "See what is left out with `m3h inspect`. If it is sorted by label, use --sample, not --limit."
        )
