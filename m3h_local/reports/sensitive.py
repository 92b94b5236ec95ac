"""Decides which memes a page hides until they are asked for. It misses some."""

import re
from collections.abc import Iterable, Mapping

from m3h_local.records import Meme

SCORE_LIMIT = 0.2
# Such memes more often speak of death than of harm.
_WORDS = re.compile(
    r"\b(?:suicid|self[ _-]?(?:harm|injur)|overdos|unaliv|noose|razor|bleach|wrist|kill"
    r"|(?:kms|die|dies|dying|dead|death|rope|toaster)\b|jump(?:ing)? off|(?:never|not) wak(?:e|ing) up"
    r"|(?:cut|hurt|harm|hang|shoot|burn|off)(?:s|ing|ting)? (?:my|your|ur|him|her|them|one) ?sel[fv]"
    r"|end(?:ing)? (?:it\b|(?:my|your|his|her|their) (?:own )?life)"
    r"|(?:to|wanna|stop) (?:be alive|live|exist))"
)


def may_show_self_harm(texts: Iterable[str], labels: Iterable[str], scores: Mapping[str, float]) -> bool:
    likely = (label for label, score in scores.items() if score >= SCORE_LIMIT)
    return bool(_WORDS.search(" ".join(" ".join((*labels, *likely, *texts)).lower().split())))


def is_sensitive(meme: Meme) -> bool:
    return may_show_self_harm((meme.ocr_text, meme.unparsed_reasoning, *meme.sections), meme.labels, {})
