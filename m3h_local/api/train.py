"""Trains a run, in one process or as one rank of a DeepSpeed launch."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from m3h_local.classifier.background import load_background, usable_background
from m3h_local.classifier.fit import RunFitter, learners
from m3h_local.classifier.onlooker import pipeline_for
from m3h_local.classifier.prior import definitions_prior, load_unlabelled
from m3h_local.data.labelled import REPOST, check_labels, matched, not_replaced, trainable_memes
from m3h_local.data.labels import LeftOut, label_counts
from m3h_local.data.loaded import Data, Loaded, Source
from m3h_local.data.sources import load
from m3h_local.data.splits import split_validation
from m3h_local.data.task_files import load_task
from m3h_local.decision.styles import Style, attributed, styles_of
from m3h_local.features.blocks import Features
from m3h_local.features.registry import Extractors
from m3h_local.heads.linear.learner import LinearLearner
from m3h_local.heads.training_set import TrainingSet
from m3h_local.models.store import find_model
from m3h_local.notices import count, log
from m3h_local.pipeline import Pipeline
from m3h_local.reasoning.sections import parse_sections
from m3h_local.records import Meme
from m3h_local.reposts import grouped
from m3h_local.run.manifest import KIND
from m3h_local.run.store import Run, load_run
from m3h_local.runtime.devices import choose_hardware, uses_int8
from m3h_local.runtime.distributed import ALONE, Ranks, join_launch
from m3h_local.settings import Settings, load_settings
from m3h_local.storage.manifests import check_output_folder
from m3h_local.tasks import Task
from m3h_local.training.tensorboard import check_tensorboard

FEWEST_ROWS = 10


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
    background: Data | Source | None = None,
    unlabelled: Data | Source | None = None,
) -> Run | None:
    """Train on labelled memes and write the run to `out`.

    Without `validation`, part of `data` is held out. Each of `views` holds other text or reasoning for the
    same memes, by id. Each of `add` holds more labelled memes, which replace earlier rows of the same meme.
    `background` holds off-topic memes to learn `none` from, or is "starter" for invented ones.
    The task's definitions are the linear head's prior, and are first adapted to the `unlabelled` memes.
    With `deepspeed_config`, the process must have been started by the `deepspeed` launcher;
    every rank calls this, and all but the first get None.
    """
    task, settings, out = load_task(task), settings or load_settings(), Path(out).expanduser()
    check_output_folder(out, KIND, replace=force)
    check_tensorboard(settings)
    ranks, zero_config = ALONE, None
    if deepspeed_config is not None:
        from m3h_local.training.engines import read_zero_config

        zero_config = read_zero_config(Path(deepspeed_config))
        ranks = join_launch(choose_hardware(settings).device, training=True)
    run = fit_run(data, validation, task, settings, ranks, zero_config, views, add, background, unlabelled)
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
    background: Data | Source | None = None,
    unlabelled: Data | Source | None = None,
) -> Run | None:
    # Every table is read and every model is found before any long work.
    left_out = LeftOut()
    read = _Tables(task, settings).read
    sources = [read(given) for given in (data, validation_data) if given is not None]
    training = trainable_memes(sources[0], task, left_out)
    validation = [meme for source in sources[1:] for meme in trainable_memes(source, task, left_out)]
    earlier = set(training)
    for addition in map(read, add):
        training = not_replaced(training, addition) + trainable_memes(addition, task, left_out)
        sources.append(addition)
    check_labels(training, task, sources[0].name)
    added = sum(meme not in earlier for meme in training)
    tables = [matched(read(view, with_labels=False), training + validation) for view in views]
    off_topic = [] if background is None else [load_background(background, task, settings)]
    collection = None if unlabelled is None else load_unlabelled(unlabelled, task, settings)
    known = [vectors for source in (*sources, *tables, *off_topic) for vectors in source.vectors]
    if not known and uses_int8(settings.embedder.quantization, settings):
        settings = settings.updated({"embedder.quantization": "int8"}, chosen=False)
    outputs, extractors = task.covering(meme.labels for meme in training + validation), Extractors(settings)
    extractors.prepare_for(training, ranks)
    backbone = None
    if settings.classifier.head != "linear":
        from m3h_local.heads.bart.backbone import Backbone

        backbone = Backbone(find_model("classifier.model", settings), outputs, settings)
        backbone.new_model()  # One that does not load fails now, and not after hours of reasoning.
    models = extractors.models | ({"classifier": backbone.stored} if backbone else {})

    memes = pipeline_for(extractors).complete(training + validation, ranks, keep_pictures=True)
    for source in off_topic:
        memes += Pipeline(settings.updated({"redo": []})).text_only.complete(
            source.memes, ranks, keep_pictures=True
        )
    memes = grouped(memes, settings.cache)
    memes, others = [meme for meme in memes if meme.labels], [meme for meme in memes if not meme.labels]
    rows = TrainingSet.of(Features(memes), len(training), outputs, added)
    rows = rows.with_extra_views(_completed_views(tables, memes, settings, ranks))
    if not any(meme.reasoning_source for meme in rows.training.memes if not meme.error):
        rows = replace(rows, features=rows.features.without_reasoning())
    features = extractors.extract([*rows.memes, *others], known, ranks).checked()
    prior, adapted_to = definitions_prior(outputs, extractors, training, collection, ranks)
    extractors.unload()

    scraped = features.take(range(len(rows), len(features.memes)))
    rows = _usable(replace(rows, features=features.take(range(len(rows)))), left_out)
    negatives = usable_background(scraped, rows, left_out) if off_topic else None
    left_out.announce()
    check_labels(learnt := rows.training.own.memes, task, sources[0].name)
    if missing := [label for label, number in label_counts(learnt, task).items() if not number]:
        outcome = "it is predicted from its definition alone" if prior else "the run cannot learn it"
        log.warning(f"No training row has the label {', '.join(missing)}, so {outcome}.")
    if not rows.validation:
        if validation_data is not None:
            log.warning(f"No row of {sources[1].name} can validate, so some training rows are held out.")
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
    if run:
        _warn_of_weak_labels(run, rows)
    return run


@dataclass
class _Tables:
    """Tables with the same columns may hold different models' reasoning, which then gets other names."""

    task: Task
    settings: Settings
    styles: dict[str, Style] = field(default_factory=dict)

    def read(self, data: Data | Source, *, with_labels: bool = True) -> Loaded:
        loaded = load(data, self.task, self.settings, with_labels=with_labels)
        parsed = [
            replace(m, sections=parse_sections(m.unparsed_reasoning)) if m.unparsed_reasoning else m
            for m in loaded.memes
        ]
        named = attributed(parsed, self.styles)
        self.styles = styles_of(named) | self.styles
        pairs = zip(loaded.memes, named, strict=True)
        return replace(loaded, memes=[replace(m, reasoning_source=own.reasoning_source) for m, own in pairs])


def _warn_of_weak_labels(run: Run, rows: TrainingSet) -> None:
    counts = label_counts(rows.own.memes, run.head_task)
    if few := [f"{label} ({number})" for label, number in counts.items() if 0 < number < FEWEST_ROWS]:
        log.warning(f"Too few rows to learn well: {', '.join(few)}. Label at least {FEWEST_ROWS} of each.")
    if never := [label for label in run.manifest.never_predicted if counts[label]]:
        log.warning(f"Never predicted while the run was tuned: {', '.join(never)}. Label more of each.")


def _completed_views(
    tables: Sequence[Loaded], memes: Sequence[Meme], settings: Settings, ranks: Ranks
) -> list[Meme]:
    """What a view supplies is never redone. It shows its meme's picture, and its text if it has none."""
    pipeline, original = Pipeline(settings.updated({"redo": []})), {meme.id: meme for meme in memes}
    views = pipeline.complete([meme for table in tables for meme in table.memes], ranks, quiet=True)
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
