"""Reads a task's definitions and examples with the models that read its memes."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from textwrap import shorten

import numpy as np

from m3h_local.classifier.classifier import Classifier
from m3h_local.classifier.definitions.adaptation import FEWEST_MEMES, MOST_MEMES, adapted
from m3h_local.classifier.definitions.fitting import Background, fit_definitions, picture_map
from m3h_local.classifier.definitions.head import DefinitionsHead
from m3h_local.classifier.definitions.repeats import distinct_rows
from m3h_local.classifier.definitions.wording import sentences
from m3h_local.data.groups import assign_groups
from m3h_local.data.sources import load
from m3h_local.errors import M3HError
from m3h_local.label_space import LabelSpace
from m3h_local.notices import count, log, some
from m3h_local.records import Floats, Meme
from m3h_local.settings import Settings
from m3h_local.stages.features.blocks import TEXT, Features
from m3h_local.stages.features.choice import has_foreign_definitions
from m3h_local.stages.features.extractor import Extractor
from m3h_local.stages.features.picture import PhraseEncoder
from m3h_local.stages.pipeline import Pipeline
from m3h_local.tasks import Task, has_starter, starter_table, unrelated_captions


class Codebook:
    def __init__(
        self, labels: LabelSpace, pipeline: Pipeline, *, with_starter: bool = True, is_quiet: bool = False
    ) -> None:
        self.labels, self.outputs, self.pipeline = labels, labels.outputs, pipeline
        self._with_starter, self._is_quiet = with_starter, is_quiet

    def head(self, collection: Sequence[Meme] = ()) -> DefinitionsHead:
        """Adapted to a collection, if that is large enough. It compares pictures once some meme has one."""
        head = self._for_pictures if "picture" in self.pipeline.models else self.text_head
        if len(sample := representatives(collection)) < FEWEST_MEMES:
            return head
        features = self.pipeline.features(list(map(head.view_of, sample)), roles=("embedder", "picture"))
        features = features.take(np.flatnonzero(head.reads(features)))
        features = features.take(distinct_rows(features.memes))
        return adapted(head, features, self._background) if len(features.memes) >= FEWEST_MEMES else head

    def classifier(self, collection: Sequence[Meme] = ()) -> Classifier:
        if size := (head := self.head(collection)).adapted_to:
            log.info(
                f"The definitions were adapted to {count(size, 'meme')}, so a label depends on the others."
            )
        return Classifier.of_definitions(self.labels, head, self.pipeline.settings, self._examples)

    @cached_property
    def _starter(self) -> list[Meme]:
        return assign_groups(starter_of(self.outputs, self.pipeline.settings)) if self._with_starter else []

    @cached_property
    def _examples(self) -> Features | None:
        is_indexed = self.pipeline.settings.retrieval.index and self._starter
        return self._embedder.extract(self._starter) if is_indexed else None

    @property
    def _embedder(self) -> Extractor:
        self.pipeline.find_models()
        return self.pipeline.extractor("embedder")

    @cached_property
    def text_head(self) -> DefinitionsHead:
        own = [
            Meme(label, labels=(label,), ocr_text=caption)
            for label, captions in self.outputs.examples.items()
            for caption in captions
        ]
        examples = {meme.ocr_text: f"an example of {meme.id}" for meme in own}
        self._name_cut_text(self._embedder, self._definitions | examples)
        embed = partial(_embedded, self._embedder)
        return fit_definitions(self.outputs, [*self._starter, *own], self._background, embed)

    @cached_property
    def _for_pictures(self) -> DefinitionsHead:
        encoder = PhraseEncoder(self.pipeline.settings, self.pipeline.pool)
        if has_foreign_definitions(self.outputs):
            log.warning(
                f"Only the memes' text is compared with the definitions, since {encoder.stored.title} reads "
                "English alone. Definitions in English are compared with the pictures too."
            )
            return self.text_head
        if not encoder.can_read:
            (log.debug if self._is_quiet else log.warning)(
                "Only the memes' text is compared with the definitions. For their pictures, "
                f"{encoder.stored.title} would have to be a SigLIP model with its tokenizer."
            )
            return self.text_head
        self._name_cut_text(encoder, self._definitions)
        found = picture_map(self.outputs, unrelated_captions(), partial(_embedded, encoder))
        return replace(self.text_head, picture_map=found)

    @cached_property
    def _definitions(self) -> dict[str, str]:
        """What a notice calls each, by the text that the models are given."""
        read = sentences(self.outputs.defined_labels)
        return {text: f"the definition of {label}" for label, text in read.items()}

    def _name_cut_text(self, extractor: Extractor, titles: dict[str, str]) -> None:
        if not self._is_quiet and (endings := extractor.unread_endings(list(titles))):
            cuts = [
                f'{titles[text]}, from "{shorten(own, 50, placeholder="...")}"'
                for text, own in endings.items()
            ]
            log.warning(
                f"{extractor.stored.title} reads only the start of a long text, and cuts off {some(cuts)}. "
                "Shorten the text, or put its subject first."
            )

    @cached_property
    def _background(self) -> Background:
        return Background(_embedded(self._embedder, unrelated_captions()))


def starter_of(outputs: Task, settings: Settings) -> list[Meme]:
    memes = load(starter_table(outputs), outputs, settings).memes if has_starter(outputs) else []
    return list(map(TEXT.of, memes))


def representatives(memes: Sequence[Meme]) -> list[Meme]:
    """Some of a collection to adapt to, without reposts or repeats. The order of its rows plays no part."""
    usable = sorted((m for m in memes if not m.error), key=lambda m: (m.group, m.image_hash, m.ocr_text))
    originals = list({meme.group: meme for meme in usable}.values())
    return [originals[row] for row in distinct_rows(originals)[:MOST_MEMES]]


def _embedded(extractor: Extractor, phrases: Sequence[str]) -> Floats:
    features = extractor.extract([Meme(phrase, ocr_text=phrase) for phrase in phrases])
    if error := next((meme.error for meme in features.memes if meme.error), None):
        raise M3HError(f"{extractor.stored.title} failed on the task's definitions ({error}). Try again.")
    return features.blocks[extractor.blocks[0]]
