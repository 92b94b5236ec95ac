"""Builds BART's input within a token budget, for training and prediction alike."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from m3h_local.classifier.bart.training.network import Tokens
from m3h_local.data.lettering import plain_letters
from m3h_local.records import Meme
from m3h_local.settings import ClassifierSettings
from m3h_local.tasks import Task

SECTION_TITLES = ("Cause", "Meaning", "Feeling")
DECODER_CUE = "The symptom in this meme is"
# An example with less of its own text than this would be a bare label.
MIN_EXAMPLE_TOKENS = 4


class PromptBuilder:
    """The meme takes what it needs, up to `meme_tokens`; examples share what remains of `max_tokens`.

    The compact layout is the meme, then each example's labels and caption. The paper's layout is an
    instruction, the examples with their reasoning and labels, and the meme last.
    """

    def __init__(self, tokenizer: Any, task: Task, settings: ClassifierSettings) -> None:
        self.tokenizer = tokenizer
        self.task = task
        self.settings = settings
        self._marker = cache(self._tokenize)

    def build(self, meme: Meme, examples: Sequence[Meme]) -> Tokens:
        paper = self.settings.layout == "paper"
        opening: Tokens = []
        closing = self._marker("\nSymptom:" if paper else "")
        # Two tokens go to the start and end marks.
        own = self._fields(meme, self.settings.meme_tokens - 2 - len(closing)) + closing
        room = self.settings.max_tokens - 2 - len(own)
        if paper:
            instruction = self._marker(f"Name the symptom in the last meme: {', '.join(self.task.labels)}.")
            opening = instruction if len(instruction) <= room else opening
        shown = self._examples(examples, room - len(opening))
        body = opening + shown + own if paper else own + shown
        return [*self._special("cls", "bos"), *body, *self._special("sep", "eos")]

    def _special(self, *roles: str) -> Tokens:
        """Tokenizers differ in which of these they have."""
        tokens = [getattr(self.tokenizer, f"{role}_token_id") for role in roles]
        return [token for token in tokens if token is not None][:1]

    def _examples(self, examples: Sequence[Meme], room: int) -> Tokens:
        """As many of the nearest examples as fit, sharing the room equally."""
        for number in range(len(examples), 0, -1):
            each = min(self.settings.example_tokens, room // number)
            shown = [self._example(example, each) for example in examples[:number]]
            if all(shown):
                return [token for example in shown for token in example]
        return []

    def _example(self, example: Meme, room: int) -> Tokens:
        labels = ", ".join(example.labels)
        if self.settings.layout == "paper":
            answer = self._marker(f"\nSymptom: {labels}")
            fields = self._fields(example, room - len(answer))
            return fields + answer if len(fields) >= MIN_EXAMPLE_TOKENS else []
        answer = self._marker(f"\nSimilar, {labels}:")
        room -= len(answer)
        caption = self._text(example.text or example.sections.text)
        return answer + caption[:room] if room >= MIN_EXAMPLE_TOKENS else []

    def _fields(self, meme: Meme, room: int) -> Tokens:
        titled = [("Text", meme.text), *zip(SECTION_TITLES, meme.sections, strict=True)]
        parts = [(self._marker(f"\n{title}:"), self._text(text)) for title, text in titled if text]
        room -= sum(len(title) for title, _ in parts)
        if room <= 0:
            return []
        lengths = fair_shares([len(text) for _, text in parts], room)
        return [t for (title, text), n in zip(parts, lengths, strict=True) for t in title + text[:n]]

    def _text(self, text: str) -> Tokens:
        # Only markers hold line breaks, so a caption cannot forge one.
        return self._tokenize(" " + " ".join(plain_letters(text).split()))

    def _tokenize(self, text: str) -> Tokens:
        encoded = self.tokenizer(text, add_special_tokens=False, split_special_tokens=True, verbose=False)
        return list(encoded.input_ids)


def fair_shares(lengths: Sequence[int], room: int) -> list[int]:
    """Short parts stay whole, and the long ones are cut to a common length."""
    shares = list(lengths)
    for done, index in enumerate(sorted(range(len(lengths)), key=lengths.__getitem__)):
        shares[index] = min(lengths[index], room // (len(lengths) - done))
        room -= shares[index]
    return shares
