"""Greedy decoding of several continuations of one prompt, which is read only once."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

import torch
from torch import Tensor

from m3h_local.runtime.memory import batch_that_fits
from m3h_local.stages.vlm.rules import Rules
from m3h_local.stages.vlm.tree_attention import TRUNK, TreeAttention, bytes_a_token

Inputs = Mapping[str, Tensor]


def decode_branches(
    model: Any, prompts: Sequence[Inputs], branches: Sequence[Sequence[int]], rules: Rules
) -> list[list[list[int]]]:
    """Continue each prompt with each branch's tokens; return [prompt][branch] token lists."""
    longest = max(inputs["input_ids"].shape[1] for inputs in prompts)
    capacity = longest + sum(len(branch) + rules.max_tokens for branch in branches)
    size = batch_that_fits(model.device, capacity * bytes_a_token(model), len(prompts))
    written = []
    for start in range(0, len(prompts), size):
        part = prompts[start : start + size]
        written += _decode(TreeAttention(model, len(part), capacity), part, branches, rules)
    return written


@torch.inference_mode()
def _decode(
    trees: TreeAttention, prompts: Sequence[Inputs], branches: Sequence[Sequence[int]], rules: Rules
) -> list[list[list[int]]]:
    active = list(product(range(len(prompts)), range(len(branches))))
    starts = {(at, own): prompts[at]["input_ids"].shape[1] + len(branches[own]) for at, own in active}
    written: dict[tuple[int, int], list[int]] = {key: [] for key in active}
    row = prompts[0]["input_ids"].new_tensor
    with trees.in_use():
        logits = torch.cat([_read(trees, number, inputs, branches) for number, inputs in enumerate(prompts)])
        for step in range(rules.max_tokens):
            chosen = rules.constrain(logits.float(), row([written[key] for key in active]))
            for key, token in zip(active, chosen.argmax(dim=-1).tolist(), strict=True):
                written[key] += [] if token in rules.end_tokens else [token]
            active = [k for k in active if len(written[k]) > step and not rules.is_complete(written[k])]
            if not active or step + 1 == rules.max_tokens:
                break
            trees.admit(active)
            logits = trees.model(
                input_ids=row([[written[key][-1] for key in active]]),
                position_ids=row([[starts[key] + step for key in active]]),
                use_cache=False,
            ).logits[0]
    return [[written[at, own] for own in range(len(branches))] for at in range(len(prompts))]


def _read(trees: TreeAttention, number: int, inputs: Inputs, branches: Sequence[Sequence[int]]) -> Tensor:
    """One pass over a prompt, its picture and all its branches, for the logits after each branch."""
    tokens, row = inputs["input_ids"][0].tolist(), inputs["input_ids"].new_tensor
    shared = len(tokens)
    owners, positions, ends = [TRUNK] * shared, list(range(shared)), []
    for own, branch in enumerate(branches):
        tokens += branch
        owners += [own] * len(branch)
        positions += range(shared, shared + len(branch))
        ends.append(len(tokens) - 1)
    trees.admit([(number, owner) for owner in owners])
    flat = {"input_ids": row([tokens]), "position_ids": row([positions]), "attention_mask": None}
    logits: Tensor = trees.model(**{**inputs, **flat}, logits_to_keep=row(ends), use_cache=False).logits[0]
    return logits
