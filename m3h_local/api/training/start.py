"""What a training starts from: its labels, and the definitions that are the linear head's prior."""

from collections.abc import Sequence
from dataclasses import replace

from m3h_local.api.codebook import Codebook
from m3h_local.classifier.definitions.head import DefinitionsHead
from m3h_local.classifier.run.store import Run
from m3h_local.classifier.run.training_data import TrainingData
from m3h_local.label_space import LabelSpace
from m3h_local.notices import log
from m3h_local.records import Meme
from m3h_local.settings import Settings
from m3h_local.stages.pipeline import Pipeline
from m3h_local.tasks import Task


def labels_for(task: Task, data: TrainingData, earlier: Run | None) -> LabelSpace:
    """A run that could say none from its definitions goes on doing so."""
    if earlier and earlier.classifier.labels.learns_none and earlier.classifier.definitions:
        return LabelSpace.with_none(task)
    return LabelSpace.of(task, (meme.labels for meme in (*data.labelled, *data.validation)))


def has_prior(settings: Settings) -> bool:
    return settings.definitions.prior and settings.classifier.head != "bart"


def prior_for(
    rows: Sequence[Meme],
    labels: LabelSpace,
    pipeline: Pipeline,
    collection: Sequence[Meme],
    earlier: Run | None,
) -> DefinitionsHead | None:
    """It is adapted to the collection or, without one, is as the earlier run had adapted it."""
    if not has_prior(pipeline.settings):
        return None
    if earlier and earlier.manifest.adapted_to and not collection:
        head, then, now = earlier.classifier.definitions, earlier.manifest.models, pipeline.models
        shared = {"embedder", "picture"} & then.keys() & now.keys()
        is_same_task = earlier.manifest.task.model_dump_json() == labels.task.model_dump_json()
        if head and is_same_task and all(then[role].revision == now[role].revision for role in shared):
            return replace(head.for_outputs(labels.outputs), adapted_to=earlier.manifest.adapted_to)
        log.warning(
            "The run's adapted definitions do not suit this task or these models. Pass --unlabelled DATA."
        )
    # A prior that had seen the training rows would seem never to be wrong.
    return Codebook(labels, pipeline, with_starter=not any(meme.is_invented for meme in rows)).head(
        collection
    )
