"""Finds, among the posts that were classified, those that a person has labelled."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from m3h_local.data.labels import LeftOut, resolve_labels
from m3h_local.data.sources import Loaded
from m3h_local.errors import M3HError
from m3h_local.notices import count, log, some
from m3h_local.records import Meme, Prediction
from m3h_local.reports.prevalence import FEWEST_LABELLED
from m3h_local.tasks import Task

# Standard errors by which a random sample's confidence hardly ever differs from the rest's.
SKEW_LIMIT = 3.5


def true_labels(sample: Loaded, posts: Sequence[Meme], task: Task) -> dict[int, tuple[str, ...]]:
    """By position among the posts."""
    sample.require_labels()
    labelled = _with_known_labels(sample, task)
    by_id = {post.id: position for position, post in reversed(list(enumerate(posts)))}
    by_picture = {post.image_hash: position for position, post in enumerate(posts) if post.image_hash}
    truth, strays = {}, []
    for meme in labelled:
        position = None if sample.unnamed else by_id.get(meme.id)
        if position is None or len({meme.image_hash, posts[position].image_hash} - {""}) > 1:
            position = by_picture.get(meme.image_hash)
        if position is None:
            strays.append(meme.id)
        else:
            truth[position] = meme.labels
    if not truth:
        sample.require_ids()
    if len(truth) < FEWEST_LABELLED:
        raise M3HError(
            f"{sample.name} labels {len(truth)} of these posts, by id or picture, and a correction needs "
            f"{FEWEST_LABELLED}. Label a random sample of them; their ids are {some(sorted(by_id), 3)}."
        )
    if strays:
        log.warning(f"Not used, as they are not among the posts: {some(strays)} of {sample.name}.")
    return truth


def confidence(row: Prediction, task: Task) -> float:
    """The score of the label; with several a meme, that of the least sure yes or no."""
    if not task.multi_label:
        return max(row.scores[label] for label in row.labels or row.scores)
    return min(score if label in row.labels else 1 - score for label, score in row.scores.items())


def looks_picked(rows: Sequence[Prediction], truth: Mapping[int, object], task: Task) -> bool:
    """A person who mends the least certain labels has not drawn a random sample."""
    sureness = {at: confidence(row, task) for at, row in enumerate(rows) if row.status == "ok"}
    everyone, sampled = np.array(list(sureness.values())), [sureness[at] for at in truth if at in sureness]
    if not sampled or len(sampled) == len(everyone):
        return False
    error = everyone.std() * np.sqrt(1 / len(sampled) - 1 / len(everyone))
    return bool(abs(np.mean(sampled) - everyone.mean()) > SKEW_LIMIT * error + 1e-9)


def _with_known_labels(sample: Loaded, task: Task) -> list[Meme]:
    """A post with none of the task's labels is part of the denominator."""
    left_out = LeftOut()
    labelled = resolve_labels(sample.memes, task, sample.name, left_out)
    others = [meme for memes in left_out.by_reason.values() for meme in memes]
    if blank := sum(not meme.labels for meme in others):
        fate = "as holding none of the labels" if task.multi_label else "as not yet labelled"
        log.warning(f"{sample.name} has {count(blank, 'row')} with a blank label, taken {fate}.")
    return labelled + [replace(meme, labels=()) for meme in others if meme.labels or task.multi_label]
