"""Takes memes through every stage of a run."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import compress
from typing import TYPE_CHECKING

from m3h_local.api.prediction.screen import Screen, for_screening
from m3h_local.api.prediction.triage import ALL_ARE_RELEVANT, Triage, is_worth_reasoning, labels_every_meme
from m3h_local.classifier.onlooker import pipeline_for
from m3h_local.classifier.run.store import Run
from m3h_local.classifier.scoring import Scorer, Verdict
from m3h_local.classifier.styles import attributed
from m3h_local.data.prepared import KnownVectors
from m3h_local.errors import M3HError, RowError
from m3h_local.notices import log
from m3h_local.records import BY_DEFINITIONS, NOTHING_TO_READ, Meme, Prediction, checked_for_words
from m3h_local.runtime.models.store import StoredModel, find_model
from m3h_local.runtime.ranks import ALONE, Ranks
from m3h_local.settings import Settings
from m3h_local.stages.cache.chunks import Progress, in_chunks
from m3h_local.stages.cache.function import UNFINISHED, cache_only
from m3h_local.stages.features.blocks import TEXT, Features
from m3h_local.stages.features.registry import Extractors
from m3h_local.stages.reposts import grouped

if TYPE_CHECKING:
    from m3h_local.classifier.bart.backbone import Backbone

NO_PICTURE = "it has no picture, and the run has learnt from pictures alone"
ONLY_A_PICTURE = (
    "it has no words, and the run has not learnt from pictures. Label such memes with `m3h label`, and add "
    "them with `m3h train --from`; or label them from definitions, with --task in place of --run"
)


class Predictor:
    """Finds the run's models when it is built, so that a missing one fails before any long work."""

    def __init__(self, run: Run, machine: Settings, *, keep_reasoner: bool = False) -> None:
        settings = run.settings_on(machine)
        revisions = {role: run.revision(f"{role}.model", settings) for role in run.manifest.models}
        self._prepare(run, settings, Extractors(settings, revisions), keep_reasoner)
        if "picture" not in run.manifest.models:
            self.screen = Screen(self.extractors, Extractors(for_screening(machine, settings), revisions))
        if run.definitions:
            log.warning(BY_DEFINITIONS)

    def _prepare(self, run: Run, settings: Settings, extractors: Extractors, keep_reasoner: bool) -> None:
        self.settings, self.extractors, self.screen = settings, extractors, Screen(extractors, extractors)
        self.pipeline = pipeline_for(extractors, keep_models=keep_reasoner)
        self._warn_once, backbone = cache(log.warning), None
        if run.bart_folder:
            from m3h_local.classifier.bart.backbone import Backbone

            stored = find_model("classifier.model", settings, run.revision("classifier.model", settings))
            backbone = Backbone(stored, run.head_task, settings)
        self._use(run, backbone)
        self._notice_other_models(extractors.models | ({"classifier": backbone.stored} if backbone else {}))

    def _use(self, run: Run, backbone: "Backbone | None" = None) -> None:
        self.run, self.scorer = run, Scorer(run, backbone, self.settings)

    def _meet(self, memes: Sequence[Meme], known: Sequence[KnownVectors]) -> None:
        """Sees the whole collection before any of it is labelled. A run takes nothing from it."""

    def predict(
        self, memes: Sequence[Meme], known: Sequence[KnownVectors] = (), ranks: Ranks = ALONE
    ) -> list[Prediction]:
        """One prediction for each meme, in order.

        Ranks share OCR and reasoning. The first does the rest, and the others get an empty list.
        """
        memes = self._attributed(memes)
        for notice in self._source_notices(self.pipeline.reasoning_sources(memes)):
            self._warn_once(notice)
        self.extractors.prepare_for(memes, ranks)
        memes = self._completed(memes, known, ranks)
        if not ranks.is_first:
            return []
        predictions: list[Prediction] = []
        progress = Progress("Classified", len(memes))
        for part in in_chunks(memes):
            features = self.features(part, known)
            predictions += map(
                self._prediction, part, self.scorer.score(features), self._flags(part, features)
            )
            progress.report(len(predictions))
        return predictions

    def _completed(self, memes: Sequence[Meme], known: Sequence[KnownVectors], ranks: Ranks) -> list[Meme]:
        def choose(read: Sequence[Meme], reason_for: str) -> list[int]:
            outcomes = (own for part in in_chunks(read) for own in self._score(part, known))
            return [row for row, own in enumerate(outcomes) if is_worth_reasoning(own, self.run, reason_for)]

        triage = Triage(self.pipeline, ranks, choose)
        if is_selective := self.pipeline.reasons and self.settings.reason_for != "all":
            if self.settings.reason_for == "relevant" and labels_every_meme(self.run):
                self._warn_once(ALL_ARE_RELEVANT)
            read = triage.read(memes)
        else:
            triage.announce_savings(memes)
            read = self.pipeline.complete(memes, ranks, keep_pictures=True)
        if ranks.is_first:
            self._meet(read := grouped(read, self.settings.cache), known)
        return triage.reasoned(memes, read) if is_selective else read

    def _score(self, memes: Sequence[Meme], known: Sequence[KnownVectors]) -> list[Verdict | RowError]:
        features = self.features(memes, known)  # It may bring another scorer.
        return self.scorer.score(features)

    def _attributed(self, memes: Sequence[Meme]) -> Sequence[Meme]:
        if not self.run.styles:
            return memes
        named = attributed(self.pipeline.as_supplied(memes), self.run.styles)
        return [
            replace(m, reasoning_source=own.reasoning_source or m.reasoning_source)
            for m, own in zip(memes, named, strict=True)
        ]

    def finished(self, memes: Sequence[Meme], known: Sequence[KnownVectors]) -> list[Meme]:
        """The memes whose slow work is cached: OCR and reasoning if they need those, else every stage."""
        textual = [
            row for row, m in enumerate(self.pipeline.as_supplied(memes)) if not self.pipeline.needs_model(m)
        ]
        with cache_only():
            read = self.pipeline.complete(memes, quiet=True, keep_pictures=True)
            done = [meme.error != UNFINISHED for meme in read]
            for rows in in_chunks(textual):
                outcomes = self._score([read[row] for row in rows], known)
                for row, outcome in zip(rows, outcomes, strict=True):
                    done[row] = isinstance(outcome, Verdict) or str(outcome) != UNFINISHED
        return list(compress(memes, done))

    def features(self, memes: Sequence[Meme], known: Sequence[KnownVectors]) -> Features:
        """Of completed memes. A run trained without reasoning is shown none."""
        seen = memes if self.run.uses_reasoning else list(map(self._without_reasoning, memes))
        self.extractors.prepare_for(memes)
        self._notice_other_models(self.extractors.models)
        features, widths = self.extractors.extract(seen, known).checked(), self.run.block_widths
        for extractor in self.extractors.each:
            found = {block.name: features.blocks[block].shape[1] for block in extractor.blocks}
            if any(width and width != widths.get(name, width) for name, width in found.items()):
                role, trained = extractor.role, self.run.manifest.models[extractor.role].name
                raise M3HError(
                    f"{extractor.stored.name} is not the run's {role}. Use {trained} or a copy of it."
                )
        if self.run.definitions:
            pairs = zip(features.memes, self.run.definitions.reads(features), strict=True)
            return replace(features, memes=[m if is_read else checked_for_words(m) for m, is_read in pairs])
        if self.run.reads_words:
            return features
        pairs = zip(features.memes, features.have("picture"), strict=True)
        return replace(
            features,
            memes=[m if is_seen else replace(m, error=m.error or NO_PICTURE) for m, is_seen in pairs],
        )

    def _without_reasoning(self, meme: Meme) -> Meme:
        return TEXT.of(replace(meme, ocr_text=meme.sections.text) if self._has_only_reasoning(meme) else meme)

    def _has_only_reasoning(self, meme: Meme) -> bool:
        """Definitions are then compared with that."""
        head = self.run.definitions
        return bool(head and not meme.ocr_text and not (meme.image_hash and head.picture_map.size))

    def _flags(self, memes: Sequence[Meme], features: Features) -> list[bool | None]:
        if not self.settings.flag_sensitive:
            return [None] * len(memes)
        return list(self.screen.flags(replace(features, memes=memes)).tolist())

    def _prediction(self, meme: Meme, outcome: Verdict | RowError, sensitive: bool | None) -> Prediction:
        if str(outcome) == NOTHING_TO_READ and meme.image_hash and "picture" not in self.run.manifest.models:
            outcome = RowError(ONLY_A_PICTURE)
        failed = isinstance(outcome, RowError)
        verdict = Verdict([], {}, None, []) if isinstance(outcome, RowError) else outcome
        if failed or not any(meme.sections):
            weight = None
        else:
            weight = (
                verdict.reasoning_weight if self.run.uses_reasoning else float(self._has_only_reasoning(meme))
            )
        return Prediction(
            id=meme.id,
            image=meme.image,
            status="error" if failed else "ok",
            error=str(outcome) if failed else None,
            **vars(replace(verdict, reasoning_weight=weight)),
            group=meme.group,
            ocr_text=meme.ocr_text,
            ocr_source=meme.ocr_source or None,
            **meme.sections._asdict(),
            reasoning_source=meme.reasoning_source or None,
            basis="definitions" if self.run.definitions else "labels",
            calibrated=not self.run.definitions,
            sensitive=sensitive,
            image_hash=meme.image_hash or None,
            training_labels=self.run.training_labels(meme),
        )

    def _notice_other_models(self, models: Mapping[str, StoredModel]) -> None:
        for role, stored in models.items():
            if stored.revision != (record := self.run.manifest.models[role]).revision:
                self._warn_once(
                    f"The run's {role} was {record.name} at {record.revision}. "
                    f"Results are valid only if {stored.name} is a copy of it."
                )

    def _source_notices(self, sources: set[str]) -> Iterator[str]:
        manifest, forced = self.run.manifest, self.settings.reasoning_weight
        if manifest.reasoning_sources and (others := sources - set(manifest.reasoning_sources)):
            yield (
                f"The run was trained on reasoning from {', '.join(manifest.reasoning_sources)}, but this "
                f"input's is {', '.join(sorted(others))}. Expect lower accuracy than its scores show."
            )
        if not manifest.weighing:
            if forced is not None:
                yield "The run does not weigh its sources, so reasoning_weight is not used."
            return
        for source in sorted(sources - {"none"}):
            if (weight := manifest.weighing.of_source(source, forced)) == 0:
                yield f"Reasoning from {source} has no weight: the labels rest on the text alone."
            elif weight < 1:
                yield f"Reasoning from {source} has a weight of {weight:g}, and the text alone the rest."
