"""Takes two drawn memes through each stage for real, to learn in minutes whether a long job would work."""

import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from textwrap import shorten
from typing import TYPE_CHECKING, Any

import torch
from rich.filesize import decimal

from m3h_local.api.prediction.predictor import Predictor
from m3h_local.classifier.bart.training.batching import BatchPlan
from m3h_local.classifier.retrieval import Retriever
from m3h_local.classifier.run.continuation import revisions, settings_to_predict
from m3h_local.classifier.run.store import Run
from m3h_local.data.samples import SAMPLES, draw_samples
from m3h_local.data.task_files import load_task
from m3h_local.errors import M3HError, ModelAbsentError, RowError, first_line
from m3h_local.files import file_digest
from m3h_local.notices import log
from m3h_local.records import Check, Meme
from m3h_local.runtime.devices import Hardware, choose_hardware
from m3h_local.runtime.memory import is_out_of_memory, peak_memory, release_memory
from m3h_local.runtime.pool import ModelPool
from m3h_local.runtime.ranks import ALONE, Ranks
from m3h_local.settings import Settings
from m3h_local.stages.features.blocks import Features
from m3h_local.stages.features.extractor import Extractor
from m3h_local.stages.features.registry import EXTRACTORS
from m3h_local.stages.features.sentence_embedding import Embedder
from m3h_local.stages.pipeline import Pipeline

if TYPE_CHECKING:
    from m3h_local.classifier.bart.backbone import Backbone

MEMES, STEPS = 2, 2
ON_CPU = Hardware(torch.device("cpu"), "fp32")
SMALLER = {
    "OCR": "Install PaddleOCR, or use --set reasoner.quantization=nf4.",
    "reasoning": "Use --set reasoner.quantization=nf4, or a smaller reasoner.model.",
    "BART training": "Lower training.device_batch_size.",
}


def try_stages(
    settings: Settings, run: Run | None, ranks: Ranks, zero_config: dict[str, Any] | None
) -> Iterator[Check]:
    """Every rank tries its own device, and the first yields what all found."""
    settings.cache.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix="doctor-", dir=settings.cache, ignore_cleanup_errors=True) as own:
        # The cache starts empty, so that every stage computes. Only the digests of model folders are kept.
        with suppress(FileNotFoundError):
            shutil.copytree(settings.cache / "revisions", Path(own, "revisions"))
        stages = _Stages(settings.updated({"cache": own, "redo": [], "tensorboard": None}), run, ranks)
        for subject, work in stages.in_order(zero_config):
            log.info(f"Trying {subject}.")
            check = _measured(subject, work, stages.hardware)
            if ranks.size > 1:
                check = replace(check, subject=f"{subject} on rank {ranks.index}")
            if check.status == "fault" and subject == "BART training":
                yield check  # The other ranks may be waiting inside a step, and would never gather.
                return
            checks = ranks.gather(check)
            yield from checks if ranks.is_first else ()
            if subject == "BART loading" and any(own.status == "fault" for own in checks):
                return


def _measured(subject: str, work: Callable[[], tuple[str, Hardware | None]], hardware: Hardware) -> Check:
    """The work says what it did, and where: nowhere here, if a server did it."""
    release_memory()
    start = time.monotonic()
    try:
        with peak_memory(hardware.device) as peak_on:
            outcome, used = work()
    except Exception as error:  # Whatever goes wrong is what the user came to learn.
        return Check(subject, "fault", first_line(error), _fix(subject, error))
    seconds = round(time.monotonic() - start, 1)
    if used is None:
        return Check(subject, "ok", f"{seconds:g} s; {outcome}", seconds=seconds)
    device, memory = str(used.device), peak_on(used.device)
    finding = f"{device}, {used.precision}, {seconds:g} s, peak memory {decimal(memory)}; {outcome}"
    return Check(subject, "ok", finding, "", device, used.precision, seconds, memory)


def _fix(subject: str, error: Exception) -> str:
    if is_out_of_memory(error):
        return "Free the device of other jobs. " + SMALLER.get(subject, "Or choose a smaller model.")
    if isinstance(error, M3HError) or "--set" in str(error):
        return "Do as that message says, and try again."
    if any(sign in str(error) for sign in ("CUDA", "CUBLAS", "cuDNN", "NCCL")):
        return "Install a torch that suits this GPU and its driver in a new environment: see docs/air-gap.md."
    return "Try --set precision=fp32, or another model for this stage."


class _Stages:
    """A stage that fails leaves the memes as they were, so the later ones are still tried."""

    def __init__(self, settings: Settings, run: Run | None, ranks: Ranks) -> None:
        self.run, self.ranks = run, ranks
        self.settings = settings_to_predict(run, settings) if run else settings
        self.hardware, self.task = choose_hardware(settings), run.task if run else load_task("anxiety")
        paths = draw_samples(settings.cache / "memes")[:MEMES]
        self.memes = [
            Meme(
                sample.name,
                group=sample.name,
                labels=(label,),
                image=str(path),
                image_hash=file_digest(path),
                ocr_text=sample.caption,
                ocr_source="supplied",
            )
            for sample, path, label in zip(SAMPLES, paths, self.task.labels, strict=False)
        ]

    def in_order(self, zero_config: dict[str, Any] | None) -> Iterator[tuple[str, Callable[[], Any]]]:
        yield "OCR", self._ocr
        if self.settings.reasoner.engine != "none":
            yield "reasoning", self._reasoning
        for kind in filter(lambda kind: kind.is_wanted(self.settings), EXTRACTORS):
            subject = "embedding and retrieval" if issubclass(kind, Embedder) else kind.name
            yield subject, partial(self._extracting, kind)
        if self.run:
            yield "the run", partial(self._labelling, self.run)
        if self.settings.classifier.head != "linear":
            yield "BART loading", self._loading
            yield "BART training", partial(self._training, zero_config)

    def _ocr(self) -> tuple[str, Hardware]:
        unread = [replace(meme, ocr_text="", ocr_source="") for meme in self.memes]
        first, *_ = _whole(Pipeline(self.settings).read(unread, text_only=True))
        used = ON_CPU if first.ocr_source.startswith("paddle:") else self.hardware
        return f"{first.ocr_source} read {_quoted(first.ocr_text)}", used

    def _reasoning(self) -> tuple[str, Hardware | None]:
        is_remote = self.settings.reasoner.engine == "openai"
        if is_remote and not self.ranks.is_first:
            return "only the first rank asks the teacher", None
        self.memes = _whole(Pipeline(self.settings).read(self.memes))
        source, written = self.memes[0].reasoning_source, self.memes[0].sections.mental_state
        return f"{source} wrote {_quoted(written)}", None if is_remote else self.hardware

    def _extracting(self, kind: type[Extractor]) -> tuple[str, Hardware | None]:
        extractor = kind(self.settings, self._pool())
        try:
            extractor.prepare((), ALONE)
        except ModelAbsentError:
            if kind.is_dispensable(self.settings):
                return "not tried, since its model cannot be had and the words alone will be used", None
            raise
        features = extractor.extract(self.memes)
        _whole(features.memes)
        if issubclass(kind, Embedder):
            Retriever.build(features).search(features, 1)
        return extractor.stored.title if kind.role else "no model", self.hardware

    def _labelling(self, run: Run) -> tuple[str, Hardware]:
        rows, _ = Predictor(run, run.task, self.settings).predict(
            [replace(meme, image=None) for meme in self.memes]
        )
        for row in filter(lambda row: row.error, rows):
            raise RowError(row.error)
        return f"it labelled {len(rows)} memes", self.hardware

    def _loading(self) -> tuple[str, Hardware]:
        backbone = self._backbone(self.settings)
        backbone.new_model()
        return backbone.stored.title, ON_CPU

    def _training(self, zero_config: dict[str, Any] | None) -> tuple[str, Hardware]:
        """On full batches of the longest input, so that the memory is that of a real training."""
        from m3h_local.classifier.bart.fine_tuning import FineTuning
        from m3h_local.classifier.bart.training.trainer import LabelledPrompts

        # Checkpoints need a folder that all ranks share.
        shared = self.ranks.gather(self.settings.cache)[0]
        backbone = self._backbone(self.settings.updated({"cache": shared, "training.epochs": 1}))
        length, features = self.settings.classifier.max_tokens, Features(self.memes, neighbors=[[]] * MEMES)
        prompts = [[*islice(cycle(own[:-1]), length - 1), own[-1]] for own in backbone.prompts(features)]
        truth = self.task.indicators(meme.labels for meme in self.memes)
        batch = BatchPlan.nearest(self.settings.training, self.ranks.size).global_batch
        order = [row % MEMES for row in range(STEPS * batch)]
        training = LabelledPrompts([prompts[row] for row in order], truth[order])
        validation = LabelledPrompts(prompts, truth)
        outcome = f"{STEPS} steps of {batch} rows and {length} tokens"
        fitted = FineTuning(backbone, self.ranks, zero_config).run(training, validation)
        if fitted and fitted.head.record:
            fitted.head.model.logits(prompts, self.hardware, MEMES)
            outcome += f", with loss {fitted.head.record.epochs[0].loss:.2f}"
        return outcome + (", under DeepSpeed" if zero_config else ""), self.hardware

    def _backbone(self, settings: Settings) -> "Backbone":
        from m3h_local.classifier.bart.backbone import Backbone

        return Backbone(self._pool().find("classifier", settings), self.task, settings)

    def _pool(self) -> ModelPool:
        """A new one for each stage, whose memory is then its own."""
        return ModelPool(revisions(self.run, self.settings))


def _whole(memes: Sequence[Meme]) -> list[Meme]:
    for meme in filter(lambda meme: meme.error, memes):
        raise RowError(meme.error)
    return list(memes)


def _quoted(text: str) -> str:
    return f'"{shorten(text, 80, placeholder=" ...")}"'
