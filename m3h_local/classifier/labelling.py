"""Applies a run to memes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import compress

from m3h_local.classifier.familiarity import familiarity
from m3h_local.classifier.features import FeatureExtractor, Features
from m3h_local.classifier.run import Run
from m3h_local.classifier.scoring import Scorer
from m3h_local.data.groups import assign_groups
from m3h_local.data.prepared import KnownVectors
from m3h_local.models.store import StoredModel, find_model
from m3h_local.notices import log
from m3h_local.ranks import ALONE, Ranks
from m3h_local.records import Meme, Neighbor, Prediction, Sections
from m3h_local.settings import Settings
from m3h_local.stages.pipeline import NOTHING_TO_READ, Pipeline
from m3h_local.stages.rounds import Progress, in_rounds


class Labeller:
    """Finds the run's models when it is built, so that a missing one fails before any long work."""

    def __init__(self, run: Run, settings: Settings) -> None:
        self.run, self.settings = run, settings
        self.pipeline = Pipeline(settings)
        revisions = {role: run.revision(f"{role}.model", settings) for role in run.manifest.models}
        self.extractor = FeatureExtractor(settings, revisions)
        models, bart = self.extractor.models, None
        if run.bart_folder:
            from m3h_local.classifier.bart_head import BartHead

            models["classifier"] = find_model("classifier.model", settings, revisions["classifier"])
            bart = BartHead(models["classifier"], run.task, settings)
        for role, stored in models.items():
            self._compare(role, stored)
        self.scorer = Scorer(run, bart, settings)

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
            embedded = list(compress(seen, self.extractor.finished(list(seen.values()), known)))
            features = self.extractor.extract([seen[row] for row in embedded], known)
            classified = set(compress(embedded, self.scorer.finished(features)))
            for row in seen:
                done[row] = row in classified
        return list(compress(memes, done))

    def _label_round(self, memes: Sequence[Meme], known: Sequence[KnownVectors]) -> Iterator[Prediction]:
        features = self.extractor.extract(list(map(self._as_seen, memes)), known)
        verdicts = self._classify(
            features.take([row for row, meme in enumerate(features.memes) if not meme.error])
        )
        for meme, as_seen in zip(memes, features.memes, strict=True):
            verdict = _unlabelled(as_seen) if as_seen.error else next(verdicts)
            if not any(as_seen.sections):
                is_unread = any(meme.sections) and not verdict.error
                verdict = replace(verdict, reasoning_weight=0.0 if is_unread else None)
            yield replace(verdict, **meme.sections._asdict())

    def _classify(self, features: Features) -> Iterator[Prediction]:
        run, verdicts = self.run, self.scorer.score(features)
        unfamiliar = familiarity(features.vectors, run.retriever.vectors) < run.manifest.familiarity_threshold
        for row, meme in enumerate(features.memes):
            if row in verdicts.failures:
                yield _unlabelled(replace(meme, error=verdicts.failures[row]))
                continue
            yield replace(
                _unlabelled(meme),
                status="ok",
                labels=list(compress(run.task.labels, verdicts.chosen[row])),
                scores=dict(zip(run.task.labels, verdicts.probabilities[row].round(6).tolist(), strict=True)),
                unfamiliar=bool(unfamiliar[row]),
                reasoning_weight=float(verdicts.reasoning_weights[row]),
                neighbors=[
                    Neighbor(match.example.id, list(match.example.labels), round(match.similarity, 4))
                    for match in verdicts.matches[row][: self.settings.retrieval.neighbors]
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

    def _compare(self, role: str, stored: StoredModel) -> None:
        record = self.run.manifest.models[role]
        if stored.revision != record.revision:
            log.warning(
                f"The run's {role} was {record.name} at {record.revision}. "
                f"Results are valid only if {stored.name} is a copy of it."
            )

    def _notice_sources(self, sources: set[str]) -> None:
        manifest, forced = self.run.manifest, self.settings.reasoning_weight
        others = sources - set(manifest.reasoning_sources)
        if manifest.reasoning_sources and others:
            log.warning(
                f"The run was trained on reasoning from {', '.join(manifest.reasoning_sources)}, but this "
                f"input's is {', '.join(sorted(others))}. Expect lower accuracy than its scores show."
            )
        if not manifest.weighing:
            if forced is not None:
                log.warning("The run does not weigh its sources, so reasoning_weight is not used.")
            return
        for source in sorted(sources - {"none"}):
            weight = manifest.weighing.of_source(source, forced)
            if weight == 0:
                log.warning(f"Reasoning from {source} has no weight: the labels rest on the text alone.")
            elif weight < 1:
                log.warning(
                    f"Reasoning from {source} has a weight of {weight:g}, and the text alone the rest."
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
