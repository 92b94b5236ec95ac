"""Applies a run to memes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from m3h_local.classifier.familiarity import familiarity
from m3h_local.classifier.run import Run
from m3h_local.data.groups import assign_groups
from m3h_local.data.prepared import KnownVectors
from m3h_local.errors import M3HError
from m3h_local.model_store import StoredModel, find_model
from m3h_local.notices import log
from m3h_local.records import Floats, Meme, Neighbor, Prediction, Sections
from m3h_local.settings import Settings
from m3h_local.stages.embedding import Embedder
from m3h_local.stages.pipeline import NOTHING_TO_READ, Pipeline

if TYPE_CHECKING:
    from m3h_local.classifier.bart_head import BartHead

# Bounds the memory that vectors, prompts and TF-IDF rows take in a large job.
CHUNK_ROWS = 4096


class Labeller:
    """Finds the run's models when it is built, so that a missing one fails before any long work."""

    def __init__(self, run: Run, settings: Settings) -> None:
        self.run, self.settings = run, settings
        self.embedder = Embedder(settings, self._revision("embedder"))
        self._compare("embedder", self.embedder.stored)
        self.bart: BartHead | None = None
        if run.bart_folder:
            from m3h_local.classifier import bart_head

            name = settings.classifier.model
            stored = find_model(name, "classifier.model", settings.cache, self._revision("classifier"))
            self._compare("classifier", stored)
            self.bart = bart_head.BartHead(stored, run.task, settings)

    def label(self, memes: Sequence[Meme], known: Sequence[KnownVectors] = ()) -> list[Prediction]:
        """Take memes through every stage; return one prediction for each, in order."""
        pipeline = Pipeline(self.settings)
        self._notice_sources(pipeline.reasoning_sources(memes))
        memes = assign_groups(pipeline.complete(memes))
        if not self.run.uses_reasoning:
            memes = [m if m.error or m.ocr_text else replace(m, error=NOTHING_TO_READ) for m in memes]
        usable = [meme for meme in memes if not meme.error]
        labelled = (
            prediction
            for start in range(0, len(usable), CHUNK_ROWS)
            for prediction in self._label_chunk(usable[start : start + CHUNK_ROWS], known)
        )
        return [_unlabelled(meme) if meme.error else next(labelled) for meme in memes]

    def _label_chunk(self, memes: Sequence[Meme], known: Sequence[KnownVectors]) -> Iterator[Prediction]:
        run, retrieval = self.run, self.settings.retrieval
        seen = memes if run.uses_reasoning else [replace(meme, sections=Sections()) for meme in memes]
        vectors = self._embed(seen, known)
        depth = max(retrieval.neighbors, retrieval.examples)
        matches = run.retriever.search(seen, vectors, depth, self.settings.cache)
        logits = {}
        if run.linear:
            logits["linear"] = run.linear.logits(seen, vectors)
        if self.bart and run.bart_folder:
            logits["bart"] = self.bart.logits(run.bart_folder, self.bart.prompts(seen, matches))
        probabilities = run.manifest.decision.probabilities(logits)
        chosen = run.manifest.decision.choose(probabilities)
        unfamiliar = familiarity(vectors, run.retriever.vectors) < run.manifest.familiarity_threshold
        for row, meme in enumerate(memes):
            yield replace(
                _unlabelled(meme),
                status="ok",
                labels=[label for label, holds in zip(run.task.labels, chosen[row], strict=True) if holds],
                scores=dict(zip(run.task.labels, probabilities[row].round(6).tolist(), strict=True)),
                unfamiliar=bool(unfamiliar[row]),
                neighbors=[
                    Neighbor(match.example.id, list(match.example.labels), round(match.similarity, 4))
                    for match in matches[row][: retrieval.neighbors]
                ],
            )

    def _embed(self, memes: Sequence[Meme], known: Sequence[KnownVectors]) -> Floats:
        vectors = self.embedder.embed(memes, known)
        if vectors.shape[1:] != self.run.retriever.vectors.shape[1:]:
            trained = self.run.manifest.models["embedder"].name
            raise M3HError(
                f"{self.embedder.stored.name} is not the run's embedder. Use {trained} or a copy of it."
            )
        return vectors

    def _revision(self, role: str) -> str | None:
        record = self.run.manifest.models[role]
        return record.revision if self.settings.flat()[f"{role}.model"] == record.name else None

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
