"""Readies a model that will never be trained again."""

import torch
from torch import Tensor, nn
from transformers.activations import GELUTanh

from m3h_local.runtime.weight_packing import pack_weights


def speed_up(model: nn.Module, *, int8: bool) -> None:
    """It may be called again."""
    pack_weights(model, int8=int8)
    is_rounded = int8 or any(own.is_cpu and own.dtype == torch.bfloat16 for own in model.parameters())
    for module in model.modules():
        # Patches leave their convolution transposed, and every later sum and norm would stride over them.
        if hasattr(module, "patch_embedding") and not module._forward_hooks:
            module.register_forward_hook(lambda _, __, patches: patches.contiguous())
        if isinstance(module, nn.MultiheadAttention) and module.batch_first and not module._forward_pre_hooks:
            module.register_forward_pre_hook(_tokens_first)
        # On a CPU the exact GELU is the faster, and the two differ by far less than either format rounds.
        if is_rounded and isinstance(getattr(module, "activation_fn", None), GELUTanh):
            module.activation_fn = nn.GELU()


def _tokens_first(_: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """In any other layout, SigLIP's pooling copies its frozen weights once for each patch."""
    return tuple(own.transpose(0, 1).contiguous().transpose(0, 1) for own in inputs)
