"""Two of BART's layers, rearranged to give the same numbers with less work."""

from typing import Any

import torch
from peft.tuners import lora
from torch import Tensor, nn
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS
from transformers.models.bart.modeling_bart import BartAttention

ADAPTER = "default"


class FusedLora(lora.Linear):
    """peft copies the input to fp32 and back, and scales and adds at the output's full width."""

    def forward(self, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        frozen: Tensor = self.base_layer(x)
        narrow = self.lora_A[ADAPTER](x) * self.scaling[ADAPTER]
        up: Any = self.lora_B[ADAPTER].weight
        return torch.addmm(frozen.flatten(0, -2), narrow.flatten(0, -2), up.T).view_as(frozen)


class CueAttention(BartAttention):
    """Projects the cue's few queries back to the encoder's states, not each state to a key and a value."""

    config: Any

    def forward(
        self, hidden_states: Tensor, key_value_states: Tensor, attention_mask: Tensor | None, **_: object
    ) -> tuple[Tensor, None]:
        heads = (self.num_heads, self.head_dim)
        keys, values = (_whole_weight(layer).unflatten(0, heads) for layer in (self.k_proj, self.v_proj))
        # The keys' bias would add the same to all of a query's scores, so it is left out.
        queries = torch.einsum("bthd,hde->bthe", self.q_proj(hidden_states).unflatten(-1, heads), keys)
        states = key_value_states[:, None]
        mask = None if attention_mask is None else attention_mask[:, :, :1]
        attend = ALL_ATTENTION_FUNCTIONS[self.config._attn_implementation]
        read, _weights = attend(
            self, queries.flatten(1, 2)[:, None], states, states, mask, scaling=self.scaling
        )
        output = torch.einsum("bthe,hde->bthd", read.reshape(queries.shape), values).flatten(2)
        return self.out_proj(output + self.v_proj.bias), None


def fuse_layers(backbone: nn.Module, *, has_cue: bool) -> None:
    for name, module in backbone.named_modules():
        if type(module) is lora.Linear:
            module.__class__ = FusedLora
        # Dropout would weigh the values' bias too.
        elif has_cue and name.endswith(".encoder_attn") and not module.dropout:
            module.__class__ = CueAttention


def read_directly(backbone: nn.Module) -> list[nn.Module]:
    """The layers whose weights must stay as they are stored."""
    attentions = [module for module in backbone.modules() if isinstance(module, CueAttention)]
    return [layer for attention in attentions for layer in (attention.k_proj, attention.v_proj)]


def _whole_weight(layer: Any) -> Tensor:
    weight: Tensor = layer.weight
    if isinstance(layer, lora.Linear):
        down, up = (half[ADAPTER].get_parameter("weight") for half in (layer.lora_A, layer.lora_B))
        return torch.addmm(weight, up * layer.scaling[ADAPTER], down)
    return weight
