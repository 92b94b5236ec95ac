"""What a model may write next, and when it has written enough. Both decoders follow these rules."""

from collections.abc import Callable, Collection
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

    def constrain(self, logits: Any, written: Any) -> Tensor:
        """Only what was written counts as a repeat: an answer may quote the caption in its prompt."""
        if not logits.amax(dim=-1).isfinite().all():
            raise FloatingPointError(
                "the model's output overflowed, as some models' does in fp16; "
                "try --set precision=fp32, or another reasoner.model"
            )
        step = written.shape[1]
        if step and self.repetition_penalty != 1:
            logits = RepetitionPenaltyLogitsProcessor(self.repetition_penalty)(written, logits)
        if step and self.no_repeat_ngram:
            logits = NoRepeatNGramLogitsProcessor(self.no_repeat_ngram)(written, logits)
        banned = [*self.banned_tokens, *(self.end_tokens if step < self.min_tokens else ())]
        # Some models read tokens that they have no output for.
        logits[:, [token for token in banned if token < logits.shape[1]]] = -torch.inf
        return torch.as_tensor(logits)
