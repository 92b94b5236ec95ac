"""Finds, among the posts that were classified, those that a person has labelled."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import bdtrc, chdtrc, expit, logit

from m3h_local.analysis.prevalence import FEWEST_LABELLED, Posts, numbered
from m3h_local.data.groups import normalised_words
from m3h_local.data.labelled import agreed
from m3h_local.data.labels import LeftOut, resolve_labels
from m3h_local.data.loaded import Loaded
from m3h_local.errors import M3HError
from m3h_local.notices import count, log, some
from m3h_local.records import BLIND, PICKED, Indicators, Meme, Post, Prediction
from m3h_local.tasks import Task

# Standard errors by which a random sample's confidence hardly ever differs from the rest's.
SKEW_LIMIT, MOST_COMPARED = 3.5, 50_000
LEAST_CHANCE = 1e-4


class Sample(NamedTuple):
    # By position among the posts.
    labels: Mapping[int, Sequence[str]]
    # Whether the labelling page drew it, and showed no suggestion.
    is_blind: bool = False
    # Its rows that have no label.
    blank: int = 0


def true_labels(sample: Loaded, posts: Sequence[Post], task: Task) -> Sample:
    sample.require_true_labels()
    labelled, left_out = _with_known_labels(_drawn_at_random(sample), task), LeftOut()
    by_id = {post.id: position for position, post in reversed(list(enumerate(posts)))}
    by_picture = {post.image_hash: position for position, post in enumerate(posts) if post.image_hash}
    found, strays = [], []
    for meme in labelled:
        position = None if sample.unnamed else by_id.get(meme.id)
        if position is None or not _may_be_same(meme, posts[position]):
            position = by_picture.get(meme.image_hash)
        if position is None:
            strays.append(meme.id)
        else:
            found.append((position, meme))
    truth = {position: meme.labels for position, meme in agreed(found, left_out).items()}
    left_out.announce()
    if not found:
        sample.require_ids()
    if len(truth) < FEWEST_LABELLED:
        raise M3HError(
            f"{sample.name} labels {len(truth)} of these posts, by id or picture, and a correction needs "
            f"{FEWEST_LABELLED}. Label a random sample of them; their ids are {some(sorted(by_id), 3)}."
        )
    if strays:
        log.warning(f"Not used, as no post has their picture, or their id: {some(strays)} of {sample.name}.")
    return Sample(
        truth, all(meme.review == BLIND for _, meme in found), sum(not meme.labels for meme in sample.memes)
    )


def _may_be_same(one: Meme, other: Post) -> bool:
    """Two folders, or two versions of a table, may use one id for two memes."""
    if one.image_hash and other.image_hash:
        return one.image_hash == other.image_hash
    # A row's number names another meme once the table is sorted or added to.
    if one.image_hash or other.image_hash or not (one.id.isdecimal() and one.ocr_text and other.ocr_text):
        return True
    return normalised_words(one.ocr_text) == normalised_words(other.ocr_text)


def confidence(row: Prediction, task: Task) -> float:
    """The score of the label; with several a meme, a half where some score is right at its threshold."""
    if not task.multi_label:
        return max(row.scores[label] for label in row.labels or row.scores)
    pairs = [(score, (row.thresholds or {}).get(label, 0.5)) for label, score in row.scores.items()]
    return float(expit(np.abs(np.diff(logit(np.clip(pairs, 1e-6, 1 - 1e-6)))).min()))


def with_thresholds(rows: Sequence[Prediction], task: Task) -> Sequence[Prediction]:
    """Earlier releases wrote none. Each lies between the scores that were refused and those that passed."""
    if not task.multi_label or any(row.thresholds for row in rows):
        return rows
    thresholds = {}
    for label in task.labels:
        scores = [(row.scores[label], label in row.labels) for row in rows if label in row.scores]
        refused, passed = ([score for score, is_given in scores if is_given == own] for own in (False, True))
        highest, lowest = max(refused, default=0.0), min(passed, default=1.0)
        thresholds[label] = (highest + lowest) / 2 if refused and passed else min(max(0.5, highest), lowest)
    return [replace(row, thresholds=thresholds) if row.scores else row for row in rows]


def looks_picked(rows: Sequence[Prediction], truth: Mapping[int, object], task: Task) -> bool:
    """A person who mends the least certain labels has not drawn a random sample."""
    places = [at for at, row in enumerate(rows) if row.status == "ok" and not row.training_labels]
    sampled = [confidence(rows[at], task) for at in places if at in truth]
    if not sampled or len(sampled) == len(places):
        return False
    everyone = np.array([confidence(rows[at], task) for at in places[:: 1 + len(places) // MOST_COMPARED]])
    error = everyone.std() * np.sqrt(1 / len(sampled) - 1 / len(places))
    return bool(abs(np.mean(sampled) - everyone.mean()) > SKEW_LIMIT * error + 1e-9)


def is_lopsided(is_sampled: Indicators, parts: Sequence[str]) -> bool:
    """Whether the sample is spread over the parts as a random one hardly ever is, by Pearson's test."""
    numbers = numbered(parts)
    # Small parts count as one.
    numbers = np.where(np.bincount(numbers)[numbers] * is_sampled.mean() >= 3, numbers + 1, 0)
    expected, found = np.bincount(numbers) * is_sampled.mean(), np.bincount(numbers, is_sampled)
    squares = ((found - expected) ** 2 / expected.clip(3)).sum()
    return bool(chdtrc(max(1, (expected > 0).sum() - 1), squares) < LEAST_CHANCE)


def check_sample(sample: Sample, posts: Posts) -> None:
    """Refuses one that would give wrong estimates."""
    sampled, known = posts.sampling.is_sampled, posts.sampling.is_known
    if not posts.can_correct:
        raise M3HError(
            f"A correction needs {FEWEST_LABELLED} sampled posts that were classified and that the run "
            f"was not trained on, and --labelled has {sampled.sum()}. Label more with `m3h label --blind`."
        )
    learnt = int((np.isin(posts.places, list(sample.labels)) & known).sum())
    if learnt and bdtrc(learnt - 1, learnt + sampled.sum(), known.mean()) < 10 * LEAST_CHANCE:
        raise M3HError(
            f"The run was trained on {learnt:,} of the sample's posts, far more than chance would give. "
            "So the sample no longer shows its errors. Use the predictions of a run that has not learnt "
            "from it, or draw another with `m3h label --blind --seed 1`."
        )
    chance_of_no_none = posts.predicted[:, -1].mean() ** sampled.sum()
    if sample.blank and posts.truth[sampled, -1].all() and chance_of_no_none < 10 * LEAST_CHANCE:
        raise M3HError(
            f"The sample has {count(sample.blank, 'blank label')} and no post labelled none, though the "
            "classifier finds many. A blank means not yet labelled. Write none where you meant it, and "
            "delete the other blank rows."
        )


def _drawn_at_random(sample: Loaded) -> Loaded:
    """A table of corrections says how each row came to be labelled."""
    picked = [meme for meme in sample.memes if meme.review in PICKED]
    if len(picked) == len(sample.memes):
        raise M3HError(
            f"{sample.name} holds hand-picked memes, which are no random sample and would give wrong shares. "
            "Draw one with `m3h label --blind`."
        )
    if picked:
        log.warning(
            f"{sample.name} has {count(len(picked), 'hand-picked row')}, and only its others are used."
        )
        return replace(sample, memes=[meme for meme in sample.memes if meme.review not in PICKED])
    return sample


def _with_known_labels(sample: Loaded, task: Task) -> list[Meme]:
    """A post whose label the task ignores is part of the denominator."""
    left_out = LeftOut()
    labelled = resolve_labels(sample.memes, task, sample.name, left_out)
    for reason in [own for own in left_out.by_reason if own.startswith("ignored label")]:
        labelled += [replace(meme, labels=()) for meme in left_out.by_reason.pop(reason)]
    left_out.announce()
    return labelled
