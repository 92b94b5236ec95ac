"""Greedy decoding of several continuations of one prompt, which is read only once."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import torch
from torch import Tensor
from transformers import NoRepeatNGramLogitsProcessor, RepetitionPenaltyLogitsProcessor

from m3h_local.devices import how_many_fit
from m3h_local.stages.forest import TRUNK, Forest, bytes_a_token

Inputs = Mapping[str, Tensor]


@dataclass(frozen=True)
class Rules:
    max_tokens: int
    end_tokens: Collection[int]
    # Tokens that may never be written, such as the image placeholder.
    banned_tokens: Collection[int]
    is_complete: Callable[[list[int]], bool]
    min_tokens: int = 0
    repetition_penalty: float = 1.0
    no_repeat_ngram: int = 0


def decode_branches(
    model: Any, prompts: Sequence[Inputs], branches: Sequence[Sequence[int]], rules: Rules
) -> list[list[list[int]]]:
    """Continue each prompt with each branch's tokens; return [prompt][branch] token lists."""
    longest = max(inputs["input_ids"].shape[1] for inputs in prompts)
    capacity = longest + sum(len(branch) + rules.max_tokens for branch in branches)
    size = how_many_fit(model.device, capacity * bytes_a_token(model), most=len(prompts))
    written = []
    for start in range(0, len(prompts), size):
        part = prompts[start : start + size]
        written += _decode(Forest(model, len(part), capacity), part, branches, rules)
    return written


@torch.inference_mode()
def _decode(
    forest: Forest, prompts: Sequence[Inputs], branches: Sequence[Sequence[int]], rules: Rules
) -> list[list[list[int]]]:
    active = list(product(range(len(prompts)), range(len(branches))))
    starts = {(at, own): prompts[at]["input_ids"].shape[1] + len(branches[own]) for at, own in active}
    written: dict[tuple[int, int], list[int]] = {key: [] for key in active}
    row = prompts[0]["input_ids"].new_tensor
    with forest.in_use():
        logits = torch.cat([_read(forest, number, inputs, branches) for number, inputs in enumerate(prompts)])
        for step in range(rules.max_tokens):
            chosen = _constrain(logits.float(), row([written[key] for key in active]), step, rules)
            for key, token in zip(active, chosen.argmax(dim=-1).tolist(), strict=True):
                written[key] += [] if token in rules.end_tokens else [token]
            active = [k for k in active if len(written[k]) > step and not rules.is_complete(written[k])]
            if not active or step + 1 == rules.max_tokens:
                break
            forest.admit(active)
            logits = forest.model(
                input_ids=row([[written[key][-1] for key in active]]),
                position_ids=row([[starts[key] + step for key in active]]),
                use_cache=False,
            ).logits[0]
    return [[written[at, own] for own in range(len(branches))] for at in range(len(prompts))]


def _read(forest: Forest, number: int, inputs: Inputs, branches: Sequence[Sequence[int]]) -> Tensor:
    """One pass over a prompt, its picture and all its branches, for the logits after each branch."""
    tokens, row = inputs["input_ids"][0].tolist(), inputs["input_ids"].new_tensor
    shared = len(tokens)
    owners, positions, ends = [TRUNK] * shared, list(range(shared)), []
    for own, branch in enumerate(branches):
        tokens += branch
        owners += [own] * len(branch)
        positions += range(shared, shared + len(branch))
        ends.append(len(tokens) - 1)
    forest.admit([(number, owner) for owner in owners])
    flat = {"input_ids": row([tokens]), "position_ids": row([positions]), "attention_mask": None}
    logits: Tensor = forest.model(**{**inputs, **flat}, logits_to_keep=row(ends), use_cache=False).logits[0]
    return logits


def _constrain(logits: Any, history: Any, step: int, rules: Rules) -> Tensor:
    if logits.isnan().any():
        raise FloatingPointError("the model's output overflowed; try --set precision=fp32")
    if step and rules.repetition_penalty != 1:
        logits = RepetitionPenaltyLogitsProcessor(rules.repetition_penalty)(history, logits)
    if step and rules.no_repeat_ngram:
        logits = NoRepeatNGramLogitsProcessor(rules.no_repeat_ngram)(history, logits)
    banned = [*rules.banned_tokens, *(rules.end_tokens if step < rules.min_tokens else ())]
    logits[:, banned] = -torch.inf
    return torch.as_tensor(logits)
