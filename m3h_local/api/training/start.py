"""What a training starts from: its labels, the definitions as a prior, and the reasoner's answers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from m3h_local.api.asking.pilot import Pilot
from m3h_local.api.asking.questioner import Questioner
from m3h_local.api.codebook import Codebook
from m3h_local.classifier.answers import AnswerTerm
from m3h_local.classifier.classifier import Classifier
from m3h_local.classifier.definitions.head import DefinitionsHead
from m3h_local.classifier.heads import Learner
from m3h_local.classifier.ridge.learner import LinearLearner
from m3h_local.classifier.run.store import Run
from m3h_local.classifier.run.training_data import TrainingData
from m3h_local.classifier.training_set import TrainingSet
from m3h_local.label_space import LabelSpace
from m3h_local.notices import log
from m3h_local.records import Meme
from m3h_local.settings import Settings
from m3h_local.stages.pipeline import Pipeline
from m3h_local.stages.reposts import grouped
from m3h_local.tasks import Task


@dataclass(frozen=True)
class Start:
    # With the answers that were had for them.
    rows: TrainingSet
    prior: DefinitionsHead | None
    # For the gate. They are the prior, unless there is no linear head.
    definitions: DefinitionsHead | None
    answers: AnswerTerm | None

    def fit(self, settings: Settings, bart: Learner[Any] | None = None) -> Classifier:
        linear = LinearLearner(settings, self.prior)
        return Classifier.fit(
            self.rows, settings, linear, bart, definitions=self.definitions, answers=self.answers
        )


def start_of(
    rows: TrainingSet, questioner: Questioner, unlabelled: Sequence[Meme], earlier: Run | None
) -> Start:
    pipeline, answers = questioner.pipeline, None
    collection, memes = grouped(unlabelled, pipeline.settings.cache), rows.own.memes
    prior = definitions = prior_for(memes, rows.labels, pipeline, collection, earlier)
    is_gated, is_asked = (
        rows.background and pipeline.settings.definitions.prior,
        questioner.is_ready_for(memes),
    )
    if prior is None and (is_gated or is_asked):
        definitions = _codebook(memes, rows.labels, pipeline).head()
    if definitions and is_asked:
        rows, answers = Pilot(questioner, definitions).with_labels(rows)
    return Start(rows, prior, definitions if is_gated else None, answers)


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
    return _codebook(rows, labels, pipeline).head(collection)


def _codebook(rows: Sequence[Meme], labels: LabelSpace, pipeline: Pipeline) -> Codebook:
    """Definitions that had seen the training rows would seem never to be wrong."""
    return Codebook(labels, pipeline, with_starter=not any(meme.is_invented for meme in rows))
