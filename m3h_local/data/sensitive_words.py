"""The words that may mean self-harm. They miss many such memes, which `classifier/screen.py` looks for."""

import re
from collections.abc import Iterable

from m3h_local.data.lettering import plain_letters

_PLAIN = re.compile(
    r"\b(?:suicid|self[ _-]?(?:harm|injur)|overdos|unaliv|noose|kms\b|(?:never|not) wak(?:e|ing) up"
    r"|(?:kill|cut|hurt|harm|hang|shoot|burn|off)(?:s|ing|ting)? (?:my|your|ur|him|her|them|one) ?sel[fv]"
    r"|end(?:ing)? (?:it all|(?:my|your|his|her|their) (?:own )?life)|toaster.{0,20}bath|bath.{0,20}toaster"
    r"|(?:wanna|want(?:s|ing)? to) (?:die|be dead)|(?:drink(?:ing)?|some) bleach|slit(?:ting)? )"
)
# Such memes more often speak of death than of harm, and so do many others.
_OF_DEATH = re.compile(
    r"\b(?:kill|razor|bleach|wrist|(?:die|dies|dying|dead|death|rope)\b|jump(?:ing)? off|end(?:ing)? it\b"
    r"|(?:to|wanna|stop) (?:be alive|live|exist))"
)
_SUGGESTIVE = re.compile(
    r"\b(?:guns?|bullets?|trigger|shotgun|pistol|shoot|bridge|cliff|roof\w*|pills|poison\w*|cyanide|drown\w*"
    r"|hang\w*|neck|blades?|knife|knives|cuts?|cutting|scars?|relapse\w*|hit by|run over|oncoming|graves?"
    r"|coffin|casket|funeral|reaper|heaven|afterlife|exist\w*|alive|born|died|perish|mortal\w*|hotline)\b"
)


def names_self_harm(texts: Iterable[str]) -> bool:
    return bool(_PLAIN.search(_joined(texts)))


def speaks_of_death(texts: Iterable[str]) -> bool:
    return bool(_OF_DEATH.search(_joined(texts)))


def is_suggestive(text: str) -> bool:
    return speaks_of_death([text]) or bool(_SUGGESTIVE.search(_joined([text])))


def _joined(texts: Iterable[str]) -> str:
    return " ".join(" ".join(map(plain_letters, texts)).lower().split())
