"""Parses free-form reasoning, such as GPT-4o's Markdown or LLaVA's numbered prose, into sections."""

import re

from m3h_local.data.transcripts import plain_lines
from m3h_local.records import Sections

_NAMES = (r"cause[ \-–/&]{1,3}(?:and[ -])?effects?", r"figurative[ -]understanding", r"mental[ -]states?")
_SUFFIX = r"(?: (?:relationships?|triples?|analysis))?"
# A name is a heading when it opens a line or a sentence and is followed by a colon or the line's end.
_HEADINGS = [
    re.compile(
        rf"""(?:^|(?<=[.!?:"”)] )|(?<= )(?=\d[.)] ))(?:\d[.)] )?{name}{_SUFFIX} ?(?::|$)""", re.I | re.M
    )
    for name in _NAMES
]
_PREAMBLE = re.compile(r"\A(?:(?:sure|certainly)[!,.] )?here(?:[’']s| is| are)\b[^\n]*:\n", re.I)
_SIGN_OFF = re.compile(
    r"\n(?:these (?:\w+ ){0,3}(?:triples|relationships)|this (?:\w+ )?(?:analysis|breakdown)"
    r"|let me know|feel free)\b[^\n]*\Z",
    re.I,
)


_DECLINES = re.compile(
    r"\W*(?:sorry\b|I(?:[’']m| am) (?:\w+ )?(?:sorry|unable|not able)"
    r"|I (?:can[’']?t|cannot|won[’']t|apologi))",
    re.I,
)


def names_a_section(reasoning: str) -> bool:
    text = "\n".join(plain_lines(reasoning))
    return any(heading.search(text) for heading in _HEADINGS)


def is_refusal(reasoning: str) -> bool:
    """Neither sign is enough alone: a model may decline to name a person and then reason all the same."""
    return bool(_DECLINES.match(reasoning)) and not names_a_section(reasoning)


def parse_sections(reasoning: str) -> Sections:
    """Reasoning that names no section is kept whole, as figurative understanding."""
    text = _SIGN_OFF.sub("", "\n".join(plain_lines(reasoning)))
    found = {index: match for index, heading in enumerate(_HEADINGS) if (match := heading.search(text))}
    if not found:
        return Sections(figurative_understanding=_as_prose(_PREAMBLE.sub("", text)))
    bodies = ["", "", ""]
    for index, match in found.items():
        later = [other.start() for other in found.values() if other.start() > match.start()]
        body = text[match.end() : min(later, default=len(text))]
        # Bullets often repeat their own section's name.
        bodies[index] = _as_prose(re.sub(rf"(?im)^\s*{_NAMES[index]} ?:", "", body))
    if 0 not in found:
        opening = text[: min(match.start() for match in found.values())]
        bodies[0] = _as_prose(_PREAMBLE.sub("", opening))
    return Sections(*bodies)


def _as_prose(body: str) -> str:
    """Join lines into one paragraph, closing those that were bullets with a full stop."""
    lines = [line.strip() for line in body.splitlines() if line.strip()]
    closed = [line + "." if line[-1].isalnum() or line[-1] == ")" else line for line in lines[:-1]]
    return " ".join(closed + lines[-1:])
