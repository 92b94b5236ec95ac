"""Fits a run to completed memes: the index, the heads, and the decision that joins them."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from m3h_local.classifier.decision import Decision
from m3h_local.classifier.exposure import Exposure
from m3h_local.classifier.familiarity import familiarity_threshold
from m3h_local.classifier.features import Features
from m3h_local.classifier.linear import LinearHead, neighbor_votes
from m3h_local.classifier.manifest import DataRecord, ModelRecord, RunManifest, library_versions
from m3h_local.classifier.run import Run
from m3h_local.data.labels import LeftOut
from m3h_local.models.store import StoredModel, find_model
from m3h_local.ranks import Ranks
from m3h_local.records import Meme
from m3h_local.settings import Settings
from m3h_local.stages.retrieval import Retriever
from m3h_local.storage import digest
from m3h_local.tasks import Task

if TYPE_CHECKING:
    from m3h_local.classifier.bart_head import BartHead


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
    ) -> Run | None:
        """With `refit`, the linear head also learns the validation rows once they have served.

        Every rank must call this; only the first gets the run.
        """
        retriever, retrieval = Retriever.build(training.memes, training.queries), self.settings.retrieval
        both, boundary = training + validation, len(training.memes)
        truth = self.task.indicators(meme.labels for meme in both.memes)
        depth = max(retrieval.examples if self.bart else 0, retrieval.votes)
        matches = retriever.search(both.memes, both.queries, depth, self.settings.cache)
        fitted = None
        if self.bart:
            from m3h_local.classifier.loop import Rows

            prompts = self.bart.prompts(both.memes, matches)
            rows = Rows(prompts[:boundary], truth[:boundary]), Rows(prompts[boundary:], truth[boundary:])
            fitted = self.bart.fit(*rows, self.ranks, self.zero_config)
        if not self.ranks.is_first:
            return None
        logits, linear, models = {}, None, dict(models)
        if self.settings.classifier.head != "bart":
            votes, penalty = (
                neighbor_votes(matches, self.task, retrieval.votes),
                self.settings.training.linear_penalty,
            )
            linear = LinearHead.fit(training, votes[:boundary], truth[:boundary], penalty)
            logits["linear"] = linear.logits(validation, votes[boundary:])
            linear = LinearHead.fit(both, votes, truth, penalty) if refit else linear
        if self.bart and fitted:
            logits["bart"] = fitted.validation_logits
            models["classifier"] = self.bart.stored

        truth = truth[boundary:]
        members = {head: {head: own} for head, own in logits.items()} | {
            self.settings.classifier.head: logits
        }
        decisions = {head: Decision.fit(own, truth, self.task.multi_label) for head, own in members.items()}
        manifest = RunManifest(
            task=self.task,
            seed=self.settings.seed,
            settings=self.settings.portable(),
            models={role: ModelRecord(name=m.name, revision=m.revision) for role, m in models.items()},
            data={"training": _record(training.memes), "validation": _record(validation.memes)},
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


def _record(memes: Sequence[Meme]) -> DataRecord:
    content = [[meme.id, meme.labels, meme.ocr_text, meme.sections] for meme in memes]
    return DataRecord(rows=len(memes), digest=digest(content))
