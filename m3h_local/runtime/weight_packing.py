"""Lays weights out once for the CPU's matrix kernels, which otherwise do so at every call."""

import ctypes
import platform
from collections.abc import Collection

import torch
from torch import Tensor, nn

from m3h_local.runtime.int8 import LastInput, quantise


class PackedLinear(nn.Linear):
    """For inference alone."""

    packed: Tensor

    def forward(self, input: Tensor) -> Tensor:
        rows = input.to(self.weight.dtype)  # Autocast does not know this operator.
        output: Tensor = torch.ops.mkldnn._linear_pointwise(rows, self.packed, self.bias, "none", [], "")
        return output


def has_kernels() -> bool:
    return torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability()[:3] == "AVX"


def pack_weights(model: nn.Module, but: Collection[nn.Module] = (), *, int8: bool = False) -> None:
    """It leaves quantised layers as they are and, unless to `int8`, those that this CPU has no kernel for."""
    dtypes = []
    if has_kernels():
        dtypes = [torch.float32, *[torch.bfloat16] * torch.ops.mkldnn._is_mkldnn_bf16_supported()]
    last_input = LastInput()
    for layer in (module for module in model.modules() if type(module) is nn.Linear and module not in but):
        weight = layer.weight.detach()
        if int8:
            quantise(layer, last_input, packed=weight.is_cpu and has_kernels())
        elif weight.is_cpu and weight.dtype in dtypes:
            layer.packed = torch.ops.mkldnn._reorder_linear_weight(weight, 32)
            layer.__class__ = PackedLinear
        else:
            continue
        # peft reads its shape and type. It takes no memory, and any use of it would be noticed.
        layer.weight = nn.Parameter(weight.new_full((), torch.nan).expand_as(weight), requires_grad=False)
    if platform.libc_ver()[0] == "glibc":
        # It would keep the freed originals, which can be over a gigabyte.
        ctypes.CDLL(None).malloc_trim(0)
