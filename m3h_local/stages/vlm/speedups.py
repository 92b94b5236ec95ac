"""Readies a vision-language model that will only generate from now on."""

from typing import Any

from torch import nn
from transformers.activations import GELUTanh

from m3h_local.runtime.weight_packing import pack_weights


def speed_up(model: Any, *, int8: bool) -> None:
    pack_weights(model, int8=int8)
    for module in model.modules():
        # Patches leave their convolution transposed, and every later sum and norm would stride over them.
        if hasattr(module, "patch_embedding") and not module._forward_hooks:
            module.register_forward_hook(lambda _, __, patches: patches.contiguous())
        # On a CPU the exact GELU is the faster, and the two differ by far less than int8 rounds.
        if int8 and isinstance(getattr(module, "activation_fn", None), GELUTanh):
            module.activation_fn = nn.GELU()
