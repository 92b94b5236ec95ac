"""Checkpoints in the cache, from which the same training command goes on after a kill."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal
from zipfile import BadZipFile, ZipFile

import numpy as np
import torch
from filelock import FileLock, Timeout
from pydantic import BaseModel

from m3h_local.classifier.bart.training.engines import Engine
from m3h_local.classifier.bart.training.history import Epoch
from m3h_local.errors import M3HError, first_line
from m3h_local.notices import log
from m3h_local.records import Floats
from m3h_local.runtime.ranks import Ranks
from m3h_local.runtime.storage.atomic import flush, writing_in
from m3h_local.runtime.storage.manifests import MANIFEST, read_manifest, write_manifest
from m3h_local.runtime.storage.obstacles import make_way


class CheckpointManifest(BaseModel):
    format: Literal["m3h-checkpoint"] = "m3h-checkpoint"
    format_version: int = 1
    steps: int = 0
    epochs: list[Epoch] = []
    best_epoch: int = 0


@dataclass
class TrainingState:
    """All that the loop knows beyond the engine's weights and optimiser."""

    progress: CheckpointManifest = field(default_factory=CheckpointManifest)
    # This rank's sum over the current epoch.
    loss: float = 0.0
    # Those of the best epoch.
    weights: dict[str, dict[str, torch.Tensor]] = field(default_factory=dict)
    validation_logits: Floats = field(default_factory=lambda: np.zeros(0, np.float32))


@dataclass(frozen=True)
class Checkpoints:
    """Each has a folder of its own, and counts only once the manifest names it. Every rank takes part."""

    folder: Path
    ranks: Ranks

    @contextmanager
    def owned(self) -> Iterator[None]:
        """Keep a second process from writing the same checkpoints: it waits, and finds the fit done."""
        lock = FileLock(self.folder.with_suffix(".lock"))
        if self.ranks.is_first:
            make_way(self.folder.parents[1], Path(*self.folder.parts[-2:], MANIFEST))
            try:
                lock.acquire(blocking=False)
            except Timeout:
                log.info("Another process is training on these rows with these settings; waiting for it.")
                lock.acquire()
        try:
            yield
        finally:
            lock.release()

    def save(self, engine: Engine, state: TrainingState, device: torch.device) -> None:
        place = self._place(state.progress)
        own = {
            "loss": state.loss,
            "weights": state.weights if self.ranks.is_first else {},
            "validation_logits": torch.from_numpy(state.validation_logits),
            "cpu_generator": torch.get_rng_state(),
            "gpu_generator": torch.cuda.get_rng_state(device) if device.type == "cuda" else None,
        }
        with writing_in(self.folder):
            place.mkdir(parents=True, exist_ok=True)
            torch.save(own, place / f"rank-{self.ranks.index}.pt")
            engine.save(place)
            self.ranks.gather(None)
            if self.ranks.is_first:
                flush(place)
                write_manifest(self.folder, state.progress)
                for older in set(self.folder.iterdir()) - {place, self.folder / MANIFEST}:
                    shutil.rmtree(older)
            self.ranks.gather(None)

    def restore(self, engine: Engine, device: torch.device) -> TrainingState:
        if not self.ranks.from_first(self._can_resume):
            return TrainingState()
        try:
            progress = read_manifest(self.folder, CheckpointManifest)
            place = self._place(progress)
            own = torch.load(place / f"rank-{self.ranks.index}.pt", weights_only=True)
            engine.restore(place)
        except M3HError:
            raise
        except Exception as error:  # torch, pickle and DeepSpeed each raise their own types.
            raise M3HError(
                f"The checkpoint does not load ({first_line(error)}). Delete {self.folder} to start afresh."
            ) from error
        torch.set_rng_state(own["cpu_generator"])
        if device.type == "cuda":
            torch.cuda.set_rng_state(own["gpu_generator"], device)
        log.info(f"Resuming after step {progress.steps:,}.")
        return TrainingState(progress, own["loss"], own["weights"], own["validation_logits"].numpy())

    def _can_resume(self) -> bool:
        """torch's files are archives with checksums, so damage shows before any rank loads them."""
        if not (self.folder / MANIFEST).exists():
            return False
        with suppress(OSError, ValueError, TypeError, AttributeError, BadZipFile):
            place = self._place(read_manifest(self.folder, CheckpointManifest))
            files = {*place.rglob("*.pt"), *(place / f"rank-{rank}.pt" for rank in range(self.ranks.size))}
            if len(files) > self.ranks.size and all(map(_is_sound, files)):
                return True
        log.warning("The checkpoint is damaged, so training starts afresh.")
        self.discard()
        return False

    def discard(self) -> None:
        if self.ranks.is_first:
            shutil.rmtree(self.folder, ignore_errors=True)

    def _place(self, progress: CheckpointManifest) -> Path:
        return self.folder / f"step-{progress.steps}-epochs-{len(progress.epochs)}"


def _is_sound(file: Path) -> bool:
    with ZipFile(file) as archive:
        return archive.testzip() is None
