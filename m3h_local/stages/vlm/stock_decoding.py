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
def generate(model: Any, inputs: Mapping[str, Tensor], rules: Rules) -> list[list[int]]:
    """The tokens written for each prompt of a batch that is padded on the left."""
    # Gathered step by step, since models differ in how much of the prompt `generate` gives back.
    written: list[list[int]] = [[] for _ in inputs["input_ids"]]
    ended, steps = [False] * len(written), 0

    def constrain(tokens: Tensor, logits: Tensor) -> Any:
        logits[ended] = 0  # These rows are fed padding, and what comes of that is no fault.
        return rules.constrain(logits, tokens[:, tokens.shape[1] - steps :])

    def record(tokens: Tensor, *_: object, **__: object) -> Tensor:
        nonlocal steps
        steps += 1
        for row, token in enumerate(tokens[:, -1].tolist()):
            if token in rules.end_tokens:
                ended[row] = True
            elif not ended[row]:
                written[row].append(token)
                ended[row] = rules.is_complete(written[row])
        return torch.tensor(ended, device=tokens.device)

    with offline():  # Some layers fetch a kernel when they are first called.
        model.generate(
            **inputs,
            **GREEDY,
            max_new_tokens=rules.decoding.max_tokens,
            eos_token_id=list(rules.end_tokens) or None,
            pad_token_id=rules.tokenizer.pad_token_id,
            logits_processor=LogitsProcessorList([constrain]),
            stopping_criteria=StoppingCriteriaList([record]),
        )
    return written


@torch.inference_mode()
def next_logits(model: Any, inputs: Mapping[str, Tensor]) -> Tensor:
    """For each prompt, those of the first token that `generate` would write."""
    with offline():
        output = model.generate(
            **inputs, **GREEDY, max_new_tokens=1, output_logits=True, return_dict_in_generate=True
        )
    logits: Tensor = output.logits[0]
    return logits
