"""Reads memes, takes their features to a classifier, and makes predictions of its verdicts."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from itertools import compress

import numpy as np

from m3h_local.api.basis import classifier_of, settings_for_definitions
from m3h_local.api.codebook import Codebook
from m3h_local.api.prediction import checks, triage
from m3h_local.api.prediction.rows import outcomes, prediction
from m3h_local.api.prediction.screen import Screen
from m3h_local.classifier.classifier import Classifier
from m3h_local.classifier.run.continuation import revisions, settings_to_predict
from m3h_local.classifier.run.recording import run_of
from m3h_local.classifier.run.store import Run
from m3h_local.classifier.styles import attributed
from m3h_local.errors import Miss
from m3h_local.label_space import LabelSpace
from m3h_local.notices import count, log
from m3h_local.records import BY_DEFINITIONS, Meme, Prediction
from m3h_local.runtime.pool import ModelPool
from m3h_local.runtime.ranks import ALONE, Ranks
from m3h_local.settings import Settings
from m3h_local.stages.cache.chunks import Progress, in_chunks
from m3h_local.stages.features.blocks import Features
from m3h_local.stages.pipeline import Pipeline
from m3h_local.stages.reposts import grouped
from m3h_local.tasks import Task


class Predictor:
    """With no run, it uses the task's definitions. A missing model fails when it is built."""

    def __init__(
        self, run: Run | None, task: Task, machine: Settings, *, keep_reasoner: bool = False
    ) -> None:
        settings = settings_to_predict(run, machine) if run else settings_for_definitions(task, machine)
        self.pipeline = Pipeline(settings, ModelPool(revisions(run, settings)), keep_reasoner=keep_reasoner)
        self.pipeline.find_models()
        self.settings, self._run, self._screen = settings, run, Screen(self.pipeline, machine)
        self._codebook, self._warn_once = (
            Codebook(LabelSpace.with_none(task), self.pipeline),
            cache(log.warning),
        )
        self._stored = run and classifier_of(run, self.pipeline)
        if self._stored and self._stored.basis == "definitions":
            log.warning(BY_DEFINITIONS)

    def predict(self, memes: Sequence[Meme], ranks: Ranks = ALONE) -> tuple[list[Prediction], Run | None]:
        """One prediction for each meme, in order, and the run that made them.

        Ranks share OCR and reasoning. The first does the rest, and the others get nothing.
        """
        memes, classifier = self._read(memes, ranks)
        if classifier is None:
            return [], None
        run = self._run or run_of(classifier, self.settings, self.pipeline.models)
        predictions, progress = list[Prediction](), Progress("Classified", len(memes))
        for part in in_chunks(memes):
            features, listed = self.features(part, classifier), self.settings.retrieval.neighbors
            flags = (
                self._screen.flags(replace(features, memes=part)).tolist()
                if self.settings.flag_sensitive
                else [None] * len(part)
            )
            found = outcomes(classifier, part, features, classifier.predict(features, listed), listed)
            for meme, flag, outcome in zip(part, flags, found, strict=True):
                predictions.append(
                    prediction(meme, **outcome, sensitive=flag, training_labels=run.training_labels(meme))
                )
            progress.report(len(predictions))
        return predictions, run

    def features(self, memes: Sequence[Meme], classifier: Classifier | None = None) -> Features:
        """Of memes that have been read, as the classifier is shown them."""
        self.pipeline.find_models(memes)
        classifier, run = classifier or self._classifier(), self._run
        features = self.pipeline.features(list(map(classifier.view_of, memes)))
        if run:
            for notice in checks.model_notices(run, self.pipeline.models):
                self._warn_once(notice)
            checks.check_widths(run, self.pipeline, features)
        return checks.readable(classifier, features, bool(run and "picture" not in run.manifest.models))

    def finished(self, memes: Sequence[Meme]) -> list[Meme]:
        """The memes whose slow work is cached: OCR and reasoning if they need those, else every stage."""
        classifier, supplied = self._classifier(), self.pipeline.as_supplied(memes)
        self.pipeline.find_models(memes)
        textual = [row for row, meme in enumerate(supplied) if not self.pipeline.needs_model(meme)]
        for row in textual:
            supplied[row] = classifier.view_of(supplied[row])
        is_done = np.array(self.pipeline.finished(supplied))
        if self._run and self._run.bart_files:
            looking_up = classifier_of(self._run, self.pipeline, only_looks_up=True)
            for rows in in_chunks([row for row in textual if is_done[row]]):
                failures = looking_up.predict(self.features([supplied[row] for row in rows])).failures
                is_done[[rows[at] for at, own in failures.items() if isinstance(own, Miss)]] = False
        return list(compress(memes, is_done))

    def _classifier(self, collection: Sequence[Meme] = ()) -> Classifier:
        """A run takes nothing from the collection that it labels."""
        return self._stored or self._codebook.classifier(
            collection if self.settings.definitions.adapt else ()
        )

    def _read(self, memes: Sequence[Meme], ranks: Ranks) -> tuple[list[Meme], Classifier | None]:
        """The memes with their text, reasoning and groups; and on the first rank, their classifier."""
        settings, pipeline, supplied = self.settings, self.pipeline, self._supplied(memes)
        memes = [
            replace(m, reasoning_source=own.reasoning_source) for m, own in zip(memes, supplied, strict=True)
        ]
        pipeline.find_models(memes, ranks)
        is_selective = settings.reasoner.engine != "none" and settings.reason_for != "all"
        if not is_selective:
            triage.announce_savings(
                pipeline, supplied, lambda read, choice: self._chosen(read, self._classifier(), choice), ranks
            )
        elif settings.reason_for == "relevant" and not self._classifier().labels.can_say_none:
            self._warn_once(triage.ALL_ARE_RELEVANT)
        read, classifier = pipeline.read(memes, ranks, text_only=is_selective, quiet=is_selective), None
        if ranks.is_first:
            classifier = self._classifier(read := grouped(read, settings.cache))
            if not self._run and classifier.definitions and (size := classifier.definitions.adapted_to):
                log.info(
                    f"The definitions were adapted to {count(size, 'meme')}, "
                    "so a label depends on the others."
                )
        if is_selective:
            rows = ranks.from_first(
                lambda: self._chosen(read, classifier, settings.reason_for) if classifier else []
            )
            read = triage.reasoned(pipeline, memes, read, rows, ranks)
        return read, classifier

    def _supplied(self, memes: Sequence[Meme]) -> list[Meme]:
        """With each source of reasoning under the name by which the run knows it."""
        reasoning, supplied = self.pipeline.reasoning, self.pipeline.as_supplied(memes)
        if self._run and self._run.styles:
            supplied = attributed(supplied, self._run.styles)
        sources = {
            reasoning.reasoner.source if reasoning.inputs(meme) else meme.reasoning_source or "none"
            for meme in supplied
            if not meme.error and (meme.image or meme.ocr_text or any(meme.sections))
        }
        for notice in checks.source_notices(self._stored, sources) if self._stored else ():
            self._warn_once(notice)
        return supplied

    def _chosen(self, read: Sequence[Meme], classifier: Classifier, reason_for: str) -> list[int]:
        verdicts = (classifier.predict(self.features(part, classifier)) for part in in_chunks(read))
        return [
            *np.flatnonzero(
                np.concatenate([triage.worth_reasoning(classifier, own, reason_for) for own in verdicts])
            ).tolist()
        ]
