"""Takes labelled memes through the stages, to the rows that a classifier is fitted to."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from m3h_local.api.training.encoder_trial import is_encoder_idle
from m3h_local.classifier.run.training_data import TrainingData
from m3h_local.classifier.training_set import TrainingSet
from m3h_local.data.labelled import without_reposts
from m3h_local.data.labels import LeftOut
from m3h_local.errors import M3HError
from m3h_local.label_space import LabelSpace
from m3h_local.records import Meme, checked_for_words
from m3h_local.runtime.ranks import ALONE, Ranks
from m3h_local.stages.features.blocks import Features
from m3h_local.stages.pipeline import Pipeline
from m3h_local.stages.reposts import grouped

FEWEST_IN_BACKGROUND = 5


def usable_splits(
    splits: Mapping[str, Sequence[Meme]], pipeline: Pipeline, left_out: LeftOut
) -> dict[str, list[Meme]]:
    """Groups memes that have been read across their splits, and leaves out those that cannot serve."""
    memes = iter(grouped([meme for part in splits.values() for meme in part], pipeline.settings.cache))
    parts = {split: [next(memes) for _ in part] for split, part in splits.items()}
    parts |= {split: left_out.keep_usable(part) for split, part in parts.items() if split != "background"}
    if "validation" in parts:
        parts["validation"] = without_reposts(parts["validation"], parts["training"], left_out)
    return parts


def read_all(data: TrainingData, pipeline: Pipeline, ranks: Ranks = ALONE) -> TrainingData:
    """What a view or the background supplies is never redone."""
    memes = pipeline.read([*data.labelled, *data.validation], ranks)
    return TrainingData(
        labelled=memes[: len(data.labelled)],
        validation=memes[len(data.labelled) :],
        views=list(map(checked_for_words, pipeline.read(data.views, ranks, redo=False, quiet=True))),
        background=pipeline.read(data.background, ranks, text_only=True, redo=False),
    )


def training_set(
    data: TrainingData, labels: LabelSpace, pipeline: Pipeline, left_out: LeftOut, ranks: Ranks = ALONE
) -> TrainingSet:
    """Of data that has been read."""
    splits = {"training": data.labelled, "validation": data.validation, "background": data.background}
    training, validation, background = usable_splits(splits, pipeline, left_out).values()
    original = {meme.id: meme for meme in training + validation}
    # A view shows its meme's picture, and its text if it has none.
    views = [
        replace(
            view,
            ocr_text=view.ocr_text or own.ocr_text,
            post_text=own.post_text,
            image=own.image,
            image_hash=own.image_hash,
            vectors={**view.vectors, **own.vectors},
        )
        for view in data.views
        if (own := original.get(view.id))
    ]
    rows = TrainingSet.of(labels, Features(training + validation), len(training)).with_extra_views(views)
    if not any(meme.reasoning_source for meme in rows.training.memes if not meme.error):
        rows = replace(rows, features=rows.features.without_reasoning())
    if is_encoder_idle(rows, pipeline, ranks):
        pipeline.go_without("encoder")
    features = pipeline.features([*rows.memes, *background], ranks).checked()
    rows = replace(rows, features=features.take(range(len(rows))))
    for meme, view in zip(rows.memes, rows.view, strict=True):
        if meme.error:
            left_out.add(f"in a view, where {meme.error}" if view == "extra" else meme.error, meme)
    off_topic = features.take(range(len(rows), len(features.memes)))
    rows = rows.without(np.array([bool(meme.error) for meme in rows.memes], dtype=bool))
    return replace(rows, background=_usable_background(off_topic, rows, left_out) if background else None)


def _usable_background(features: Features, labelled: TrainingSet, left_out: LeftOut) -> Features:
    """A scrape that serves as background may hold the labelled memes too."""
    groups, kept = set(labelled.group), []
    for row, meme in enumerate(features.memes):
        if meme.error or meme.group in groups:
            left_out.add(f"in the background, where {meme.error or 'it reposts a labelled meme'}", meme)
        else:
            kept.append(row)
    if len(kept) < FEWEST_IN_BACKGROUND:
        left_out.announce()
        raise M3HError(
            f"--background has {len(kept)} usable memes; it needs {FEWEST_IN_BACKGROUND}. Add some."
        )
    usable, own = features.take(kept), labelled.features
    if not any(usable.have(part).any() and own.have(part).any() for part in ("text", "picture")):
        raise M3HError("The background and the labelled memes share neither text nor pictures. Give another.")
    return usable
