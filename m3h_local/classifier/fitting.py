"""Fits a run to completed memes: the index, the heads, and the decision that joins them."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from m3h_local.classifier.decision import Decision
from m3h_local.classifier.exposure import Exposure
from m3h_local.classifier.familiarity import familiarity_threshold
from m3h_local.classifier.features import Features
from m3h_local.classifier.linear import LinearHead, neighbor_votes
from m3h_local.classifier.manifest import DataRecord, ModelRecord, RunManifest, library_versions
from m3h_local.classifier.run import Run
from m3h_local.classifier.sheets import Sheet, lay_out
from m3h_local.classifier.views import Views, draw_epochs
from m3h_local.classifier.weighing import Weighing
from m3h_local.data.labels import LeftOut
from m3h_local.errors import M3HError, RowError
from m3h_local.models.store import StoredModel, find_model
from m3h_local.ranks import Ranks
from m3h_local.records import Floats, Meme
from m3h_local.settings import Settings
from m3h_local.stages.retrieval import Retriever
from m3h_local.storage import digest
from m3h_local.tasks import Task

if TYPE_CHECKING:
    from m3h_local.classifier.bart_head import BartHead, FittedBart


class RunFitter:
    def __init__(
        self,
        task: Task,
        settings: Settings,
        ranks: Ranks,
        zero_config: dict[str, Any] | None = None,
        bart: "BartHead | None" = None,
    ) -> None:
        self.task, self.settings, self.ranks, self.zero_config = task, settings, ranks, zero_config
        self.bart = bart
        if bart is None and settings.classifier.head != "linear":
            from m3h_local.classifier import bart_head

            self.bart = bart_head.BartHead(find_model("classifier.model", settings), task, settings)
            self.bart.check()

    def fit(
        self,
        training: Features,
        validation: Features,
        models: Mapping[str, StoredModel],
        left_out: LeftOut,
        *,
        refit: bool,
        extra: Views | None = None,
    ) -> Run | None:
        """With `refit`, the linear heads also learn the validation rows once they have served.

        Every rank must call this; only the first gets the run.
        """
        retriever, both = Retriever.build(training.memes, training.queries), training + validation
        own = Views(both, list(range(len(both.memes))))
        extra = extra or own.take([])
        usual, bare = lay_out(own, extra, retriever, self.task, self.settings)
        fitted = self._fit_bart(usual, bare, len(training.memes), len(both.memes))
        if not self.ranks.is_first:
            return None
        # The memes' own views come first, and BART has scored those already.
        known = fitted.validation_logits if fitted else ()
        linear, logits = self._heads(usual, fitted, known, refit)
        # Tuning on the other views too would let a poor source blunt a good one.
        tuning = slice(len(validation.memes) if any(any(m.sections) for m in validation.memes) else None)
        truth, head = usual.truth[usual.validation][tuning], self.settings.classifier.head
        tuned_logits = {name: part[tuning] for name, part in logits.items()}
        members = {name: {name: part} for name, part in tuned_logits.items()} | {head: tuned_logits}
        decisions = {name: Decision.fit(part, truth, self.task.multi_label) for name, part in members.items()}
        text_linear = weighing = None
        if bare:
            text_linear, text_logits = self._heads(bare, fitted, (), refit)
            weighing = Weighing.fit(
                usual, decisions[head].blend(logits), bare, text_logits, self.task.multi_label
            )

        seen, tuned = (own + extra).split(len(training.memes))
        models = {**models, **({"classifier": self.bart.stored} if self.bart else {})}
        data = {"training": training.memes, "validation": validation.memes, "views": extra.features.memes}
        manifest = RunManifest(
            task=self.task,
            seed=self.settings.seed,
            settings=self.settings.portable(),
            models={role: ModelRecord(name=m.name, revision=m.revision) for role, m in models.items()},
            data={name: _record(memes) for name, memes in data.items() if memes},
            left_out=left_out.counts,
            left_out_rows=left_out.rows,
            ocr_sources=sorted({meme.ocr_source for meme in seen} - {""}),
            reasoning_sources=sorted({meme.reasoning_source for meme in seen} - {""}),
            decision=decisions[head],
            weighing=weighing,
            familiarity_threshold=familiarity_threshold(validation.vectors, training.vectors),
            validation_macro_f1={
                name: decisions[name].macro_f1(part, truth) for name, part in members.items()
            },
            bart=fitted.record if fitted else None,
            libraries=library_versions(),
        )
        folder, viewed = fitted.folder if fitted else None, Exposure.of(seen[len(training.memes) :])
        return Run(manifest, retriever, linear, folder, Exposure.of(tuned), text_linear, viewed)

    def _fit_bart(self, usual: Sheet, bare: Sheet | None, boundary: int, end: int) -> "FittedBart | None":
        if not (bart := self.bart):
            return None
        from m3h_local.classifier.loop import Rows

        def prompts(sheet: Sheet | None, rows: range) -> list[list[list[int]]]:
            """For each meme, those of its views."""
            if sheet is None:
                return [[] for _ in rows]
            by_origin = sheet.views.by_origin(bart.prompts(sheet.views.features.memes, sheet.matches))
            return [by_origin[row] for row in rows]

        settings, choices = self.settings.training, prompts(usual, range(end))
        given = [views[0] for views in choices]
        by_epoch = draw_epochs(
            choices[:boundary],
            prompts(bare, range(boundary)),
            settings.reasoning_dropout,
            settings.epochs,
            self.settings.seed,
        )
        varies = any(epoch != given[:boundary] for epoch in by_epoch)
        training = Rows(given[:boundary], usual.truth[:boundary], by_epoch if varies else ())
        validation = Rows(given[boundary:], usual.truth[boundary:end])
        return bart.fit(training, validation, self.ranks, self.zero_config)

    def _heads(
        self, sheet: Sheet, fitted: "FittedBart | None", known: Sequence[Floats] | Floats, refit: bool
    ) -> tuple[LinearHead | None, dict[str, Floats]]:
        """The linear head, and each head's validation logits, of which BART's first are `known`."""
        features, logits, linear = sheet.views.features, dict[str, Floats](), None
        votes = neighbor_votes(sheet.matches, self.task, self.settings.retrieval.votes)

        def fit_linear(rows: list[int]) -> LinearHead:
            # More views of the same memes are no more evidence.
            views_each = len(rows) / len({sheet.views.origins[row] for row in rows})
            penalty = self.settings.training.linear_penalty * views_each
            return LinearHead.fit(features.take(rows), votes[rows], sheet.truth[rows], penalty)

        if self.settings.classifier.head != "bart":
            linear = fit_linear(sheet.training)
            logits["linear"] = linear.logits(features.take(sheet.validation), votes[sheet.validation])
            linear = fit_linear(sheet.training + sheet.validation) if refit else linear
        if self.bart and fitted:
            rows = sheet.validation[len(known) :]
            prompts = self.bart.prompts(features.take(rows).memes, [sheet.matches[row] for row in rows])
            outcomes = self.bart.logits(fitted.folder, prompts)
            if failure := next((own for own in outcomes if isinstance(own, RowError)), None):
                raise M3HError(
                    f"A validation row cannot be scored ({failure}). Mend that and repeat the command."
                )
            logits["bart"] = np.array([*known, *outcomes], dtype=np.float32)
        return linear, logits


def _record(memes: Sequence[Meme]) -> DataRecord:
    content = [[meme.id, meme.labels, meme.ocr_text, meme.sections] for meme in memes]
    return DataRecord(rows=len(memes), digest=digest(content))
