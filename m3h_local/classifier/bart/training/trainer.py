"""The training loop, the same in one process and under DeepSpeed."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn import functional
from tqdm import tqdm

from m3h_local.classifier.bart.training.batching import BatchPlan
from m3h_local.classifier.bart.training.checkpoints import Checkpoints, TrainingState
from m3h_local.classifier.bart.training.engines import Engine, TorchEngine, ZeroEngine, complete_zero_config
from m3h_local.classifier.bart.training.history import Epoch
from m3h_local.classifier.bart.training.network import Network, Tokens
from m3h_local.classifier.bart.training.tensorboard import metric_logger
from m3h_local.classifier.calibration import Decision
from m3h_local.notices import count, log
from m3h_local.records import Floats, Indicators
from m3h_local.runtime.devices import Hardware
from m3h_local.runtime.ranks import Ranks
from m3h_local.settings import TrainingSettings

WARMUP_SHARE = 0.08


@dataclass(frozen=True)
class LabelledPrompts:
    prompts: list[Tokens]
    targets: Indicators
    # Each epoch's own prompts, where those differ.
    by_epoch: Sequence[list[Tokens]] = ()

    def of_epoch(self, epoch: int) -> "LabelledPrompts":
        return LabelledPrompts(self.by_epoch[epoch], self.targets) if self.by_epoch else self


@dataclass(frozen=True)
class Trainer:
    model: Network
    settings: TrainingSettings
    hardware: Hardware
    ranks: Ranks
    zero_config: dict[str, Any] | None
    multi_label: bool
    seed: int

    def fit(
        self,
        training: LabelledPrompts,
        validation: LabelledPrompts,
        checkpoints: Checkpoints,
        logs: Path | None = None,
    ) -> TrainingState:
        """Train for every epoch, and return the weights of the best by validation macro-F1."""
        plan = BatchPlan.nearest(self.settings, self.ranks.size)
        trained = [parameter for parameter in self.model.parameters() if parameter.requires_grad]
        optimizer = torch.optim.AdamW(
            trained, self.settings.learning_rate, weight_decay=self.settings.weight_decay
        )
        engine = self._engine(optimizer, plan)
        torch.manual_seed(self.seed + self.ranks.index)  # Ranks drop out different units.
        state = checkpoints.restore(engine, self.hardware.device)
        progress, shuffler = state.progress, random.Random(self.seed)
        steps, quiet = plan.steps(len(training.prompts)), not self.ranks.is_first
        with metric_logger(None if quiet else logs, progress.steps) as record:
            for epoch in range(self.settings.epochs):
                rows = training.of_epoch(epoch)
                lengths = [len(prompt) for prompt in rows.prompts]
                # Drawn for finished epochs too, which brings the shuffler to where it was.
                batches = plan.epoch(lengths, shuffler, by_length=self.settings.batch_by_length)
                if epoch < len(progress.epochs):
                    continue
                self.model.train()
                title, done = f"epoch {epoch + 1}/{self.settings.epochs}", progress.steps - epoch * steps
                for batch in tqdm(
                    batches[done:], title, steps, initial=done, unit="step", smoothing=0.05, disable=quiet
                ):
                    rate = learning_rate(self.settings, progress.steps, steps * self.settings.epochs)
                    for group in optimizer.param_groups:
                        group["lr"] = rate
                    loss = self._step(engine, plan, rows, batch)
                    state.loss += loss
                    progress.steps += 1
                    if logs:
                        mean = sum(self.ranks.gather(loss)) / len(batch)
                        record(progress.steps, {"training/loss": mean, "training/learning_rate": rate})
                    if progress.steps % self.settings.checkpoint_steps == 0:
                        checkpoints.save(engine, state, self.hardware.device)
                ended = self._end_epoch(state, validation, len(lengths))
                score = ended.validation_macro_f1
                record(progress.steps, {"training/epoch_loss": ended.loss, "validation/macro_f1": score})
                checkpoints.save(engine, state, self.hardware.device)
                log.info(f"{title}: loss {ended.loss:.3f}, validation macro-F1 {100 * score:.1f}")
        if isinstance(engine, ZeroEngine) and (skipped := engine.engine.skipped_steps):
            log.info(f"DeepSpeed skipped {count(skipped, 'step')} on overflow, and lowered the loss scale.")
        return state

    def _end_epoch(self, state: TrainingState, validation: LabelledPrompts, rows: int) -> Epoch:
        logits = self._logits(validation.prompts)
        score = validation_score(logits, validation.targets, self.multi_label)
        epochs = state.progress.epochs
        if all(score > earlier.validation_macro_f1 for earlier in epochs):
            state.progress.best_epoch = len(epochs) + 1
            state.weights, state.validation_logits = self.model.trained_weights(), logits
        epochs.append(Epoch(loss=sum(self.ranks.gather(state.loss)) / rows, validation_macro_f1=score))
        state.loss = 0.0
        return epochs[-1]

    def _engine(self, optimizer: torch.optim.Optimizer, plan: BatchPlan) -> Engine:
        clip = self.settings.max_grad_norm
        if self.zero_config is None:
            self.model.place(self.hardware)
            return TorchEngine(self.model, optimizer, self.hardware, plan.accumulation, clip)
        zero = ZeroEngine(
            self.model, optimizer, complete_zero_config(self.zero_config, self.hardware, plan, clip)
        )
        log.info(
            f"DeepSpeed runs ZeRO stage {int(zero.engine.zero_optimization_stage())} on {plan.ranks} ranks."
        )
        return zero

    def _step(self, engine: Engine, plan: BatchPlan, rows: LabelledPrompts, batch: Sequence[int]) -> float:
        total = 0.0
        for part in plan.micro_batches(batch, self.ranks.index):
            # Every rank must take every backward pass; one with no rows repeats a row at no weight.
            chosen = part or [batch[0]]
            logits = engine.forward(
                *self.model.pad([rows.prompts[row] for row in chosen], self.hardware.device)
            )
            targets = torch.from_numpy(rows.targets[chosen]).to(logits)
            if self.multi_label:
                loss = functional.binary_cross_entropy_with_logits(logits, targets) * len(part)
            else:
                loss = functional.cross_entropy(logits, targets) * len(part)
            # After the engine's averaging, each row weighs the same however the batch was divided.
            engine.learn(loss * plan.ranks * plan.accumulation / len(batch))
            total += loss.item()
        return total

    def _logits(self, prompts: list[Tokens]) -> Floats:
        def score(part: list[Tokens]) -> list[Floats]:
            return list(self.model.logits(part, self.hardware, self.settings.device_batch_size))

        return np.array(self.ranks.share(prompts, score))


def validation_score(logits: Floats, truth: Indicators, multi_label: bool) -> float:
    """The macro-F1 by which an epoch is chosen."""
    return Decision.fit({"bart": logits}, truth, multi_label).macro_f1({"bart": logits}, truth)


def learning_rate(settings: TrainingSettings, step: int, total: int) -> float:
    if settings.schedule == "constant":
        return settings.learning_rate
    warmup = max(1, round(WARMUP_SHARE * total))
    return settings.learning_rate * min((step + 1) / warmup, (total - step) / max(1, total - warmup))
