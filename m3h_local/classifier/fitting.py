"""Fits a run to completed memes: the index, the heads, and the decision that joins them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from m3h_local.classifier.decision import Decision
from m3h_local.classifier.exposure import Exposure
from m3h_local.classifier.familiarity import familiarity_threshold
from m3h_local.classifier.linear import LinearHead
from m3h_local.classifier.manifest import DataRecord, ModelRecord, RunManifest, library_versions
from m3h_local.classifier.run import Run
from m3h_local.data.labels import LeftOut
from m3h_local.models.store import StoredModel, find_model
from m3h_local.ranks import Ranks
from m3h_local.records import Floats, Meme
from m3h_local.settings import Settings
from m3h_local.stages.retrieval import Retriever
from m3h_local.storage import digest
from m3h_local.tasks import Task

if TYPE_CHECKING:
    from m3h_local.classifier.bart_head import BartHead, FittedBart


@dataclass(frozen=True)
class Split:
    memes: Sequence[Meme]
    vectors: Floats

    def record(self) -> DataRecord:
        content = [[meme.id, meme.labels, meme.ocr_text, meme.sections] for meme in self.memes]
        return DataRecord(rows=len(self.memes), digest=digest(content))


class RunFitter:
    def __init__(
        self, task: Task, settings: Settings, ranks: Ranks, zero_config: dict[str, Any] | None = None
    ) -> None:
        self.task, self.settings, self.ranks, self.zero_config = task, settings, ranks, zero_config
        self.bart: BartHead | None = None
        if settings.classifier.head != "linear":
            from m3h_local.classifier import bart_head

            stored = find_model("classifier.model", settings)
            self.bart = bart_head.BartHead(stored, task, settings)
            self.bart.check()

    def fit(
        self,
        training: Split,
        validation: Split,
        embedder: StoredModel,
        left_out: LeftOut,
        *,
        refit: bool,
    ) -> Run | None:
        """With `refit`, the linear head also learns the validation rows once they have served.

        Every rank must call this; only the first gets the run.
        """
        retriever = Retriever.build(training.memes, training.vectors)
        fitted = self._fit_bart(self.bart, retriever, training, validation) if self.bart else None
        if not self.ranks.is_first:
            return None
        logits, linear = {}, None
        if self.settings.classifier.head != "bart":
            linear = self._fit_linear([training])
            logits["linear"] = linear.logits(validation.memes, validation.vectors)
            linear = self._fit_linear([training, validation]) if refit else linear
        models = {"embedder": embedder}
        if self.bart and fitted:
            logits["bart"] = fitted.validation_logits
            models["classifier"] = self.bart.stored

        truth = self.task.indicators(meme.labels for meme in validation.memes)
        members = {head: {head: own} for head, own in logits.items()} | {
            self.settings.classifier.head: logits
        }
        decisions = {head: Decision.fit(own, truth, self.task.multi_label) for head, own in members.items()}
        manifest = RunManifest(
            task=self.task,
            seed=self.settings.seed,
            settings={k: value for k, value in self.settings.flat().items() if k not in ("cache", "models")},
            models={role: ModelRecord(name=m.name, revision=m.revision) for role, m in models.items()},
            data={"training": training.record(), "validation": validation.record()},
            left_out=left_out.counts,
            left_out_rows=left_out.rows,
            ocr_sources=sorted({meme.ocr_source for meme in training.memes} - {""}),
            reasoning_sources=sorted({meme.reasoning_source for meme in training.memes} - {""}),
            decision=decisions[self.settings.classifier.head],
            familiarity_threshold=familiarity_threshold(validation.vectors, training.vectors),
            validation_macro_f1={head: decisions[head].macro_f1(own, truth) for head, own in members.items()},
            bart=fitted.record if fitted else None,
            libraries=library_versions(),
        )
        return Run(
            manifest, retriever, linear, fitted.folder if fitted else None, Exposure.of(validation.memes)
        )

    def _fit_linear(self, splits: Sequence[Split]) -> LinearHead:
        memes = [meme for split in splits for meme in split.memes]
        return LinearHead.fit(
            memes,
            np.concatenate([split.vectors for split in splits]),
            self.task.indicators(meme.labels for meme in memes),
            multi_label=self.task.multi_label,
            c=self.settings.training.linear_c,
        )

    def _fit_bart(
        self, bart: "BartHead", retriever: Retriever, training: Split, validation: Split
    ) -> "FittedBart | None":
        from m3h_local.classifier.loop import Rows

        def rows(split: Split) -> Rows:
            shown = self.settings.retrieval.examples
            matches = retriever.search(split.memes, split.vectors, shown, self.settings.cache)
            return Rows(
                bart.prompts(split.memes, matches), self.task.indicators(m.labels for m in split.memes)
            )

        return bart.fit(rows(training), rows(validation), self.ranks, self.zero_config)
