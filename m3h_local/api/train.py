"""Trains a run, in one process or as one rank of a DeepSpeed launch."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from m3h_local.api.asking.questioner import Questioner, wants_answers
from m3h_local.api.training.head import with_head
from m3h_local.api.training.inputs import TrainingInputs
from m3h_local.api.training.rows import read_all, training_set
from m3h_local.api.training.start import has_prior, labels_for, start_of
from m3h_local.classifier.bart.training.tensorboard import check_tensorboard
from m3h_local.classifier.classifier import Classifier, as_learnt
from m3h_local.classifier.definitions.adaptation import FEWEST_MEMES
from m3h_local.classifier.run.continuation import kept_settings, revisions
from m3h_local.classifier.run.manifest import KIND
from m3h_local.classifier.run.recording import run_of, with_rows
from m3h_local.classifier.run.store import Run, load_run
from m3h_local.classifier.training_set import TrainingSet
from m3h_local.data.labelled import check_labels
from m3h_local.data.labels import LeftOut, label_counts
from m3h_local.data.loaded import Data, Source
from m3h_local.data.sources import load
from m3h_local.data.task_files import load_task
from m3h_local.errors import M3HError
from m3h_local.notices import count, log
from m3h_local.runtime.devices import choose_hardware, uses_int8
from m3h_local.runtime.pool import ModelPool
from m3h_local.runtime.ranks import ALONE, Ranks, join_launch
from m3h_local.runtime.storage.manifests import check_output_folder
from m3h_local.settings import Settings, load_settings
from m3h_local.stages.cache.tally import tallied
from m3h_local.stages.pipeline import Pipeline
from m3h_local.stages.supplied import announce_unread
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
    given, out = settings or load_settings(), Path(out).expanduser()
    check_output_folder(out, KIND, replace=force)
    earlier = None if from_run is None else load_run(from_run)
    settings = given
    if earlier:
        task, settings = task or earlier.manifest.task, _going_on(earlier, given)
    settings = with_head(settings, given, earlier, is_launched=deepspeed_config is not None)
    if task is None:
        raise M3HError("The labels are not known. Pass --task T, or --from RUN.")
    inputs = TrainingInputs(data, validation, views, add, background, unlabelled, earlier, images)
    check_tensorboard(settings)
    ranks, zero_config = ALONE, None
    if deepspeed_config is not None:
        from m3h_local.classifier.bart.training.engines import read_zero_config

        zero_config = read_zero_config(Path(deepspeed_config))
        ranks = join_launch(choose_hardware(settings).device, training=True)
    run = _trained(inputs, load_task(task), settings, ranks, zero_config)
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


@tallied()
def _trained(
    inputs: TrainingInputs, task: Task, settings: Settings, ranks: Ranks, zero_config: dict[str, Any] | None
) -> Run | None:
    # Every table is read and every model is found before any long work.
    left_out, earlier, unlabelled = LeftOut(), inputs.earlier, []
    data = inputs.read(task, settings, left_out)
    if inputs.unlabelled is not None:
        if not has_prior(settings):
            raise M3HError(
                "--unlabelled adapts the linear head's prior, and these settings have none. Drop it."
            )
        unlabelled = load(inputs.unlabelled, task, settings, with_labels=False).memes
    memes = (*data.labelled, *data.validation, *data.views, *data.background)
    is_prepared = any(key.role == "embedder" for meme in memes for key in meme.vectors)
    if not is_prepared and uses_int8(settings.embedder.quantization, settings):
        settings = settings.updated({"embedder.quantization": "int8"}, chosen=False)
    labels = labels_for(task, data, earlier)
    pipeline = Pipeline(settings, ModelPool(revisions(earlier, settings)))
    pipeline.find_models(data.labelled, ranks)
    models, bart, questioner = {}, None, Questioner(labels.outputs, pipeline)
    ranks.from_first(lambda: questioner.is_ready_for(data.labelled))
    if settings.classifier.head != "linear":
        from m3h_local.classifier.bart.backbone import Backbone
        from m3h_local.classifier.bart.learner import BartLearner

        models["classifier"] = pipeline.pool.find("classifier", settings)
        bart = BartLearner(Backbone(models["classifier"], labels.outputs, settings), ranks, zero_config)
        bart.backbone.new_model()  # One that does not load fails now, and not after hours of reasoning.

    unlabelled = pipeline.read(unlabelled, ranks, text_only=True, redo=False)
    data = read_all(data, pipeline, ranks)
    announce_unread([*data.labelled, *data.validation])
    if not earlier:
        pipeline.choose_embedder(data.labelled, task, ranks)
    rows = training_set(data, labels, pipeline, left_out, ranks)
    settings, models = pipeline.settings, pipeline.models | models
    left_out.announce()
    check_labels(rows.training.own.memes, "the usable rows")
    if inputs.validation is not None and not rows.validation:
        log.warning("No row of --validation can validate, so some training rows are held out.")
    rows = rows.held_out(settings)
    _announce(rows, has_prior(settings))
    start = questioner.led(ranks, lambda: start_of(rows, questioner, unlabelled, earlier))
    pipeline.pool.release()
    if start is None:
        if bart:
            bart.fine_tune(as_learnt(rows, settings)[0])
        return None
    if unlabelled and start.prior and not start.prior.adapted_to:
        log.warning(f"--unlabelled has fewer than {FEWEST_MEMES} usable memes, so nothing is adapted to it.")
    classifier = start.fit(settings, bart)
    _announce_answers(classifier, start.rows, earlier if wants_answers(settings) else None)
    run = with_rows(run_of(classifier, settings, models), rows, left_out, settings)
    counts = label_counts(rows.own.memes, labels.outputs)
    if never := [label for label in run.manifest.never_predicted if counts[label]]:
        log.warning(f"Never predicted while the run was tuned: {', '.join(never)}. Label more of each.")
    return run


def _announce_answers(classifier: Classifier, rows: TrainingSet, earlier: Run | None) -> None:
    if term := classifier.answers:
        asked = count(sum(bool(meme.answers) for meme in rows.own.memes), "labelled meme")
        weight = f"a weight of {term.weight:.2g}" if term.weight else "no weight, so the run will not ask it"
        log.info(f"By {asked}, the answers of {term.source.partition(':')[2]} get {weight}.")
    elif earlier and earlier.classifier.weighs_answers:
        log.warning(
            "The earlier run weighed the reasoner's answers. None could be had, so this one does not."
        )


def _announce(rows: TrainingSet, is_defined: bool) -> None:
    learnt = rows.own if rows.is_held_out else rows.training.own
    if missing := [
        label for label, number in label_counts(learnt.memes, rows.labels.task).items() if not number
    ]:
        outcome = "it is predicted from its definition alone" if is_defined else "the run cannot learn it"
        log.warning(f"No training row has the label {', '.join(missing)}, so {outcome}.")
    counts = label_counts(rows.own.memes, rows.labels.outputs)
    if few := [f"{label} ({number})" for label, number in counts.items() if 0 < number < FEWEST_ROWS]:
        log.warning(f"Too few rows to learn well: {', '.join(few)}. Label at least {FEWEST_ROWS} of each.")
    log.info(
        f"Training on {count(len(rows.training.own), 'row')} and validating on {len(rows.validation.own):,}."
    )
