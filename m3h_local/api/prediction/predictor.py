"""Reads memes, takes their features to a classifier, and makes predictions of its verdicts."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from itertools import compress

import numpy as np

from m3h_local.api.asking.questioner import Questioner
from m3h_local.api.basis import classifier_of, settings_for_definitions
from m3h_local.api.codebook import Codebook
from m3h_local.api.prediction import triage
from m3h_local.api.prediction.answering import Answered, answered
from m3h_local.api.prediction.checks import features_for, language_notices, model_notices, source_notices
from m3h_local.api.prediction.rows import outcomes, prediction
from m3h_local.api.prediction.screen import Screen
from m3h_local.api.prediction.triage import Triage
from m3h_local.classifier.classifier import Classifier
from m3h_local.classifier.run.continuation import revisions, settings_to_predict
from m3h_local.classifier.run.recording import run_of
from m3h_local.classifier.run.store import Run
from m3h_local.classifier.styles import attributed
from m3h_local.data.posts import require_post_text
from m3h_local.errors import Miss
from m3h_local.label_space import LabelSpace
from m3h_local.notices import log
from m3h_local.records import BY_DEFINITIONS, Meme, Prediction
from m3h_local.runtime.pool import ModelPool
from m3h_local.runtime.ranks import ALONE, Ranks
from m3h_local.settings import Settings
from m3h_local.stages.cache.chunks import Progress, in_chunks
from m3h_local.stages.features.blocks import Features
from m3h_local.stages.pipeline import Pipeline
from m3h_local.stages.reposts import grouped
from m3h_local.stages.supplied import announce_unread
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
        self._machine = machine
        self._codebook = Codebook(LabelSpace.with_none(task), self.pipeline)
        self._stored, self._warn_once = run and classifier_of(run, self.pipeline), cache(log.warning)
        self.labels = (self._stored or self._codebook).labels
        if self._stored and self._stored.basis == "definitions":
            log.warning(BY_DEFINITIONS)

    def predict(
        self, memes: Sequence[Meme], ranks: Ranks = ALONE, *, waits: bool = True
    ) -> tuple[list[Prediction], Run | None]:
        """One prediction for each meme, in order, and the run that made them.

        Ranks share OCR, answers and reasoning. The first does the rest, and the others get nothing.
        Unless it `waits`, it goes without the answers and the selected reasoning that are not cached.
        """
        settings, pipeline = self.settings, self.pipeline
        given, is_selective = self._checked(memes, ranks), self.is_selective(memes)
        questioner = Questioner(self.labels.outputs, pipeline, waits=waits)
        stored = self._stored and questioner.checked(self._stored, memes)
        if not stored:
            ranks.from_first(lambda: questioner.is_ready_for(memes))  # A missing model fails now.
        read = pipeline.read(given, ranks, text_only=is_selective, quiet=is_selective)
        self._follow_languages(read, ranks)

        def with_answers() -> Answered:
            collection = grouped(read, settings.cache)
            return answered(questioner, stored or self._classifier(collection), self._run, collection)

        found = questioner.led(ranks, with_answers)
        read, classifier = (found.memes, found.classifier) if found else (read, None)
        if is_selective:
            read = Triage(pipeline, ranks, self._run, classifier).reasoned(given, read, waits=waits)
        pipeline.free_reasoner()
        if questioner.has_gaps and not waits:
            log.warning(
                "Some of the reasoner's answers are not cached yet, so a few of these labels may change."
            )
        if not (found and classifier):
            return [], None
        run = self._run or run_of(classifier, pipeline.settings, pipeline.models)
        predictions, progress = list[Prediction](), Progress("Classified", len(read))
        for part in in_chunks(read):
            features = features_for(classifier, self._run, pipeline, part)
            verdicts = classifier.predict(features, settings.retrieval.neighbors)
            decided = outcomes(classifier, part, features, verdicts, settings.retrieval.neighbors)
            for meme, outcome, flag in zip(part, decided, self._screen.flags(part, features), strict=True):
                outcome |= {
                    "training_labels": run.training_labels(meme),
                    "answers": found.probabilities(meme),
                }
                predictions.append(prediction(meme, **outcome, sensitive=flag))
            progress.report(len(predictions))
        return predictions, run

    def is_selective(self, memes: Sequence[Meme]) -> bool:
        """Whether the memes are labelled first, to choose those that are worth reasoning about."""
        settings = self.settings
        if settings.reasoner.engine == "none" or settings.reason_for == "all":
            return False
        return "reason_for" in settings.chosen or (
            self.labels.can_say_none
            and any(map(self.pipeline.reasoning.inputs, self.pipeline.as_supplied(memes)))
        )

    def features(self, memes: Sequence[Meme], *, text_only: bool) -> Features:
        self.pipeline.find_models(memes)
        read = self.pipeline.read(memes, text_only=text_only, quiet=True)
        # Vectors from two calls must be comparable, so those of the last collection's embedder will not do.
        if not self._run:
            self._follow_languages((), ALONE)
        return features_for(self._classifier(), self._run, self.pipeline, read)

    def finished(self, memes: Sequence[Meme]) -> list[Meme]:
        """The memes whose slow work is cached: OCR and reasoning if they need those, else every stage.

        Where only some memes are reasoned about, waiting for those would leave mostly the irrelevant ones.
        """
        classifier, supplied = self._classifier(), self.pipeline.as_supplied(memes)
        self.pipeline.find_models(memes)
        textual = [row for row, meme in enumerate(supplied) if not self.pipeline.needs_model(meme)]
        for row in textual:
            supplied[row] = classifier.view_of(supplied[row])
        is_done = np.array(self.pipeline.finished(supplied, text_only=self.is_selective(memes)))
        if self._run and self._run.bart_files:
            looking_up = classifier_of(self._run, self.pipeline, only_looks_up=True)
            for rows in in_chunks([row for row in textual if is_done[row]]):
                failures = looking_up.predict(
                    self.pipeline.features([supplied[row] for row in rows])
                ).failures
                is_done[[rows[at] for at, own in failures.items() if isinstance(own, Miss)]] = False
        return list(compress(memes, is_done))

    def _follow_languages(self, read: Sequence[Meme], ranks: Ranks) -> None:
        """A run keeps its embedder."""
        announce_unread(read)
        if self._run:
            for notice in language_notices(self._run, read):
                log.warning(notice)
        elif self.pipeline.choose_embedder(read, self.labels.task, ranks):
            self._codebook = Codebook(self.labels, self.pipeline)
            self._screen = Screen(self.pipeline, self._machine)

    def _classifier(self, collection: Sequence[Meme] = ()) -> Classifier:
        """A run takes nothing from the collection that it labels."""
        return self._stored or self._codebook.classifier(
            collection if self.settings.definitions.adapt else ()
        )

    def _checked(self, memes: Sequence[Meme], ranks: Ranks) -> list[Meme]:
        """Says all that can be known before the long work, and names each source as the run knows it."""
        settings, pipeline, run = self.settings, self.pipeline, self._run
        require_post_text(memes, settings.post_text, "the input")
        supplied = pipeline.as_supplied(memes)
        supplied = attributed(supplied, run.styles) if run and run.styles else supplied
        pipeline.find_models(memes, ranks)
        usable = (m for m in supplied if not m.error and (m.ocr_text or m.image or any(m.sections)))
        sources = {
            pipeline.reasoning.reasoner.source
            if pipeline.reasoning.inputs(m)
            else m.reasoning_source or "none"
            for m in usable
        }
        if run and self._stored:
            for notice in (*model_notices(run, pipeline.models), *source_notices(self._stored, sources)):
                self._warn_once(notice)
        if settings.reason_for == "relevant" and not self.labels.can_say_none and self.is_selective(memes):
            self._warn_once(triage.ALL_ARE_RELEVANT)
        waiting = sum(bool(pipeline.reasoning.inputs(meme)) for meme in supplied)
        if waiting >= triage.LONG_JOB and not ("reason_for" in settings.chosen or self.labels.can_say_none):
            log.info(triage.ALL_ARE_REASONED.format(waiting))
        return [
            replace(m, reasoning_source=own.reasoning_source) for m, own in zip(memes, supplied, strict=True)
        ]
