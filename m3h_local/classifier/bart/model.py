"""BART with LoRA on its attention projections, under a classification head."""

from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model, get_peft_model_state_dict, set_peft_model_state_dict
from safetensors.torch import load_file, save_file
from torch import Tensor
from transformers import AutoConfig, AutoModel
from transformers.models.bart.modeling_bart import BartClassificationHead

from m3h_local.classifier.bart.fused_layers import fuse_layers, read_directly
from m3h_local.classifier.bart.prompt import DECODER_CUE
from m3h_local.classifier.bart.training.network import ADAPTER_FILE, HEAD_FILE, Network, Weights
from m3h_local.errors import M3HError
from m3h_local.runtime.devices import Hardware
from m3h_local.runtime.models.store import DATA_ONLY, StoredModel
from m3h_local.runtime.weight_packing import pack_weights
from m3h_local.settings import ClassifierSettings

# BART calls its output projection out_proj; peft would ignore o_proj without a word.
LORA_TARGETS = ["q_proj", "k_proj", "v_proj", "out_proj"]


class BartClassifier(Network):
    """With the `cue` decoder, the decoder reads a few fixed tokens, which halves the arithmetic, and the
    head also sees the mean encoder state. With `stock`, it equals `BartForSequenceClassification`."""

    def __init__(
        self, stored: StoredModel, tokenizer: Any, labels: int, settings: ClassifierSettings, attention: str
    ) -> None:
        backbone = _load_backbone(stored, settings)
        backbone.set_attn_implementation(attention)
        config = backbone.config
        super().__init__(config.pad_token_id, labels)
        self.cue = None
        if settings.decoder == "cue":
            self.cue = [config.decoder_start_token_id, *tokenizer(DECODER_CUE).input_ids[:-1]]
        lora = LoraConfig(r=settings.lora_rank, lora_alpha=settings.lora_alpha, target_modules=LORA_TARGETS)
        self.backbone: Any = get_peft_model(backbone, lora)
        fuse_layers(self.backbone, has_cue=bool(self.cue))
        # peft holds them in a set, which it would save in another order each time.
        lora.base_model_name_or_path, lora.target_modules = stored.name, sorted(LORA_TARGETS)
        self.lora = lora
        width = config.d_model * (2 if self.cue else 1)
        self.head = BartClassificationHead(width, config.d_model, labels, settings.dropout)

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        cue = input_ids.new_tensor(self.cue).repeat(len(input_ids), 1) if self.cue else None
        output = self.backbone(
            input_ids, attention_mask=attention_mask, decoder_input_ids=cue, use_cache=False
        )
        lengths = attention_mask.sum(dim=1, keepdim=True)
        if cue is None:
            rows = torch.arange(len(input_ids), device=input_ids.device)
            features = output.last_hidden_state[rows, lengths[:, 0] - 1]
        else:
            states = output.encoder_last_hidden_state
            # Dividing first keeps the sum within fp16's range.
            mean = (states * (attention_mask / lengths).to(states.dtype)[..., None]).sum(dim=1)
            features = torch.cat([output.last_hidden_state[:, -1], mean], dim=1)
        logits: Tensor = self.head(features)
        return logits.float()

    def settle(self, hardware: Hardware) -> None:
        self.backbone = self.backbone.merge_and_unload()
        self.place(hardware)
        pack_weights(self.backbone, but=read_directly(self.backbone))

    def trained_weights(self) -> Weights:
        files = {
            ADAPTER_FILE: get_peft_model_state_dict(self.backbone, save_embedding_layers=False),
            HEAD_FILE: self.head.state_dict(),
        }
        return {
            file: {
                name: tensor.detach().to("cpu", torch.float32, copy=True) for name, tensor in weights.items()
            }
            for file, weights in files.items()
        }

    def save(self, folder: Path, weights: Weights) -> None:
        self.lora.save_pretrained(str(folder))
        for file, tensors in weights.items():
            save_file(tensors, folder / file, metadata={"format": "pt"})

    def restore(self, folder: Path) -> None:
        saved = {file: load_file(folder / file) for file in (ADAPTER_FILE, HEAD_FILE)}
        for file, expected in self.trained_weights().items():
            if {k: v.shape for k, v in saved[file].items()} != {k: v.shape for k, v in expected.items()}:
                raise M3HError(
                    f"{folder / file} does not fit {self.lora.base_model_name_or_path}. "
                    "Use the base model that the run was trained on."
                )
        set_peft_model_state_dict(self.backbone, saved[ADAPTER_FILE])
        self.head.load_state_dict(saved[HEAD_FILE])


def _load_backbone(stored: StoredModel, settings: ClassifierSettings) -> Any:
    with stored.loading() as folder:
        config = AutoConfig.from_pretrained(folder, **DATA_ONLY)
        if config.model_type != "bart":
            raise ValueError(f"it is a {config.model_type} model, not BART")
        if settings.max_tokens > config.max_position_embeddings:
            raise M3HError(
                f"{stored.name} reads at most {config.max_position_embeddings} tokens. "
                "Lower the setting classifier.max_tokens."
            )
        config.dropout = settings.dropout
        config.attention_dropout = config.activation_dropout = settings.dropout * settings.inner_dropout
        # Ranks that skipped different layers would wait for each other's gradients.
        config.encoder_layerdrop = config.decoder_layerdrop = 0.0
    return stored.load(AutoModel, config=config, dtype=torch.float32)
