"""Greedy decoding of several continuations of one prompt, which is read only once."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers import NoRepeatNGramLogitsProcessor, RepetitionPenaltyLogitsProcessor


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


@torch.inference_mode()
def decode_branches(
    model: Any, prompts: Mapping[str, Tensor], branches: Sequence[Sequence[int]], rules: Rules
) -> list[list[list[int]]]:
    """Continue each left-padded prompt with each branch's tokens; return [prompt][branch] token lists."""
    mask = prompts["attention_mask"]
    cache = model(**prompts, position_ids=_positions(mask), use_cache=True, logits_to_keep=1).cache
    cache.batch_repeat_interleave(len(branches))

    # Branches differ in length, so their padding lies mid-sequence; the mask and positions skip it.
    width = max(map(len, branches))
    tokens = mask.new_tensor([[b[-1]] * (width - len(b)) + list(b) for b in branches]).repeat(len(mask), 1)
    visible = mask.new_tensor([[0] * (width - len(b)) + [1] * len(b) for b in branches]).repeat(len(mask), 1)
    mask = torch.cat([mask.repeat_interleave(len(branches), dim=0), visible], dim=1)

    written: list[list[int]] = [[] for _ in range(len(mask))]
    active = list(range(len(mask)))
    for step in range(rules.max_tokens):
        output = model(
            input_ids=tokens,
            attention_mask=mask,
            position_ids=_positions(mask)[:, -tokens.shape[1] :],
            cache=cache,
            use_cache=True,
            logits_to_keep=1,
        )
        history = mask.new_tensor([written[row] for row in active])
        chosen = _constrain(output.logits[:, -1].float(), history, step, rules).argmax(dim=-1)
        going = []
        for position, (row, token) in enumerate(zip(active, chosen.tolist(), strict=True)):
            if token not in rules.end_tokens:
                written[row].append(token)
                if not rules.is_complete(written[row]):
                    going.append(position)
        if not going:
            break
        if len(going) < len(active):
            cache.batch_select_indices(mask.new_tensor(going))
        active = [active[position] for position in going]
        tokens = chosen[going, None]
        mask = torch.cat([mask[going], torch.ones_like(tokens)], dim=1)
    return [written[start : start + len(branches)] for start in range(0, len(written), len(branches))]


def _positions(mask: Tensor) -> Tensor:
    return (mask.cumsum(dim=1) - 1).clamp(min=0)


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
