"""The two ways to take an optimiser step: plain torch, and DeepSpeed ZeRO-2."""

import json
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from m3h_local.classifier.bart.training.batching import BatchPlan
from m3h_local.classifier.bart.training.network import Network
from m3h_local.errors import M3HError, first_line
from m3h_local.runtime.devices import Hardware

AT_LEAST_SCALE = "The gradients overflow in fp16 even at the smallest loss scale. Try --set precision=fp32"


class TorchEngine:
    def __init__(
        self,
        model: torch.nn.Module,
        optimizer: torch.optim.Optimizer,
        hardware: Hardware,
        accumulation: int,
        clip: float,
    ) -> None:
        self.model, self.optimizer, self.hardware = model, optimizer, hardware
        self.accumulation, self.clip = accumulation, clip
        self.scaler = torch.GradScaler(hardware.device.type, 2.0**12, enabled=hardware.precision == "fp16")
        self.micro_steps = 0

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        with self.hardware.autocast():
            logits: Tensor = self.model(input_ids, attention_mask)
        return logits

    def learn(self, loss: Tensor) -> None:
        """Take one micro-batch's loss. Gradients are averaged over accumulation steps."""
        self.scaler.scale(loss / self.accumulation).backward()
        self.micro_steps += 1
        if self.micro_steps % self.accumulation == 0:
            self.scaler.unscale_(self.optimizer)
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), self.clip)
            self.scaler.step(self.optimizer)
            self.scaler.update()
            if self.scaler.get_scale() < 1:  # It would go on halving, and skip every step.
                raise FloatingPointError(AT_LEAST_SCALE)
            self.optimizer.zero_grad()

    def save(self, folder: Path) -> None:
        """Write the trained weights, the optimiser and the loss scale, between two steps."""
        state = {
            "weights": {name: p.detach() for name, p in self.model.named_parameters() if p.requires_grad},
            "optimizer": self.optimizer.state_dict(),
            "scaler": self.scaler.state_dict(),
        }
        torch.save(state, folder / "engine.pt")

    def restore(self, folder: Path) -> None:
        state = torch.load(folder / "engine.pt", map_location="cpu", weights_only=True)
        self.model.load_state_dict(state["weights"], strict=False)
        self.optimizer.load_state_dict(state["optimizer"])
        self.scaler.load_state_dict(state["scaler"])


class ZeroEngine:
    def __init__(self, model: Network, optimizer: torch.optim.Optimizer, config: dict[str, Any]) -> None:
        import deepspeed

        try:
            self.engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=config)
        except (ValueError, AssertionError) as error:
            raise M3HError(
                f"DeepSpeed refuses its configuration: {first_line(error)}. "
                "Correct --deepspeed-config, or the setting precision."
            ) from error

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        logits: Tensor = self.engine(input_ids, attention_mask)
        return logits

    def learn(self, loss: Tensor) -> None:
        """Gradients are averaged over the ranks too."""
        self.engine.backward(loss)
        try:
            self.engine.step()
        except Exception as error:  # DeepSpeed raises no narrower type.
            if "loss scale already at minimum" in str(error):
                raise FloatingPointError(AT_LEAST_SCALE) from error
            raise

    def save(self, folder: Path) -> None:
        self.engine.save_checkpoint(str(folder), "zero", save_latest=False, exclude_frozen_parameters=True)

    def restore(self, folder: Path) -> None:
        # DeepSpeed only warns of a missing file, and would go on from fresh weights.
        states = list(folder.glob("zero/*optim_states.pt"))
        if len(states) < self.engine.world_size * self.engine.zero_optimization():
            raise FileNotFoundError("a rank's optimiser state is missing")
        if self.engine.load_checkpoint(str(folder), "zero", load_module_strict=False)[0] is None:
            raise FileNotFoundError("its weights are missing")


Engine = TorchEngine | ZeroEngine


def read_zero_config(path: Path) -> dict[str, Any]:
    try:
        config = dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise M3HError(
            f"{path} is not a DeepSpeed JSON file: {first_line(error)}. Check the path."
        ) from error
    if config.get("zero_optimization", {}).get("stage", 0) > 2:
        raise M3HError(f"{path} asks for ZeRO stage 3, which splits the weights. Use stage 2.")
    if config.keys() & {"optimizer", "scheduler"}:
        raise M3HError(f"{path} has an optimizer or scheduler. Remove it and use the training.* settings.")
    return config


def complete_zero_config(
    config: dict[str, Any], hardware: Hardware, plan: BatchPlan, clip: float
) -> dict[str, Any]:
    """Add what depends on the machine and the settings, so that one file serves every server."""
    return config | {
        "train_batch_size": plan.global_batch,
        "train_micro_batch_size_per_gpu": plan.micro_batch,
        "gradient_accumulation_steps": plan.accumulation,
        "gradient_clipping": clip,
        **{name: config.get(name, {}) | {"enabled": hardware.precision == name} for name in ("fp16", "bf16")},
    }
