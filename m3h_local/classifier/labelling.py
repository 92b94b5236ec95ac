"""Applies a run to memes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np

from m3h_local.classifier.familiarity import familiarity
from m3h_local.classifier.run import Run
from m3h_local.data.groups import assign_groups
from m3h_local.data.prepared import KnownVectors
from m3h_local.errors import M3HError, RowError
from m3h_local.models.store import StoredModel, find_model
from m3h_local.notices import log
from m3h_local.ranks import ALONE, Ranks
from m3h_local.records import Floats, Meme, Neighbor, Prediction, Sections
from m3h_local.settings import Settings
from m3h_local.stages.embedding import Embedder
from m3h_local.stages.pipeline import NOTHING_TO_READ, Pipeline
from m3h_local.stages.retrieval import Match
from m3h_local.stages.rounds import Progress, in_rounds

if TYPE_CHECKING:
    from m3h_local.classifier.bart_head import BartHead


class Labeller:
    """Finds the run's models when it is built, so that a missing one fails before any long work."""

    def __init__(self, run: Run, settings: Settings) -> None:
        self.run, self.settings = run, settings
        self.pipeline = Pipeline(settings)
        self.embedder = Embedder(settings, run.revision("embedder.model", settings))
        self._compare("embedder", self.embedder.stored)
        self.bart: BartHead | None = None
        if run.bart_folder:
            from m3h_local.classifier import bart_head

            stored = find_model("classifier.model", settings, run.revision("classifier.model", settings))
            self._compare("classifier", stored)
            self.bart = bart_head.BartHead(stored, run.task, settings)

    def label(
        self, memes: Sequence[Meme], known: Sequence[KnownVectors] = (), ranks: Ranks = ALONE
    ) -> list[Prediction]:
        """Take memes through every stage; return one prediction for each, in order.

        Ranks share OCR and reasoning. The first does the rest, and the others get an empty list.
        """
        self._notice_sources(self.pipeline.reasoning_sources(memes))
        memes = assign_groups(self.pipeline.complete(memes, ranks))
        if not ranks.is_first:
            return []
        predictions: list[Prediction] = []
        progress = Progress("Classified", len(memes))
        for part in in_rounds(memes):
            predictions += self._label_round(part, known)
            progress.report(len(predictions))
        return predictions

    def finished(self, memes: Sequence[Meme], known: Sequence[KnownVectors]) -> list[Meme]:
        """The memes whose slow work is done: OCR and reasoning if they need those, else every stage."""
        supplied = self.pipeline.as_supplied(memes)
        done = self.pipeline.finished(supplied)
        textual = [row for row, meme in enumerate(supplied) if not self.pipeline.needs_model(meme)]
        for rows in in_rounds(textual):
            seen = {row: meme for row in rows if not (meme := self._as_seen(supplied[row])).error}
            embedded = list(compress(seen, self.embedder.finished(list(seen.values()), known)))
            classified = set(compress(embedded, self._scored([seen[row] for row in embedded], known)))
            for row in seen:
                done[row] = row in classified
        return list(compress(memes, done))

    def _scored(self, memes: Sequence[Meme], known: Sequence[KnownVectors]) -> list[bool]:
        if not (memes and self.bart and self.run.bart_folder):
            return [True] * len(memes)
        matches = self._matches(*self.embedder.embed(memes, known))
        return self.bart.finished(self.run.bart_folder, self.bart.prompts(memes, matches))

    def _label_round(self, memes: Sequence[Meme], known: Sequence[KnownVectors]) -> Iterator[Prediction]:
        seen, vectors = self.embedder.embed(list(map(self._as_seen, memes)), known)
        usable = [not meme.error for meme in seen]
        verdicts = self._classify(list(compress(seen, usable)), vectors[usable])
        for meme, as_seen in zip(memes, seen, strict=True):
            verdict = _unlabelled(as_seen) if as_seen.error else next(verdicts)
            yield replace(verdict, **meme.sections._asdict())

    def _classify(self, memes: Sequence[Meme], vectors: Floats) -> Iterator[Prediction]:
        run, matches = self.run, self._matches(memes, vectors)
        logits, failures = {}, {}
        if run.linear:
            logits["linear"] = run.linear.logits(memes, vectors)
        if self.bart and run.bart_folder:
            logits["bart"] = np.zeros((len(memes), len(run.task.labels)), np.float32)
            for row, outcome in enumerate(
                self.bart.logits(run.bart_folder, self.bart.prompts(memes, matches))
            ):
                if isinstance(outcome, RowError):
                    failures[row] = replace(memes[row], error=str(outcome))
                else:
                    logits["bart"][row] = outcome
        probabilities = run.manifest.decision.probabilities(logits)
        chosen = run.manifest.decision.choose(probabilities)
        unfamiliar = familiarity(vectors, run.retriever.vectors) < run.manifest.familiarity_threshold
        for row, meme in enumerate(memes):
            if row in failures:
                yield _unlabelled(failures[row])
                continue
            yield replace(
                _unlabelled(meme),
                status="ok",
                labels=list(compress(run.task.labels, chosen[row])),
                scores=dict(zip(run.task.labels, probabilities[row].round(6).tolist(), strict=True)),
                unfamiliar=bool(unfamiliar[row]),
                neighbors=[
                    Neighbor(match.example.id, list(match.example.labels), round(match.similarity, 4))
                    for match in matches[row][: self.settings.retrieval.neighbors]
                ],
            )

    def _as_seen(self, meme: Meme) -> Meme:
        """A run trained without reasoning is shown none."""
        seen = meme if self.run.uses_reasoning else replace(meme, sections=Sections())
        return (
            seen
            if seen.error or seen.ocr_text or any(seen.sections)
            else replace(seen, error=NOTHING_TO_READ)
        )

    def _matches(self, memes: Sequence[Meme], vectors: Floats) -> list[list[Match]]:
        if vectors.shape[1:] != self.run.retriever.vectors.shape[1:]:
            trained = self.run.manifest.models["embedder"].name
            raise M3HError(
                f"{self.embedder.stored.name} is not the run's embedder. Use {trained} or a copy of it."
            )
        depth = max(self.settings.retrieval.neighbors, self.settings.retrieval.examples)
        return self.run.retriever.search(memes, vectors, depth, self.settings.cache)

    def _compare(self, role: str, stored: StoredModel) -> None:
        record = self.run.manifest.models[role]
        if stored.revision != record.revision:
            log.warning(
                f"The run's {role} was {record.name} at {record.revision}. "
                f"Results are valid only if {stored.name} is a copy of it."
            )

    def _notice_sources(self, sources: set[str]) -> None:
        trained = self.run.manifest.reasoning_sources
        others = sources - set(trained)
        if trained and others:
            log.warning(
                f"The run was trained on reasoning from {', '.join(trained)}, but this input's is "
                f"{', '.join(sorted(others))}. Expect lower accuracy than its scores show."
            )


def _unlabelled(meme: Meme) -> Prediction:
    return Prediction(
        id=meme.id,
        image=meme.image,
        status="error",
        error=meme.error or None,
        labels=[],
        scores={},
        unfamiliar=None,
        group=meme.group,
        ocr_text=meme.ocr_text,
        ocr_source=meme.ocr_source or None,
        **meme.sections._asdict(),
        reasoning_source=meme.reasoning_source or None,
        neighbors=[],
    )
