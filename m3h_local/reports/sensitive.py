"""Decides which memes a page hides until they are asked for. It misses some."""

import re
from collections.abc import Iterable, Mapping

from m3h_local.records import Meme
from m3h_local.tasks import fold

SCORE_LIMIT = 0.2
_WORDS = re.compile(
    r"suicid|self[\s_-]?(harm|injur)|overdos|\bkms\b|unaliv|\bnoose|\brazor|\bwrists?\b|\bbleach"
    r"|\b(kill|cut|hurt|harm|hang|shoot|burn|off)(s|ing|ting)? (my|your|ur|him|her|them|one) ?sel[fv]"
    r"|\bkill me\b|\b(wants?|wanna|wanting|going|gonna|ready|like)( to)? die\b"
    r"|\bwish\w* (for death|i wa?\w+ dead)"
    r"|\bend(ing)? (it all|(my|your|his|her|their) (own )?life)|\bbetter off dead|\bjump(ing)? off",
    re.IGNORECASE,
)


def may_show_self_harm(texts: Iterable[str], labels: Iterable[str], scores: Mapping[str, float]) -> bool:
    likely = (label for label, score in scores.items() if score >= SCORE_LIMIT)
    return any(_WORDS.search(" ".join(text.split())) for text in (*map(fold, (*labels, *likely)), *texts))


def is_sensitive(meme: Meme) -> bool:
    return may_show_self_harm((meme.ocr_text, meme.unparsed_reasoning, *meme.sections), meme.labels, {})
