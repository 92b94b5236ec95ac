"""What the training loop asks of a model."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from m3h_local.records import Floats
from m3h_local.runtime.devices import Hardware

ADAPTER_FILE = "adapter_model.safetensors"
HEAD_FILE = "head.safetensors"
Tokens = list[int]
Weights = dict[str, dict[str, Tensor]]


class Network(nn.Module, ABC):
    """Its forward pass takes tokens and their mask, and gives fp32 logits."""

    def __init__(self, pad_token: int, labels: int) -> None:
        super().__init__()
        self.pad_token, self.labels = pad_token, labels

    @abstractmethod
    def trained_weights(self) -> Weights:
        """A copy of all that training changes, by the file in which it is stored."""

    @abstractmethod
    def save(self, folder: Path, weights: Weights) -> None: ...

    @abstractmethod
    def restore(self, folder: Path) -> None: ...

    def place(self, hardware: Hardware) -> None:
        """Frozen weights take the working precision; trained ones stay in fp32."""
        self.to(hardware.device)
        for module in self.modules():
            if isinstance(module, nn.Linear | nn.Embedding) and not module.weight.requires_grad:
                module.to(hardware.dtype)

    def settle(self, hardware: Hardware) -> None:
        """Place it for scoring alone: it may not be trained or saved again."""
        self.place(hardware)

    def pad(self, prompts: Sequence[Tokens], device: torch.device) -> tuple[Tensor, Tensor]:
        width = max(map(len, prompts))
        tokens = [prompt + [self.pad_token] * (width - len(prompt)) for prompt in prompts]
        mask = [[1] * len(prompt) + [0] * (width - len(prompt)) for prompt in prompts]
        return torch.tensor(tokens, device=device), torch.tensor(mask, device=device)

    @torch.no_grad()
    def logits(self, prompts: Sequence[Tokens], hardware: Hardware, batch_size: int) -> Floats:
        self.eval()
        result = np.zeros((len(prompts), self.labels), dtype=np.float32)
        order = sorted(range(len(prompts)), key=lambda row: len(prompts[row]))
        for start in range(0, len(order), batch_size):
            rows = order[start : start + batch_size]
            with hardware.autocast():
                result[rows] = self(*self.pad([prompts[row] for row in rows], hardware.device)).cpu().numpy()
        if not np.isfinite(result).all():
            raise FloatingPointError("The classifier's output is not finite. Try --set precision=fp32")
        return result
