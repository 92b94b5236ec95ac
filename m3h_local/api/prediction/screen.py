"""Finds the memes that may show self-harm, whatever the task, so that a page can blur them."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from m3h_local.api.codebook import Codebook
from m3h_local.data.sensitive_words import is_suggestive, names_self_harm
from m3h_local.label_space import LabelSpace
from m3h_local.records import Meme
from m3h_local.settings import Settings
from m3h_local.stages.features.blocks import PICTURE, TEXT_EMBEDDING, Features
from m3h_local.stages.features.picture import PictureEncoder
from m3h_local.stages.pipeline import Pipeline
from m3h_local.tasks import Task, built_in_task

LABEL = "Self-Harm"
# Any gloomy caption matches it somewhat, so it must beat every other symptom's match, and this one.
LEAST_RIVAL = 2.3
SUGGESTIVE_WORD_WEIGHT = 1.7
TEXT_CUTOFF, PICTURE_CUTOFF = 0.12, 3.7
_SIGHTS = (
    "a noose",
    "a person hanging from a rope",
    "a person holding a gun to their own head",
    "cuts on a person's wrist",
    "a razor blade with blood",
    "a person about to jump from a bridge or a roof",
    "a person swallowing a handful of pills",
    "a meme about suicide",
)
SIGHTS = Task(name="sights", labels={sight: f"The meme shows {sight}." for sight in _SIGHTS})


class Screen:
    def __init__(self, pipeline: Pipeline, machine: Settings) -> None:
        self._pipeline = self._for_pictures = pipeline
        if not PictureEncoder.is_wanted(pipeline.settings):  # It is lent the machine's picture model.
            lent = {"picture.model": machine.picture.model, "classifier.head": "linear", "encoder.model": ""}
            self._for_pictures = Pipeline(pipeline.settings.updated(lent, chosen=False), pipeline.pool)

    def flags(self, memes: Sequence[Meme], features: Features) -> list[bool | None]:
        if not self._pipeline.settings.flag_sensitive:
            return [None] * len(memes)
        flagged = np.array([names_self_harm((meme.text, *meme.sections)) for meme in memes], dtype=bool)
        if (has_text := features.have("text")).any():
            captions = Features(memes, {TEXT_EMBEDDING: features.blocks[TEXT_EMBEDDING]})
            matches = self._symptoms.text_head.matches(captions)
            column = list(self._symptoms.outputs.labels).index(LABEL)
            others = np.delete(matches, column, axis=1).max(axis=1).clip(LEAST_RIVAL)
            words = SUGGESTIVE_WORD_WEIGHT * np.array([is_suggestive(meme.text) for meme in memes])
            flagged |= has_text & (matches[:, column] - others + words > TEXT_CUTOFF)
        if PICTURE not in features.blocks:
            self._for_pictures.find_models(memes)
            features = self._for_pictures.features(memes, roles=["picture"])
        if PICTURE in features.blocks and features.have("picture").any():
            blocks = {
                TEXT_EMBEDDING: np.zeros((len(memes), 0), np.float32),
                PICTURE: features.blocks[PICTURE],
            }
            flagged |= self._sights.head().matches(Features(memes, blocks)).max(axis=1) > PICTURE_CUTOFF
        # Writing that was not read has not been screened.
        return [
            own or (None if m.unread_text else False) for m, own in zip(memes, flagged.tolist(), strict=True)
        ]

    @cached_property
    def _symptoms(self) -> Codebook:
        return Codebook(LabelSpace(built_in_task("depression")), self._pipeline)

    @cached_property
    def _sights(self) -> Codebook:
        return Codebook(LabelSpace(SIGHTS), self._for_pictures, is_quiet=True)
