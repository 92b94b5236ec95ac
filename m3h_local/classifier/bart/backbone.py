"""The pretrained model under a BART head, and the input that it is given."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from m3h_local.classifier.bart.model import BartClassifier
from m3h_local.classifier.bart.prompt import PromptBuilder
from m3h_local.classifier.bart.training.network import Network, Tokens
from m3h_local.runtime.cpu_attention import fastest_attention
from m3h_local.runtime.devices import Hardware, choose_hardware
from m3h_local.runtime.models.store import StoredModel
from m3h_local.settings import Settings
from m3h_local.stages.features.blocks import Features
from m3h_local.tasks import Task


@dataclass(frozen=True)
class Backbone:
    stored: StoredModel
    task: Task
    settings: Settings

    @cached_property
    def hardware(self) -> Hardware:
        return choose_hardware(self.settings)

    @cached_property
    def tokenizer(self) -> Any:
        return self.stored.tokenizer()

    def new_model(self) -> Network:
        labels, attention = len(self.task.labels), fastest_attention(self.hardware)
        return BartClassifier(self.stored, self.tokenizer, labels, self.settings.classifier, attention)

    def prompts(self, features: Features) -> list[Tokens]:
        builder = PromptBuilder(self.tokenizer, self.task, self.settings.classifier)
        return [
            builder.build(meme, [match.example for match in nearest[: self.settings.retrieval.examples]])
            for meme, nearest in zip(features.memes, features.neighbors, strict=True)
        ]
