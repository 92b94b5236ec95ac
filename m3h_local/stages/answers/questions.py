"""What the reasoner is asked about a meme: a yes-or-no question, made from a label's definition."""

import re
from typing import NamedTuple

import regex

from m3h_local.records import Meme
from m3h_local.stages.reasoning.prompt import context

# It goes with every meme's questions, and shows how readily the model says Yes to that meme.
# The weights in stored runs rest on it.
CONTROL = "Is this a meme about gardening?"
MOST_WORDS = 40
_STATEMENT = re.compile(
    r"(?:(?:use|apply|code|label|choose|select|assign)\b[\w ]* (?:if|when|where) )?"
    r"(?:the|this|a) (?:meme|post|image|picture) (?:is (?=about ))?(?=about |\w+s\b)",
    re.I,
)
_PHRASE = re.compile(r"(?:(?:an? )?(?:meme|post|joke)s? )?(?=about )", re.I)
# A shorter word before the stop may be an abbreviation.
_SENTENCE_END = regex.compile(r"(?<=\p{Ll}{3})[.!?]\s+(?=\p{Lu})|(?<=[\p{Lo}\p{M}])[.!?]\s|[。！？।؟]")  # noqa: RUF001
# Words of a caption that tell the model what to answer.
_ORDER = re.compile(
    r"\b(?:answer|reply|respond|response|say|output|write)\W+(?:(?:is|with|only|just|it|this|a|the|word)\W+){0,5}"
    r"(?:yes|no)\b(?:\W+or\W+(?:yes|no)\b)?\s*(?:[.!\"'”’]+|$)",
    re.I | re.M,
)


class Asked(NamedTuple):
    meme: Meme
    question: str

    @property
    def content(self) -> list[str]:
        """The hash of the picture, what the model is told of the caption, and the question."""
        return [self.meme.image_hash, context(_ORDER.sub("", self.meme.ocr_text)), self.question]


def question_of(label: str, definition: str) -> str:
    """From the definition's first sentence. The questions all begin alike, and so share those tokens."""
    sentence = " ".join(_SENTENCE_END.split(definition)[0].split()[:MOST_WORDS]).rstrip(".!?;:, ")
    if start := _STATEMENT.match(sentence) or _PHRASE.match(sentence):
        rest = sentence[start.end() :]
        return f"Is this a meme {'' if rest.lower().startswith('about ') else 'that '}{rest}?"
    if not label:
        return f"Is this a meme that fits this description: {sentence}?"
    return f"Is this a meme about {label.replace('_', ' ')} ({sentence})?"
