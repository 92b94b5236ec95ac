"""Any Hugging Face sequence classifier, tuned with LoRA by the loop that tunes BART."""

from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, inject_adapter_in_model
from safetensors.torch import load_file, save_file
from torch import Tensor
from transformers import AutoConfig, AutoModelForSequenceClassification

from m3h_local.classifier.bart.backbone import Backbone
from m3h_local.classifier.bart.training.network import ADAPTER_FILE, HEAD_FILE, Network, Weights
from m3h_local.runtime.models.offline import import_bitsandbytes_offline
from m3h_local.runtime.models.store import DATA_ONLY, StoredModel
from m3h_local.settings import ClassifierSettings


class AnyBackbone(Backbone):
    def new_model(self) -> Network:
        with self.stored.loading() as folder:
            if AutoConfig.from_pretrained(folder, **DATA_ONLY).model_type == "bart":
                return super().new_model()
            return StockClassifier(
                self.stored, self.tokenizer, len(self.task.labels), self.settings.classifier
            )


class StockClassifier(Network):
    """Architectures name their attention differently, so LoRA adapts every pretrained linear layer."""

    def __init__(
        self, stored: StoredModel, tokenizer: Any, labels: int, settings: ClassifierSettings
    ) -> None:
        pad_token = tokenizer.eos_token_id if tokenizer.pad_token_id is None else tokenizer.pad_token_id
        super().__init__(pad_token, labels)
        import_bitsandbytes_offline()
        self.model, report = AutoModelForSequenceClassification.from_pretrained(
            stored.folder,
            **DATA_ONLY,
            num_labels=labels,
            pad_token_id=pad_token,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
            dtype=torch.float32,
        )
        if settings.max_tokens > getattr(self.model.config, "max_position_embeddings", settings.max_tokens):
            raise ValueError("it reads fewer tokens than classifier.max_tokens")

        def is_head(name: str) -> bool:
            return "pooler" in name or not name.startswith(f"{self.model.base_model_prefix}.")

        if lacking := [name for name in report["missing_keys"] if not is_head(name)]:
            raise ValueError(f"it lacks the weights {min(lacking)}")
        head = [parameter for name, parameter in self.model.named_parameters() if is_head(name)]
        targets = [
            name
            for name, module in self.model.named_modules()
            if type(module).__name__ in ("Linear", "Conv1D") and not is_head(name)
        ]
        lora = LoraConfig(r=settings.lora_rank, lora_alpha=settings.lora_alpha, target_modules=targets)
        inject_adapter_in_model(lora, self.model)
        for parameter in head:
            parameter.requires_grad = True

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        logits: Tensor = self.model(input_ids, attention_mask=attention_mask).logits
        return logits.float()

    def trained_weights(self) -> Weights:
        files: Weights = {ADAPTER_FILE: {}, HEAD_FILE: {}}
        for name, parameter in self.named_parameters():
            if parameter.requires_grad:
                copy = parameter.detach().to("cpu", torch.float32, copy=True)
                files[ADAPTER_FILE if "lora_" in name else HEAD_FILE][name] = copy
        return files

    def save(self, folder: Path, weights: Weights) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        for file, tensors in weights.items():
            save_file(tensors, folder / file)

    def restore(self, folder: Path) -> None:
        self.load_state_dict(load_file(folder / ADAPTER_FILE) | load_file(folder / HEAD_FILE), strict=False)
