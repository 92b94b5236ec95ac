"""The definitions from which training starts."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from m3h_local.api.codebook import Codebook, representatives
from m3h_local.classifier.definitions.adaptation import FEWEST_MEMES
from m3h_local.classifier.definitions.head import DefinitionsHead
from m3h_local.classifier.run.store import Run
from m3h_local.data.loaded import Data, Loaded, Source
from m3h_local.data.sources import load
from m3h_local.errors import M3HError
from m3h_local.notices import log
from m3h_local.records import Meme
from m3h_local.runtime.ranks import Ranks
from m3h_local.settings import Settings
from m3h_local.stages.features.blocks import TEXT
from m3h_local.stages.features.registry import Extractors
from m3h_local.stages.pipeline import Pipeline
from m3h_local.stages.reposts import grouped
from m3h_local.tasks import Task


def load_unlabelled(data: Data | Source, task: Task, settings: Settings) -> Loaded:
    if not _has_prior(settings):
        raise M3HError("--unlabelled adapts the linear head's prior, and these settings have none. Drop it.")
    return load(data, task, settings, with_labels=False)


def definitions_prior(
    outputs: Task,
    extractors: Extractors,
    training: Sequence[Meme],
    unlabelled: Loaded | None,
    ranks: Ranks,
    earlier: Run | None = None,
) -> tuple[DefinitionsHead | None, int]:
    """The prior, and the number of memes that it was adapted to. Only the first rank gets it."""
    if not _has_prior(settings := extractors.settings):
        return None, 0
    pipeline = Pipeline(settings.updated({"redo": []})).text_only
    memes = pipeline.complete(unlabelled.memes, ranks, keep_pictures=True) if unlabelled else []
    if not ranks.is_first:
        return None, 0
    # A prior that had seen the training rows would seem never to be wrong.
    codebook = Codebook(outputs, extractors, with_starter=not any(meme.is_invented for meme in training))
    if unlabelled is None:
        return _adapted_earlier(earlier, outputs, extractors) or (codebook.head(), 0)
    sample = list(map(TEXT.of, representatives(grouped(memes, settings.cache))))
    head, size = codebook.adapted_to(extractors.for_definitions(sample, unlabelled.vectors))
    if not size:
        log.warning(
            f"{unlabelled.name} has fewer than {FEWEST_MEMES} usable memes, so nothing is adapted to it."
        )
    return head, size


def _adapted_earlier(
    run: Run | None, outputs: Task, extractors: Extractors
) -> tuple[DefinitionsHead, int] | None:
    """A run does not keep the memes that its definitions were adapted to, but it keeps the outcome."""
    if run is None or not run.manifest.adapted_to:
        return None
    head = run.definitions or (run.linear and run.linear.prior and run.linear.prior.definitions)
    then, now = run.manifest.models, extractors.models
    shared = {"embedder", "picture"} & then.keys() & now.keys()
    is_same_task = run.manifest.task.with_none().model_dump_json() == outputs.with_none().model_dump_json()
    if not (head and is_same_task and all(then[role].revision == now[role].revision for role in shared)):
        log.warning(
            "The run's adapted definitions do not suit this task or these models. Pass --unlabelled DATA."
        )
        return None
    names = [*outputs.defined_labels, *filter(None, [outputs.catch_all])]
    columns = np.array(list(map(list(outputs.labels).index, names)), np.float32)
    return replace(head, columns=columns), run.manifest.adapted_to


def _has_prior(settings: Settings) -> bool:
    return settings.definitions.prior and settings.classifier.head != "bart"
