"""Fine-tunes a backbone on prompts, unless the cache holds that very fit."""

import json
import math
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from m3h_local.classifier.bart.backbone import Backbone
from m3h_local.classifier.bart.head import BartHead
from m3h_local.classifier.bart.training.batching import BatchPlan
from m3h_local.classifier.bart.training.checkpoints import Checkpoints
from m3h_local.classifier.bart.training.history import BartFit
from m3h_local.classifier.bart.training.trainer import LabelledPrompts, Trainer, validation_score
from m3h_local.classifier.heads import Fitted
from m3h_local.errors import M3HError
from m3h_local.files import digest
from m3h_local.notices import log
from m3h_local.runtime.memory import release_memory
from m3h_local.runtime.ranks import ALONE, Ranks
from m3h_local.runtime.storage.atomic import staged, sweep
from m3h_local.runtime.storage.leases import alone, hold
from m3h_local.runtime.storage.manifests import checksums, verify
from m3h_local.runtime.storage.obstacles import make_way
from m3h_local.settings import SOURCE_SETTINGS

# Raise it when the same inputs would give another finished fit.
FIT_VERSION = 1
# Raise it as well only when a training that was begun could not be continued.
CHECKPOINT_VERSION = 1
CHECKSUMS, KEPT_FITS = "checksums.json", 2
# These training settings bear on the weights only through the rows, if at all.
NOT_IN_REQUESTS = {"validation_share", "linear_penalty", "checkpoint_steps", "balanced", *SOURCE_SETTINGS}


@dataclass(frozen=True)
class FineTuning:
    backbone: Backbone
    ranks: Ranks = ALONE
    zero_config: dict[str, Any] | None = None

    def run(self, training: LabelledPrompts, validation: LabelledPrompts) -> Fitted[BartHead] | None:
        """Every rank must call this; only the first gets the result."""
        cache, ranks = self.backbone.settings.cache, self.ranks
        hold(cache, "training")
        requests = [self._request(training, validation, own) for own in _equivalents(self.zero_config)]
        places = [
            (
                Path("bart-fits", digest([FIT_VERSION, *own])),
                Path("bart-checkpoints", digest([CHECKPOINT_VERSION, *own])),
            )
            for own in requests
        ]
        begun = [pair for pair in places if any((cache / place).exists() for place in pair)]
        folder, unfinished = (cache / place for place in ranks.gather((begun or places)[0])[0])
        checkpoints = Checkpoints(unfinished, ranks)
        with checkpoints.owned():
            if ranks.from_first(lambda: self._is_current(folder, validation)):
                log.info("BART was already fitted on these rows with these settings; using that fit.")
            else:
                self._train(folder, training, validation, checkpoints)
            checkpoints.discard()
        if not ranks.is_first:
            return None
        _drop_older_fits(folder, cache)
        head = BartHead(self.backbone, folder / "bart", _record(folder))
        return Fitted(head, head, load_file(folder / "validation.safetensors")["logits"])

    def _request(
        self, training: LabelledPrompts, validation: LabelledPrompts, zero_config: object
    ) -> list[object]:
        """All that bears on the weights."""
        settings, hardware = self.backbone.settings, self.backbone.hardware
        rows = [[part.prompts, part.targets.tolist()] for part in (training, validation)]
        rows += [list(training.by_epoch)] if training.by_epoch else []
        recipe = [
            settings.classifier.model_dump(exclude={"model", "head"}),
            settings.training.model_dump(exclude=NOT_IN_REQUESTS),
            self.backbone.task.multi_label,
            settings.seed,
        ]
        machine = [hardware.device.type, hardware.precision, self.ranks.size, zero_config]
        return [self.backbone.stored.revision, rows, recipe, machine]

    def _is_current(self, folder: Path, validation: LabelledPrompts) -> bool:
        """A fit whose epoch was chosen by another score than today's is stale, whatever its version says."""
        with suppress(OSError, ValueError, SafetensorError):
            if (folder / CHECKSUMS).exists():
                verify(folder, json.loads((folder / CHECKSUMS).read_bytes()))
            record, logits = _record(folder), load_file(folder / "validation.safetensors")["logits"]
            score = validation_score(logits, validation.targets, self.backbone.task.multi_label)
            return math.isclose(score, record.epochs[record.best_epoch - 1].validation_macro_f1)
        return False

    def _train(
        self, folder: Path, training: LabelledPrompts, validation: LabelledPrompts, checkpoints: Checkpoints
    ) -> None:
        backbone, ranks = self.backbone, self.ranks
        settings, hardware, multi_label = backbone.settings, backbone.hardware, backbone.task.multi_label
        batch = BatchPlan.nearest(settings.training, ranks.size).global_batch
        if batch != settings.training.batch_size:
            log.warning(
                f"A batch of {settings.training.batch_size} does not divide among {ranks.size} ranks; "
                f"using {batch}."
            )
        log.info(f"Training {backbone.stored.title} on {hardware.device.type} in {hardware.precision}.")
        release_memory()
        torch.manual_seed(settings.seed)
        model, logs = backbone.new_model(), settings.tensorboard and settings.tensorboard / folder.name[:8]
        trainer = Trainer(
            model, settings.training, hardware, ranks, self.zero_config, multi_label, settings.seed
        )
        try:
            outcome = trainer.fit(training, validation, checkpoints, logs)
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
            engine="torch" if self.zero_config is None else "deepspeed",
            ranks=ranks.size,
            global_batch=batch,
            precision=hardware.precision,
            epochs=outcome.progress.epochs,
            best_epoch=outcome.progress.best_epoch,
        )
        make_way(settings.cache, folder.relative_to(settings.cache) / CHECKSUMS)
        sweep(folder.parent)
        with staged(folder) as draft:
            model.save(draft / "bart", outcome.weights)
            save_file({"logits": outcome.validation_logits}, draft / "validation.safetensors")
            (draft / "fit.json").write_text(record.model_dump_json(), encoding="utf-8")
            (draft / CHECKSUMS).write_text(json.dumps(checksums(draft)), encoding="utf-8")


def _drop_older_fits(latest: Path, cache: Path) -> None:
    """Each is in the run that it was trained for, and would else stay in the cache for ever."""
    with suppress(OSError), alone(cache, "training") as is_alone:
        latest.touch()
        fits = sorted(latest.parent.glob("[!.]*"), key=lambda own: own.stat().st_mtime_ns)
        for folder in fits[:-KEPT_FITS] if is_alone else ():
            shutil.rmtree(folder)


def _record(folder: Path) -> BartFit:
    return BartFit.model_validate_json((folder / "fit.json").read_bytes())


def _equivalents(zero_config: dict[str, Any] | None) -> list[dict[str, Any] | None]:
    """Overlapping communication changes no weight, so work that was cached with it on still serves."""
    if zero_config is None:
        return [None]
    overlapping = zero_config.get("zero_optimization", {}) | {"overlap_comm": True}
    return [zero_config, zero_config | {"zero_optimization": overlapping}]
