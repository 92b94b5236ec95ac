"""What a model may write next, and when it has written enough. Both decoders follow these rules."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Decoding:
    max_tokens: int
    is_complete: Callable[[str], bool]
    min_tokens: int = 0
    repetition_penalty: float = 1.0
    no_repeat_ngram: int = 0


class Rules:
    """A decoding, in the tokens of one model."""

    def __init__(self, decoding: Decoding, model: Any, tokenizer: Any) -> None:
        self.decoding, self.tokenizer = decoding, tokenizer
        ends = model.generation_config.eos_token_id
        self.end_tokens = {tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])} - {None}
        placeholder = getattr(model.config, "image_token_id", None)
        # Tokens that may never be written, such as the image placeholder.
        self.banned_tokens = {*tokenizer.all_special_ids, placeholder} - {None, *self.end_tokens}

    def text(self, tokens: list[int]) -> str:
        return str(self.tokenizer.decode(tokens, skip_special_tokens=True))

    def is_complete(self, tokens: list[int]) -> bool:
        return self.decoding.is_complete(self.text(tokens))

    def constrain(self, logits: Any, written: Any) -> Any:
        """Only what was written counts as a repeat: an answer may quote the caption in its prompt."""
        from transformers import NoRepeatNGramLogitsProcessor, RepetitionPenaltyLogitsProcessor

        check_finite(logits)
        step = written.shape[1]
        if step and self.decoding.repetition_penalty != 1:
            logits = RepetitionPenaltyLogitsProcessor(self.decoding.repetition_penalty)(written, logits)
        if step and self.decoding.no_repeat_ngram:
            logits = NoRepeatNGramLogitsProcessor(self.decoding.no_repeat_ngram)(written, logits)
        banned = [*self.banned_tokens, *(self.end_tokens if step < self.decoding.min_tokens else ())]
        # Some models read tokens that they have no output for.
        logits[:, [token for token in banned if token < logits.shape[1]]] = -math.inf
        return logits


def check_finite(logits: Any) -> None:
    if not logits.amax(dim=-1).isfinite().all():
        raise FloatingPointError(
            "the model's output overflowed, as some models' does in fp16; "
            "try --set precision=fp32, or another reasoner.model"
        )
