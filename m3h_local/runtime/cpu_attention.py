"""Attention as two plain products. In bf16 on a CPU, torch's fused kernel takes up to twice as long."""

from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import eager_mask

from m3h_local.runtime.devices import Hardware

_PLAIN = "m3h_plain"


def fastest_attention(hardware: Hardware) -> str:
    """Its name in transformers, for a model whose heads share no keys."""
    return _PLAIN if (hardware.device.type, hardware.precision) == ("cpu", "bf16") else "sdpa"


def _plain(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    scaling: float,
    dropout: float = 0.0,
    **_: object,
) -> tuple[Tensor, None]:
    """Unlike `eager`, it copies the scores only for the softmax."""
    scores = (query * scaling) @ key.mT
    if attention_mask is not None:
        scores += attention_mask
    weights = nn.functional.dropout(scores.softmax(dim=-1), dropout)
    return (weights @ value).transpose(1, 2).contiguous(), None


AttentionInterface.register(_PLAIN, _plain)
AttentionMaskInterface.register(_PLAIN, eager_mask)
