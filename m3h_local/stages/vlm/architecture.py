"""What a checkpoint's configuration says about how it must be loaded and decoded."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from m3h_local.runtime.models.files import read_config

# The tree decoder gives each token one position and a plain causal mask. A test shows
# that it equals `generate` for every pair of these. Qwen-VL's positions and Gemma 3's masks would be lost.
TREE_MODELS = ("llava", "llava_next", "idefics3", "smolvlm")
TREE_LANGUAGE_MODELS = ("llama", "mistral", "qwen2")


@dataclass(frozen=True)
class Architecture:
    model_type: str
    language_model_type: str

    @classmethod
    def of(cls, folder: Path) -> "Architecture":
        """Read without transformers, whose import a command with a warm cache need not wait for."""
        config = read_config(folder)
        default = "llama" if config.get("model_type") in TREE_MODELS else ""
        return cls(
            config.get("model_type", "unknown"), (config.get("text_config") or {}).get("model_type", default)
        )

    @property
    def takes_trees(self) -> bool:
        return self.model_type in TREE_MODELS and self.language_model_type in TREE_LANGUAGE_MODELS

    def __str__(self) -> str:
        return self.model_type + (f" ({self.language_model_type})" if self.model_type in TREE_MODELS else "")


def full_precision_layers(config: Any) -> list[str]:
    """All but the language model's own. Quantising these saves little memory and blurs what it sees."""
    import torch
    from transformers import AutoModelForImageTextToText

    with torch.device("meta"):
        model = AutoModelForImageTextToText.from_config(config, trust_remote_code=False)
    language = set(model.get_decoder().modules())
    if model in language or model.base_model in language:  # It has no part by the usual names.
        language -= set(model.get_encoder(modality="image").modules())
    language.discard(model.get_output_embeddings())
    linear = [(name, layer) for name, layer in model.named_modules() if isinstance(layer, torch.nn.Linear)]
    return [re.escape(name) + "$" for name, layer in linear if layer not in language]
