"""What a command classifies with: a run, or a task's definitions."""

from dataclasses import replace
from pathlib import Path

from m3h_local.api.prediction.checks import model_notices
from m3h_local.classifier.classifier import Classifier
from m3h_local.classifier.run.manifest import KIND
from m3h_local.classifier.run.store import Run, load_run
from m3h_local.data.task_files import load_task
from m3h_local.errors import M3HError
from m3h_local.notices import log
from m3h_local.runtime.storage.manifests import check_output_folder, stored_format
from m3h_local.settings import Settings
from m3h_local.stages.pipeline import Pipeline
from m3h_local.tasks import NO_LABEL, Task, has_starter


def run_and_task(run: str | Path | Run | None, task: str | Path | Task | None) -> tuple[Run | None, Task]:
    """The run is None when the task's definitions are to be used."""
    if run is None:
        if task is None:
            raise M3HError(
                "There is nothing to classify with. Pass --run RUN, or --task T for its definitions."
            )
        return None, load_task(task)
    run = load_run(run)
    if task is not None and load_task(task).labels.keys() - {NO_LABEL} != run.task.labels.keys() - {NO_LABEL}:
        raise M3HError(f"The run was trained for '{run.task.name}', with other labels. Drop --task.")
    return run, run.task


def settings_for_definitions(task: Task, machine: Settings) -> Settings:
    fixed = {"classifier.head": "linear", "encoder.model": "", "retrieval.votes": 0}
    # The built-in tasks come with explanations. Any other gets them when they are asked for.
    if not has_starter(task) and "reasoner.engine" not in machine.chosen:
        fixed["reasoner.engine"] = "none"
    settings = machine.updated(fixed, chosen=False)
    starter = " and the starter examples, which are model-written and model-labelled" * has_starter(task)
    log.warning(
        f"No run was given, so the labels come from the task's definitions{starter}. "
        "The scores rank the labels, and are not calibrated."
    )
    if settings.reasoner.engine != "none":
        log.info(
            "Written reasoning explains a meme but does not change these labels. --reasoner none skips it."
        )
    return settings


def classifier_of(run: Run, pipeline: Pipeline, *, only_looks_up: bool = False) -> Classifier:
    """The run's classifier, with BART on this machine's copy of the pretrained model."""
    settings, heads = pipeline.settings, dict(run.classifier.heads)
    if run.bart_files:
        from m3h_local.classifier.bart.backbone import Backbone
        from m3h_local.classifier.bart.head import BartHead

        stored = pipeline.pool.find("classifier", settings)
        for notice in () if only_looks_up else model_notices(run, {"classifier": stored}):
            log.warning(notice)
        backbone = Backbone(stored, run.classifier.labels.outputs, settings)
        heads["bart"] = BartHead(backbone, run.bart_folder, only_looks_up=only_looks_up)
    return replace(run.classifier, heads=heads, reasoning_weight=settings.reasoning_weight)


def check_saved_run(folder: Path, run: Run | None, task: Task) -> None:
    """Adapted definitions may replace earlier ones of their task, and never a trained run."""
    if run is not None:
        raise M3HError("--save-run keeps definitions that were adapted. Drop it, or give --task alone.")
    check_output_folder(folder, KIND, replace=True, flag="--save-run")
    there = load_run(folder) if stored_format(folder) == KIND else None
    if there and (there.manifest.data or there.task.name != task.name):
        kind = "a trained run" if there.manifest.data else "another task's definitions"
        raise M3HError(f"{folder} holds {kind}, which would be lost. Choose another --save-run.")
