"""BART as one of a run's heads: fitted once for given inputs, and scored as a cached stage."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from datasets import Value
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from m3h_local.attention import fastest_attention
from m3h_local.classifier.bart import BartClassifier
from m3h_local.classifier.batches import BatchPlan
from m3h_local.classifier.checkpoints import Checkpoints
from m3h_local.classifier.loop import Rows, Trainer
from m3h_local.classifier.manifest import BartFit
from m3h_local.classifier.network import ADAPTER_FILE, HEAD_FILE, Network
from m3h_local.classifier.prompt import PromptBuilder, Tokens
from m3h_local.devices import choose_hardware, release_memory
from m3h_local.errors import M3HError, RowError, first_line
from m3h_local.models.store import StoredModel
from m3h_local.notices import log
from m3h_local.ranks import Ranks
from m3h_local.records import Floats, Meme
from m3h_local.settings import SOURCE_SETTINGS, Settings
from m3h_local.stages.mapping import RowStage, Stage
from m3h_local.stages.retrieval import Match
from m3h_local.stages.row_store import Result
from m3h_local.staging import staged, sweep
from m3h_local.storage import digest, file_digest
from m3h_local.tasks import Task

# Raise it when the loop or the model would give other weights for the same inputs.
FIT_VERSION = 1


@dataclass(frozen=True)
class FittedBart:
    folder: Path
    record: BartFit
    validation_logits: Floats


class BartHead:
    def __init__(self, stored: StoredModel, task: Task, settings: Settings) -> None:
        self.stored, self.task, self.settings = stored, task, settings
        self.hardware = choose_hardware(settings)
        self._restored: dict[Path, Network] = {}

    @cached_property
    def tokenizer(self) -> Any:
        return self.stored.tokenizer()

    def check(self) -> None:
        """Fail now, and not after hours of reasoning, if the model does not load."""
        self.new_model()

    def new_model(self) -> Network:
        labels, attention = len(self.task.labels), fastest_attention(self.hardware)
        return BartClassifier(self.stored, self.tokenizer, labels, self.settings.classifier, attention)

    def prompts(self, memes: Sequence[Meme], matches: Sequence[Sequence[Match]]) -> list[Tokens]:
        builder = PromptBuilder(self.tokenizer, self.task, self.settings.classifier)
        shown = self.settings.retrieval.examples
        return [
            builder.build(meme, [match.example for match in nearest[:shown]])
            for meme, nearest in zip(memes, matches, strict=True)
        ]

    def fit(
        self, training: Rows, validation: Rows, ranks: Ranks, zero_config: dict[str, Any] | None
    ) -> FittedBart | None:
        """Train, unless the cache holds this very fit. Only the first rank gets the result."""
        keys = [self._fit_key(training, validation, ranks, own) for own in _equivalents(zero_config)]
        stores = [self.settings.cache / name for name in ("bart-fits", "bart-checkpoints")]
        begun = [key for key in keys if any((store / key).exists() for store in stores)]
        key = ranks.gather((begun or keys)[0])[0]
        folder = self.settings.cache / "bart-fits" / key
        checkpoints = Checkpoints(self.settings.cache / "bart-checkpoints" / key, ranks)
        with checkpoints.owned():
            if ranks.gather(folder.exists())[0]:
                log.info("BART was already fitted on these rows with these settings; using that fit.")
            else:
                self._train(folder, training, validation, checkpoints, zero_config)
            checkpoints.discard()
        if not ranks.is_first:
            return None
        record = BartFit.model_validate_json((folder / "fit.json").read_bytes())
        return FittedBart(folder / "bart", record, load_file(folder / "validation.safetensors")["logits"])

    def logits(self, folder: Path, prompts: Sequence[Tokens]) -> list[Floats | RowError]:
        # Batches of like length spend little on padding.
        order = sorted(range(len(prompts)), key=lambda row: -len(prompts[row]))
        outcomes = self._stage(folder).run([prompts[row] for row in order], self.settings.cache)
        return [
            outcome if isinstance(outcome, RowError) else np.array(json.loads(outcome["logits"]), np.float32)
            for _, outcome in sorted(zip(order, outcomes, strict=True))
        ]

    def finished(self, folder: Path, prompts: Sequence[Tokens]) -> list[bool]:
        return list(map(bool, self._stage(folder).stored(prompts, self.settings.cache)))

    def _stage(self, folder: Path) -> RowStage[Tokens]:
        stage = Stage(
            name="classification",
            version=1,
            identity={
                "revision": self.stored.revision,
                "weights": [file_digest(folder / file) for file in (ADAPTER_FILE, HEAD_FILE)],
                "classifier": self.settings.classifier.model_dump(exclude={"model", "head"}),
                "precision": self.hardware.precision,
            },
            columns={"logits": Value("string")},
            batch_size=self.settings.training.device_batch_size,
        )

        def score(prompts: Sequence[Tokens]) -> list[Result]:
            logits = self.restored(folder).logits(prompts, self.hardware, len(prompts))
            return [{"logits": json.dumps(row)} for row in logits.tolist()]

        return RowStage(stage, content=list, compute=score)

    def restored(self, folder: Path) -> Network:
        if folder not in self._restored:
            model = self.new_model()
            try:
                model.restore(folder)
            except SafetensorError as error:
                raise M3HError(f"{folder} is damaged ({first_line(error)}). Copy the run again.") from error
            model.settle(self.hardware)
            self._restored = {folder: model}
        return self._restored[folder]

    def _fit_key(self, training: Rows, validation: Rows, ranks: Ranks, zero_config: object) -> str:
        rows = [[part.prompts, part.targets.tolist()] for part in (training, validation)]
        rows += [list(training.by_epoch)] if training.by_epoch else []
        recipe = [
            self.settings.classifier.model_dump(exclude={"model", "head"}),
            self.settings.training.model_dump(
                exclude={"validation_share", "linear_penalty", "checkpoint_steps", *SOURCE_SETTINGS}
            ),
            self.task.multi_label,
            self.settings.seed,
        ]
        machine = [self.hardware.device.type, self.hardware.precision, ranks.size, zero_config]
        return digest([FIT_VERSION, self.stored.revision, rows, recipe, machine])

    def _train(
        self,
        folder: Path,
        training: Rows,
        validation: Rows,
        checkpoints: Checkpoints,
        zero_config: dict[str, Any] | None,
    ) -> None:
        settings, ranks = self.settings, checkpoints.ranks
        batch = BatchPlan.nearest(settings.training, ranks.size).global_batch
        if batch != settings.training.batch_size:
            log.warning(
                f"A batch of {settings.training.batch_size} does not divide among {ranks.size} ranks; "
                f"using {batch}."
            )
        log.info(f"Training {self.stored.title} on {self.hardware.device.type} in {self.hardware.precision}.")
        release_memory()
        torch.manual_seed(settings.seed)
        model = self.new_model()
        trainer = Trainer(
            model, settings.training, self.hardware, ranks, zero_config, self.task.multi_label, settings.seed
        )
        try:
            outcome = trainer.fit(
                training,
                validation,
                checkpoints,
                settings.tensorboard and settings.tensorboard / folder.name[:8],
            )
        except FloatingPointError as error:
            raise M3HError(f"{error}, or a lower learning rate.") from error
        except torch.OutOfMemoryError as error:
            raise M3HError(
                "The GPU ran out of memory while training. Lower training.device_batch_size; "
                "the global batch stays the same."
            ) from error
        if not ranks.is_first:
            return
        record = BartFit(
            engine="torch" if zero_config is None else "deepspeed",
            ranks=ranks.size,
            global_batch=batch,
            precision=self.hardware.precision,
            epochs=outcome.progress.epochs,
            best_epoch=outcome.progress.best_epoch,
        )
        sweep(folder.parent)
        with staged(folder) as draft:
            model.save(draft / "bart", outcome.weights)
            save_file({"logits": outcome.validation_logits}, draft / "validation.safetensors")
            (draft / "fit.json").write_text(record.model_dump_json(), encoding="utf-8")


def _equivalents(zero_config: dict[str, Any] | None) -> list[dict[str, Any] | None]:
    """Overlapping communication changes no weight, so work that was cached with it on still serves."""
    if zero_config is None:
        return [None]
    overlapping = zero_config.get("zero_optimization", {}) | {"overlap_comm": True}
    return [zero_config, zero_config | {"zero_optimization": overlapping}]
