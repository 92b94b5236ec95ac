"""Lays weights out once for the CPU's matrix kernels, which otherwise do so at every call.

On request they become 8-bit integers, for oneDNN's kernels, which need no calibration data. Each token then
has its own scale, so a row's result does not depend on the others in its batch.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache
from weakref import ref

import torch
from torch import Tensor, nn

from m3h_local.runtime.memory import trim_heap

# Without VNNI, a CPU adds two products of a byte and a weight in 16 bits. Larger weights would overflow them.
WEIGHT_LEVELS, INPUT_LEVELS, INPUT_ZERO = 63, 127, 128
# A few channels of a transformer are far larger than the rest. Rotating so many together evens them out.
ROTATED_CHANNELS = 32


class PackedLinear(nn.Linear):
    """For inference alone."""

    packed: Tensor

    def forward(self, input: Tensor) -> Tensor:
        rows = input.to(self.weight.dtype)  # Autocast does not know this operator.
        output: Tensor = torch.ops.mkldnn._linear_pointwise(rows, self.packed, self.bias, "none", [], "")
        return output


def has_kernels() -> bool:
    return torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability()[:3] == "AVX"


def pack_weights(
    model: nn.Module, but: Collection[nn.Module] = (), *, int8: bool = False, dtype: torch.dtype | None = None
) -> None:
    """It leaves quantised layers as they are and, unless to `int8`, those that this CPU has no kernel for.

    The parameters that are not packed take the `dtype`, if one is given.
    """
    dtypes = []
    if has_kernels():
        dtypes = [torch.float32, *[torch.bfloat16] * torch.ops.mkldnn._is_mkldnn_bf16_supported()]
    last_input, has_freed = LastInput(), False
    for layer in (module for module in model.modules() if type(module) is nn.Linear and module not in but):
        weight = layer.weight.detach()
        if int8:
            _quantise(layer, last_input, packed=weight.is_cpu and has_kernels())
        elif weight.is_cpu and weight.dtype in dtypes:
            layer.packed = torch.ops.mkldnn._reorder_linear_weight(weight, 32)
            layer.__class__ = PackedLinear
        else:
            continue
        # peft reads its shape and type. It takes no memory, and any use of it would be noticed.
        blank = weight.new_full((), torch.nan, dtype=dtype)
        layer.weight, has_freed = nn.Parameter(blank.expand_as(weight), requires_grad=False), True
    if has_freed:
        _let_go_of_originals(model, dtype)


def _let_go_of_originals(model: nn.Module, dtype: torch.dtype | None) -> None:
    for own in model.parameters():
        # One tensor that still points into a checkpoint keeps all of that file mapped.
        if type(own) is nn.Parameter and own.is_floating_point() and all(own.stride()):
            own.data = own.data.to(dtype or own.dtype, copy=own.is_cpu)
    trim_heap()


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


def _quantise(layer: nn.Linear, last_input: LastInput, *, packed: bool) -> None:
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
