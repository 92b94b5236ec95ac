"""Removes what a chat model wraps around a meme's text when asked to transcribe it."""

import re

_PREAMBLE = re.compile(
    r"""^\s*(?:(?:sure|certainly)[!,.]\s*)?
    (?: here(?:[’']s|\ is|\ are)\ (?:all\ )?the\ (?:visible\ |extracted\ )?text\b[^:\n"]{0,30}
            \b(?:image|meme)\b[^:\n"]{0,30}:
      | here(?:[’']s|\ is)\ the\ (?:visible|extracted)\ text\b[^:\n"]{0,40}:
      | visible\ text\ in\ the\ (?:meme|image)[^:\n"]{0,20}:
      | the\ (?:visible\ |extracted\ )?text\ (?:\w+\ ){0,2}(?:in|from|on)\ (?:the|this)\ (?:meme|image)\b
            (?:[^:\n"“]{0,60}:|(?:\ image)?\ (?:is|reads|says|consists\ of)\b))""",
    re.IGNORECASE | re.VERBOSE,
)
_SIGN_OFF = re.compile(
    r"\n[^\S\n]*(?:let me know if you need|if you need (?:any|further|more))[^\n]*+\s*$", re.I
)
_POSITION = r"(?:additional|top|bottom|middle|left|right|center|upper|lower|first|second|third|fourth|last)"
_REGION = r"(?:text|panel|section|side|part|half|image|caption|row|corner|frame)"
_LAYOUT_HEADING = re.compile(
    rf"^\(?(?:{_POSITION}(?:[ -]{_POSITION})?(?: {_REGION}){{0,2}}|{_REGION}(?: \d+)?)(?:\)|:|$)\s*", re.I
)
_LIST_MARKER = re.compile(r"^\s*(?:(?:#{1,6}|[-*+•>]|\d{1,2}[.)])\s+)+")
# Asterisks between letters censor a word, and stay.
_EMPHASIS = re.compile(r"(?<![\w*])\*{2,}|(?<!\*)\*{2,}+(?!\w)|`")
_RULE = re.compile(r"^\s*(?:```\w*|[-*_]{3,})\s*$")
_EMPTY_NOTE = re.compile(r"\(no (?:\w+ )?text[^)]{0,200}\)", re.I)


def plain_lines(markdown: str) -> list[str]:
    """The non-empty lines, without list markers, rules, fences or emphasis."""
    lines = []
    for line in markdown.splitlines():
        if not _RULE.match(line):
            line = _LIST_MARKER.sub("", _EMPHASIS.sub("", line))
            lines.append(" ".join(re.sub(r"(?<!\w)(?<!\w\*)\*(\w[^*]*)\*(?!\*?\w)", r"\1", line).split()))
    return [line for line in lines if line]


def clean_transcript(text: str) -> str:
    """A caption with no chat preamble is the user's own text, and is kept as it is."""
    preamble = _PREAMBLE.match(text)
    if not preamble:
        return text.replace("\r\n", "\n").strip()
    body = _EMPTY_NOTE.sub("", _SIGN_OFF.sub("", text[preamble.end() :]))
    lines = (unquote(_LAYOUT_HEADING.sub("", line)) for line in plain_lines(body))
    return "\n".join(line for line in lines if line)


def unquote(line: str) -> str:
    """Drop the quotes around a line, or around a passage that opens or closes on it."""
    if enclosed := re.fullmatch(r'["“]([^"“”]*)["”]\.?', line):
        return enclosed[1].strip()
    return line.strip('"“” ') if len(re.findall('["“”]', line)) == 1 else line
