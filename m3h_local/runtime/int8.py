"""Linear layers that multiply in 8-bit integers, with oneDNN's kernels. They need no calibration data.

Each token has its own scale, so a row's result does not depend on the others in its batch.
"""

import math
from dataclasses import dataclass
from functools import cache
from weakref import ref

import torch
from torch import Tensor, nn

# Without VNNI, a CPU adds two products of a byte and a weight in 16 bits. Larger weights would overflow them.
WEIGHT_LEVELS, INPUT_LEVELS, INPUT_ZERO = 63, 127, 128
# A few channels of a transformer are far larger than the rest. Rotating so many together evens them out.
ROTATED_CHANNELS = 32


@dataclass
class LastInput:
    """A model's layers share one, since queries, keys and values are made from the same tensor."""

    source: "ref[Tensor] | None" = None
    quantised: tuple[Tensor, ...] = ()

    def levels_and_scales(self, input: Tensor) -> tuple[Tensor, ...]:
        if self.source is None or self.source() is not input:
            rows = _rotated(input.reshape(-1, input.shape[-1]).float())
            scales = _scales(rows, INPUT_LEVELS)
            # torch vectorises the two conversions, and not the direct one.
            levels = rows.mul_(1 / scales).add_(INPUT_ZERO + 0.5).to(torch.int16).to(torch.uint8)
            self.source, self.quantised = ref(input), (levels, scales)
        return self.quantised


class Int8Linear(nn.Linear):
    """For inference alone. Where there is no kernel, as on a GPU, the same sums are made in floats."""

    levels: Tensor
    scales: Tensor
    offsets: Tensor
    zero_points: Tensor
    last_input: LastInput

    def forward(self, input: Tensor) -> Tensor:
        with torch.autocast(input.device.type, enabled=False):
            levels, scales = self.last_input.levels_and_scales(input)
            if self.levels.is_mkldnn:
                weights = (self.levels, self.scales, self.zero_points, self.offsets)
                sums = torch.ops.onednn.qlinear_pointwise(
                    levels, 1.0, 0, *weights, 1.0, 0, torch.float32, "none", [], ""
                )
            else:
                sums = (levels.float() - INPUT_ZERO) @ self.levels.float().T * self.scales
            output: Tensor = (
                sums.mul_(scales) if self.bias is None else torch.addcmul(self.bias, sums, scales, out=sums)
            )
        return output.view(*input.shape[:-1], -1).to(input.dtype)


def quantise(layer: nn.Linear, last_input: LastInput, *, packed: bool) -> None:
    weight = _rotated(layer.weight.detach().float())
    scales = _scales(weight, WEIGHT_LEVELS)
    levels = weight.div_(scales).round_()
    layer.scales, layer.offsets = scales[:, 0], -INPUT_ZERO * levels.sum(dim=1) * scales[:, 0]
    layer.zero_points = torch.zeros(len(levels), dtype=torch.long)
    levels = levels.to(torch.int8)
    layer.levels = torch.ops.onednn.qlinear_prepack(levels, [64, layer.in_features]) if packed else levels
    layer.__class__ = Int8Linear
    layer.last_input = last_input  # type: ignore[assignment]


def _scales(rows: Tensor, levels: int) -> Tensor:
    largest = torch.maximum(rows.amax(dim=1, keepdim=True), -rows.amin(dim=1, keepdim=True))
    return largest.clamp_(min=1e-20).div_(levels)


def _rotated(rows: Tensor) -> Tensor:
    """Weights and inputs are rotated alike, which leaves their products as they were."""
    size = math.gcd(rows.shape[1], ROTATED_CHANNELS)
    return (rows.reshape(-1, size) @ _hadamard(size, rows.device)).view(rows.shape)


@cache
def _hadamard(size: int, device: torch.device) -> Tensor:
    matrix = torch.ones(1, 1, device=device)
    while len(matrix) < size:
        matrix = torch.kron(matrix.new_tensor([[1, 1], [1, -1]]), matrix) / math.sqrt(2)
    return matrix
