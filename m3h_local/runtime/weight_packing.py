"""Lays weights out once for the CPU's matrix kernels, which otherwise do so at every call."""

import ctypes
import platform
from collections.abc import Collection

import torch
from torch import Tensor, nn


class PackedLinear(nn.Linear):
    """For inference alone."""

    packed: Tensor

    def forward(self, input: Tensor) -> Tensor:
        rows = input.to(self.weight.dtype)  # Autocast does not know this operator.
        output: Tensor = torch.ops.mkldnn._linear_pointwise(rows, self.packed, self.bias, "none", [], "")
        return output


def pack_weights(model: nn.Module, but: Collection[nn.Module] = ()) -> None:
    """Does nothing to layers that are quantised, on a GPU, or in a precision that this CPU lacks."""
    if not torch.backends.mkldnn.is_available() or torch.backends.cpu.get_cpu_capability()[:3] != "AVX":
        return
    dtypes = [torch.float32, *[torch.bfloat16] * torch.ops.mkldnn._is_mkldnn_bf16_supported()]
    for layer in (module for module in model.modules() if module not in but):
        if type(layer) is nn.Linear and layer.weight.is_cpu and layer.weight.dtype in dtypes:
            weight = layer.weight.detach()
            layer.packed = torch.ops.mkldnn._reorder_linear_weight(weight, 32)
            # peft reads its shape and type. It takes no memory, and any use of it would be noticed.
            layer.weight = nn.Parameter(weight.new_full((), torch.nan).expand_as(weight), requires_grad=False)
            layer.__class__ = PackedLinear
    if platform.libc_ver()[0] == "glibc":
        # It would keep the freed originals, which can be over a gigabyte.
        ctypes.CDLL(None).malloc_trim(0)
