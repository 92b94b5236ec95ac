"""Greedy decoding by transformers' own `generate`, which knows each model's positions and masks."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from transformers import LogitsProcessorList, StoppingCriteriaList

from m3h_local.runtime.models.offline import offline
from m3h_local.stages.vlm.rules import Rules

# Whatever sampling the checkpoint asks for is switched off.
GREEDY = {
    "do_sample": False,
    "num_beams": 1,
    "num_return_sequences": 1,
    "repetition_penalty": 1.0,
    "no_repeat_ngram_size": 0,
    "min_length": 0,
    "forced_eos_token_id": None,
    # Some ask for a static cache, and would then be compiled.
    "disable_compile": True,
}


@torch.inference_mode()
def generate(model: Any, inputs: Mapping[str, Tensor], rules: Rules, pad_token: int) -> list[list[int]]:
    """The tokens written for each prompt of a batch that is padded on the left."""
    answers = _Answers(rules, rows=len(inputs["input_ids"]))
    with offline():  # Some layers fetch a kernel when they are first called.
        model.generate(
            **inputs,
            **GREEDY,
            max_new_tokens=rules.max_tokens,
            eos_token_id=list(rules.end_tokens) or None,
            pad_token_id=pad_token,
            logits_processor=LogitsProcessorList([answers.constrain]),
            stopping_criteria=StoppingCriteriaList([answers.record]),
        )
    return answers.written


class _Answers:
    """Gathered step by step, since models differ in how much of the prompt `generate` gives back."""

    def __init__(self, rules: Rules, rows: int) -> None:
        self.rules, self.steps = rules, 0
        self.written: list[list[int]] = [[] for _ in range(rows)]
        self.ended = [False] * rows

    def constrain(self, tokens: Tensor, logits: Tensor) -> Tensor:
        logits[self.ended] = 0  # These rows are fed padding, and what comes of that is no fault.
        return self.rules.constrain(logits, tokens[:, tokens.shape[1] - self.steps :])

    def record(self, tokens: Tensor, *_: object, **__: object) -> Tensor:
        self.steps += 1
        for row, token in enumerate(tokens[:, -1].tolist()):
            if token in self.rules.end_tokens:
                self.ended[row] = True
            elif not self.ended[row]:
                self.written[row].append(token)
                self.ended[row] = self.rules.is_complete(self.written[row])
        return torch.tensor(self.ended, device=tokens.device)
