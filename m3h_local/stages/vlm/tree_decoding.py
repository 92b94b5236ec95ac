"""Greedy decoding of several continuations of one prompt, which is read and stored only once.

Its branches see the prompt but not each other. A pass feeds the model one flat row of tokens, so no
arithmetic goes on padding or on finished branches.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import product
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface

from m3h_local.runtime.memory import batch_that_fits
from m3h_local.stages.vlm.rules import Rules

Inputs = Mapping[str, Tensor]
TRUNK = -1
_IMPLEMENTATION = "m3h_trees"


class TreeAttention:
    def __init__(self, model: Any, prompts: int, capacity: int) -> None:
        self.model, self.config = model, model.get_decoder().config
        # The branch of the token in each slot.
        self._owners = torch.zeros(prompts, capacity, dtype=torch.long, device=model.device)
        self._filled = [0] * prompts
        self._states: Tensor | None = None

    def admit(self, tokens: Sequence[tuple[int, int]]) -> None:
        """Give slots to the next pass's tokens, each named by its prompt and branch, in order of prompt."""
        first, last = tokens[0][0], tokens[-1][0]
        before, places = self._filled.copy(), []
        for prompt, branch in tokens:
            places.append(
                (prompt - first, self._filled[prompt] - before[prompt], self._filled[prompt], branch)
            )
            self._filled[prompt] += 1
        self._rows, self._turns, self._slots, branches = self._owners.new_tensor(places).T
        self._prompts, self._length = slice(first, last + 1), max(self._filled[first : last + 1])
        owners = self._owners[self._prompts, : self._length]
        owners[self._rows, self._slots] = branches

        own, earlier = owners[self._rows], torch.arange(self._length, device=owners.device)
        visible = ((own == TRUNK) | (own == branches[:, None])) & (earlier <= self._slots[:, None])
        turns = 1 + max(place[1] for place in places)
        mask = owners.new_zeros((len(owners), 1, turns, self._length), dtype=self.model.dtype)
        mask[self._rows, 0, self._turns] = torch.where(visible, 0, -torch.inf).to(mask.dtype)
        # Heads that share keys are laid out as further queries, so that the keys are never copied.
        self._mask = mask.repeat(1, 1, self.config.num_attention_heads // self.config.num_key_value_heads, 1)

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        """Takes (1, heads, tokens, width) and gives (1, tokens, heads, width), as transformers does."""
        _, shared_heads, _, width = key.shape
        if self._states is None:
            # One block, which malloc gives back to the system. One for each layer would fragment the heap.
            layers, (prompts, capacity) = self.config.num_hidden_layers, self._owners.shape
            self._states = key.new_zeros(layers, 2, prompts, shared_heads, capacity, width)
        keys, values = self._states[layer, :, self._prompts, :, : self._length]
        keys[self._rows, :, self._slots] = key[0].transpose(0, 1)
        values[self._rows, :, self._slots] = value[0].transpose(0, 1)

        folded = query.new_zeros(len(keys), shared_heads, self._mask.shape[2], width)
        by_head = folded.view(len(keys), query.shape[1], -1, width)
        by_head[self._rows, :, self._turns] = query[0].transpose(0, 1)
        attended = nn.functional.scaled_dot_product_attention(folded, keys, values, self._mask, scale=scale)
        return attended.reshape(by_head.shape)[self._rows, :, self._turns][None]

    @contextmanager
    def in_use(self) -> Iterator[None]:
        usual = self.config._attn_implementation
        self.config._attn_implementation, self.config.trees = _IMPLEMENTATION, self
        try:
            yield
        finally:
            self.config._attn_implementation = usual
            del self.config.trees


def bytes_a_token(model: Any) -> int:
    """What the trees take for each slot."""
    config = model.get_decoder().config
    width = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    return int(2 * config.num_hidden_layers * config.num_key_value_heads * width * model.dtype.itemsize)


def _attention(module: Any, *states: Tensor, scaling: float, **_: object) -> tuple[Tensor, None]:
    return module.config.trees.attend(module.layer_idx, *states[:3], scaling), None


AttentionInterface.register(_IMPLEMENTATION, _attention)


def decode_branches(
    model: Any, prompts: Sequence[Inputs], branches: Sequence[Sequence[int]], rules: Rules
) -> list[list[list[int]]]:
    """Continue each prompt with each branch's tokens; return [prompt][branch] token lists."""
    longest = max(inputs["input_ids"].shape[1] for inputs in prompts)
    capacity = longest + sum(len(branch) + rules.decoding.max_tokens for branch in branches)
    size = batch_that_fits(model.device, capacity * bytes_a_token(model), len(prompts))
    written = []
    for start in range(0, len(prompts), size):
        part = prompts[start : start + size]
        written += _decode(TreeAttention(model, len(part), capacity), part, branches, rules)
    return written


@torch.inference_mode()
def branch_logits(model: Any, inputs: Inputs, branches: Sequence[Sequence[int]]) -> Tensor:
    """For each branch, those of the token that would follow it. Nothing is generated."""
    trees = TreeAttention(model, 1, inputs["input_ids"].shape[1] + sum(map(len, branches)))
    with trees.in_use():
        return _read(trees, 0, inputs, branches)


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
        for step in range(rules.decoding.max_tokens):
            chosen = rules.constrain(logits.float(), row([written[key] for key in active]))
            for key, token in zip(active, chosen.argmax(dim=-1).tolist(), strict=True):
                written[key] += [] if token in rules.end_tokens else [token]
            active = [k for k in active if len(written[k]) > step and not rules.is_complete(written[k])]
            if not active or step + 1 == rules.decoding.max_tokens:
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
