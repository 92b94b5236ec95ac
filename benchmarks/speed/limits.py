"""What the hardware can do, and the least time that a model's linear layers could take on it."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from benchmarks.speed.measuring import timed
from m3h_local.runtime.devices import choose_hardware
from m3h_local.runtime.weight_packing import Int8Linear, pack_weights
from m3h_local.settings import Settings

# How many calls did so many operations on so many bytes of weights.
Products = Counter[tuple[int, int]]


@dataclass(frozen=True)
class Limits:
    operations: float
    bandwidth: float

    def floor(self, products: Products) -> float:
        """Each product waits for its arithmetic or for its weights. Attention and all else count as free."""
        return sum(
            calls * max(work / self.operations, size / self.bandwidth)
            for (work, size), calls in products.items()
        )


@torch.inference_mode()
def measure_limits(settings: Settings, *, int8: bool = False) -> Limits:
    hardware = choose_hardware(settings)
    side = 8192 if hardware.device.type == "cuda" else 2048
    layer = nn.Linear(side, side, bias=False, device=hardware.device, dtype=hardware.dtype)
    rows = torch.randn_like(layer.weight)
    pack_weights(layer, int8=int8)
    # Far larger than any cache.
    block = torch.ones(2**28, device=hardware.device)
    return Limits(
        2 * side**3 / min(timed(lambda: layer(rows), 1, 10).seconds),
        block.nbytes / min(timed(block.sum, 1, 10).seconds),
    )


@contextmanager
def counting_products() -> Iterator[Products]:
    products = Products()

    def note(layer: nn.Module, inputs: tuple[Tensor, ...], output: object) -> None:
        if isinstance(layer, nn.Linear) and isinstance(output, Tensor):
            size = layer.weight.numel() if isinstance(layer, Int8Linear) else layer.weight.nbytes
            products[2 * layer.in_features * output.numel(), size] += 1

    with nn.modules.module.register_module_forward_hook(note):
        yield products
