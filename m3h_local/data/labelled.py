"""Chooses the rows of labelled data that may be trained and validated on."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from m3h_local.data.groups import by_id
from m3h_local.data.labels import LeftOut, resolve_labels
from m3h_local.data.loaded import Loaded
from m3h_local.errors import M3HError
from m3h_local.notices import count, log, some
from m3h_local.records import BLIND, PREDICTED, Meme
from m3h_local.tasks import Task

REPOST = "in validation but a repost of a training row"
DISPUTED = "where the rows for one meme disagree (settle its label, and keep one row)"
Identity = TypeVar("Identity")


def labelled_memes(source: Loaded, task: Task, left_out: LeftOut) -> list[Meme]:
    source.require_labels()
    memes = resolve_labels(source.memes, task, source.name, left_out)
    return list(agreed((((m.id, m.image_hash or m.ocr_text), m) for m in memes), left_out).values())


def agreed(rows: Iterable[tuple[Identity, Meme]], left_out: LeftOut) -> dict[Identity, Meme]:
    """One row for each key. Where two coders' rows for a meme disagree, neither is known to be right."""
    by_key = defaultdict[Identity, list[Meme]](list)
    for key, meme in rows:
        by_key[key].append(meme)
    settled = {key: own[0] for key, own in by_key.items() if len({meme.labels for meme in own}) == 1}
    for key, own in by_key.items():
        for meme in own[1:] if key in settled else own:
            left_out.add("a second row for one meme" if key in settled else DISPUTED, meme)
    return settled


def scorable_memes(source: Loaded, task: Task, left_out: LeftOut) -> list[Meme]:
    source.require_true_labels()
    return labelled_memes(source, task, left_out)


def trainable_memes(source: Loaded, task: Task, left_out: LeftOut) -> list[Meme]:
    """A blind sample could no longer measure a run that had learnt it."""
    memes = labelled_memes(source, task, left_out)
    if memes and all(meme.review == BLIND for meme in memes):
        raise M3HError(
            f"{source.name} is a blind sample, which is never trained on. "
            "Give it to `m3h evaluate` or to --labelled."
        )
    if any(meme.review == PREDICTED for meme in memes):
        log.warning(
            f"{source.name} holds predictions, so the scores of training measure agreement with those, and "
            "not accuracy. If a person has checked every row, pass --column labels=labels."
        )
    return left_out.keep_usable(memes, lambda meme: "in a blind sample" if meme.review == BLIND else "")


def without_reposts(validation: list[Meme], training: list[Meme], left_out: LeftOut) -> list[Meme]:
    """A repost of a training row would reward memorising it."""
    trained = {meme.group for meme in training}
    return left_out.keep_usable(validation, lambda meme: REPOST if meme.group in trained else "")


def check_labels(memes: Sequence[Meme], name: str) -> None:
    present = sorted({label for meme in memes for label in meme.labels})
    if len(present) < 2:
        raise M3HError(
            f"Training needs two labels or more, but found {', '.join(present) or 'no row'} in {name}. "
            "See what is left out with `m3h inspect`. If it is sorted by label, use --sample, not --limit."
        )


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


def same_memes(memes: Sequence[Meme], others: Sequence[Meme]) -> Iterator[tuple[Meme, Meme]]:
    """The pairs with the same picture or, where either has none, the same id and text."""
    pictures = {meme.image_hash: meme for meme in others if meme.image_hash}
    captions = {(meme.id, meme.ocr_text): meme for meme in others if meme.ocr_text}
    for meme in memes:
        other = pictures.get(meme.image_hash) or captions.get((meme.id, meme.ocr_text))
        if other and not meme.has_another_picture(other):
            yield meme, other
