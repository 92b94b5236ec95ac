"""Trains a run, in one process or as one rank of a DeepSpeed launch."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from m3h_local.api.training.inputs import TrainingInputs
from m3h_local.classifier.background import usable_background
from m3h_local.classifier.bart.training.tensorboard import check_tensorboard
from m3h_local.classifier.fit import RunFitter, learners
from m3h_local.classifier.onlooker import pipeline_for
from m3h_local.classifier.prior import definitions_prior, load_unlabelled
from m3h_local.classifier.ridge.learner import LinearLearner
from m3h_local.classifier.run.continuation import kept_settings
from m3h_local.classifier.run.manifest import KIND
from m3h_local.classifier.run.store import Run, load_run
from m3h_local.classifier.run.training_data import TrainingData
from m3h_local.classifier.training_set import TrainingSet
from m3h_local.data.labelled import REPOST, check_labels
from m3h_local.data.labels import LeftOut, label_counts
from m3h_local.data.loaded import Data, Source
from m3h_local.data.splits import split_validation
from m3h_local.data.task_files import load_task
from m3h_local.errors import M3HError
from m3h_local.notices import count, log
from m3h_local.records import Meme
from m3h_local.runtime.devices import choose_hardware, uses_int8
from m3h_local.runtime.models.store import find_model
from m3h_local.runtime.ranks import ALONE, Ranks, join_launch
from m3h_local.runtime.storage.manifests import check_output_folder
from m3h_local.settings import Settings, load_settings
from m3h_local.stages.features.blocks import Features
from m3h_local.stages.features.picture import PICTURE
from m3h_local.stages.features.registry import Extractors
from m3h_local.stages.pipeline import Pipeline
from m3h_local.stages.reposts import grouped
from m3h_local.tasks import Task

FEWEST_ROWS = 10


def train(
    data: Data | Source | None = None,
    *,
    task: str | Path | Task | None = None,
    out: str | Path,
    validation: Data | Source | None = None,
    settings: Settings | None = None,
    force: bool = False,
    deepspeed_config: str | Path | None = None,
    views: Sequence[Data | Source] = (),
    add: Sequence[Data | Source] = (),
    background: Data | Source | None = None,
    unlabelled: Data | Source | None = None,
    from_run: str | Path | Run | None = None,
    images: str | Path | None = None,
) -> Run | None:
    """Train on labelled memes and write the run to `out`.

    Without `validation`, part of `data` is held out. Each of `views` holds other text or reasoning for the
    same memes, by id. Each of `add` holds more labelled memes, which replace earlier rows of the same meme.
    `background` holds off-topic memes to learn `none` from, or is "starter" for invented ones.
    The task's definitions are the linear head's prior, and are first adapted to the `unlabelled` memes.
    `from_run` supplies the task, the data and the settings that are not given, and `images` is where its
    pictures are if they have moved. With `deepspeed_config`, the process must have been started by the
    `deepspeed` launcher; every rank calls this, and all but the first get None.
    """
    settings, out = settings or load_settings(), Path(out).expanduser()
    check_output_folder(out, KIND, replace=force)
    earlier = from_run if from_run is None or isinstance(from_run, Run) else load_run(from_run)
    if earlier:
        task, settings = task or earlier.manifest.task, _going_on(earlier, settings)
    if task is None:
        raise M3HError("The labels are not known. Pass --task T, or --from RUN.")
    task, inputs = (
        load_task(task),
        TrainingInputs(data, validation, views, add, background, unlabelled, earlier, images),
    )
    check_tensorboard(settings)
    ranks, zero_config = ALONE, None
    if deepspeed_config is not None:
        from m3h_local.classifier.bart.training.engines import read_zero_config

        zero_config = read_zero_config(Path(deepspeed_config))
        ranks = join_launch(choose_hardware(settings).device, training=True)
    run = fit_run(inputs, task, settings, ranks, zero_config)
    if run is None:
        return None
    check_output_folder(out, KIND, replace=force)  # Another process may have finished there meanwhile.
    run.save(out)
    return load_run(out)


def _going_on(earlier: Run, machine: Settings) -> Settings:
    settings = kept_settings(earlier, machine)
    then, now = earlier.manifest.settings, settings.portable()
    changed = [f"{key}={now[key]}" for key in sorted(machine.chosen & then.keys()) if now[key] != then[key]]
    log.info(f"Going on with the run's settings{', but for ' * bool(changed)}{', '.join(changed)}.")
    return settings


def fit_run(
    inputs: TrainingInputs,
    task: Task,
    settings: Settings,
    ranks: Ranks = ALONE,
    zero_config: dict[str, Any] | None = None,
) -> Run | None:
    # Every table is read and every model is found before any long work.
    left_out, earlier = LeftOut(), inputs.earlier
    data, known = inputs.read(task, settings, left_out)
    training, validation = list(data.labelled), list(data.validation)
    collection = None if inputs.unlabelled is None else load_unlabelled(inputs.unlabelled, task, settings)
    if not any(own.role == "embedder" for own in known) and uses_int8(
        settings.embedder.quantization, settings
    ):
        settings = settings.updated({"embedder.quantization": "int8"}, chosen=False)
    revisions = (
        {role: earlier.revision(f"{role}.model", settings) for role in earlier.manifest.models}
        if earlier
        else {}
    )
    outputs = task.covering(meme.labels for meme in training + validation)
    extractors = Extractors(settings, revisions)
    extractors.prepare_for(training, ranks)
    backbone = None
    if settings.classifier.head != "linear":
        from m3h_local.classifier.bart.backbone import Backbone

        backbone = Backbone(
            find_model("classifier.model", settings, revisions.get("classifier")), outputs, settings
        )
        backbone.new_model()  # One that does not load fails now, and not after hours of reasoning.
    models = extractors.models | ({"classifier": backbone.stored} if backbone else {})

    memes = pipeline_for(extractors).complete(training + validation, ranks, keep_pictures=True)
    if data.background:
        memes += Pipeline(settings.updated({"redo": []})).text_only.complete(
            data.background, ranks, keep_pictures=True
        )
    memes = grouped(memes, settings.cache)
    memes, others = [meme for meme in memes if meme.labels], [meme for meme in memes if not meme.labels]
    rows = TrainingSet.of(Features(memes), len(training), outputs, data.added)
    rows = rows.with_extra_views(_completed_views(data.views, memes, settings, ranks))
    if not any(meme.reasoning_source for meme in rows.training.memes if not meme.error):
        rows = replace(rows, features=rows.features.without_reasoning())
    features = extractors.extract([*rows.memes, *others], known, ranks).checked()
    prior, adapted_to = definitions_prior(outputs, extractors, training, collection, ranks, earlier)
    extractors.unload()

    scraped = features.take(range(len(rows), len(features.memes)))
    rows = _usable(replace(rows, features=features.take(range(len(rows)))), left_out)
    negatives = usable_background(scraped, rows, left_out) if data.background else None
    left_out.announce()
    check_labels(learnt := rows.training.own.memes, task, "the usable rows")
    if missing := [label for label, number in label_counts(learnt, task).items() if not number]:
        outcome = "it is predicted from its definition alone" if prior else "the run cannot learn it"
        log.warning(f"No training row has the label {', '.join(missing)}, so {outcome}.")
    kept = _kept(rows, negatives) if settings.retrieval.index else None
    if not rows.validation:
        if inputs.validation is not None:
            log.warning("No row of --validation can validate, so some training rows are held out.")
        rows = _held_out(rows, settings)
    log.info(
        f"Training on {count(len(rows.training.own), 'row')} and validating on {len(rows.validation.own):,}."
    )
    heads = learners(
        settings, LinearLearner(settings, task.multi_label, ranks, prior), backbone, ranks, zero_config
    )
    run = RunFitter(task, outputs, settings, heads, models, adapted_to=adapted_to).fit(
        rows, left_out, negatives
    )
    if run is None:
        return None
    _warn_of_weak_labels(run, rows)
    return replace(
        run, manifest=run.manifest.model_copy(update={"keeps_rows": bool(kept)}), training_data=kept
    )


def _kept(rows: TrainingSet, background: Features | None) -> TrainingData:
    labelled, everything = rows.training.own, rows.features + background if background else rows.features
    pictures = zip(everything.memes, everything.blocks.get(PICTURE, ()), strict=False)
    return TrainingData(
        labelled=labelled.memes,
        added=int(labelled.is_added.sum()),
        validation=rows.validation.own.memes,
        views=rows.where(rows.view == "extra").memes,
        background=background.memes if background else (),
        pictures={meme.image_hash: vector for meme, vector in pictures if vector.any()},
    )


def _warn_of_weak_labels(run: Run, rows: TrainingSet) -> None:
    counts = label_counts(rows.own.memes, run.head_task)
    if few := [f"{label} ({number})" for label, number in counts.items() if 0 < number < FEWEST_ROWS]:
        log.warning(f"Too few rows to learn well: {', '.join(few)}. Label at least {FEWEST_ROWS} of each.")
    if never := [label for label in run.manifest.never_predicted if counts[label]]:
        log.warning(f"Never predicted while the run was tuned: {', '.join(never)}. Label more of each.")


def _completed_views(
    views: Sequence[Meme], memes: Sequence[Meme], settings: Settings, ranks: Ranks
) -> list[Meme]:
    """What a view supplies is never redone. It shows its meme's picture, and its text if it has none."""
    pipeline, original = Pipeline(settings.updated({"redo": []})), {meme.id: meme for meme in memes}
    views = pipeline.complete(views, ranks, quiet=True)
    return [
        replace(view, ocr_text=view.ocr_text or own.ocr_text, image=own.image, image_hash=own.image_hash)
        for view, own in ((view, original[view.id]) for view in views)
    ]


def _usable(rows: TrainingSet, left_out: LeftOut) -> TrainingSet:
    """Without the rows that failed, and those that would reward memorising the training rows."""
    trained = {meme.group for meme in rows.training.own.memes if not meme.error}
    reasons = []
    for meme, split, view in zip(rows.memes, rows.split, rows.view, strict=True):
        if view == "extra":
            reasons.append(meme.error and f"in a view, where {meme.error}")
        else:
            reasons.append(meme.error or (REPOST if split == "validation" and meme.group in trained else ""))
        if reasons[-1]:
            left_out.add(reasons[-1], meme)
    return rows.without(np.array(reasons) != "")


def _held_out(rows: TrainingSet, settings: Settings) -> TrainingSet:
    own = rows.own
    # The linear head learns the held-out rows too, so it can spare a label's only one.
    can_spare = settings.classifier.head == "linear"
    _, held = split_validation(own.memes, settings.training.validation_share, settings.seed, can_spare)
    origins = own.origin[np.isin([meme.group for meme in own.memes], [meme.group for meme in held])]
    split = np.where(np.isin(rows.origin, origins), "validation", "training")
    return replace(rows, split=split, is_held_out=True)
