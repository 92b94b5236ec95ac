"""The words that may mean self-harm. They miss many such memes, which the screen looks for."""
# ruff: noqa: RUF001

import re
from collections.abc import Iterable

from m3h_local.data.languages import is_foreign
from m3h_local.data.lettering import plain_letters

_PLAIN = re.compile(
    r"\b(?:suicid|self[ _-]?(?:harm|injur)|overdos|unaliv|noose|kms\b|(?:never|not) wak(?:e|ing) up"
    r"|(?:kill|cut|hurt|harm|hang|shoot|burn|off)(?:s|ing|ting)? (?:my|your|ur|him|her|them|one) ?sel[fv]"
    r"|end(?:ing)? (?:it all|(?:my|your|his|her|their) (?:own )?life)|toaster.{0,20}bath|bath.{0,20}toaster"
    r"|(?:wanna|want(?:s|ing)? to) (?:die|be dead)|(?:drink(?:ing)?|some) bleach|slit(?:ting)? )"
)
# The same in Spanish, Portuguese, French, Italian, German, Russian, Arabic, Hindi, Chinese, Japanese and
# Korean. These are model-written.
_PLAIN_ABROAD = re.compile(
    r"\b(?:suicíd|suizid|selbstmord|selbstverletz|autolesi|automutila|sobredosis|überdosis|matarme|me matar"
    r"|quiero morir|quero morrer|(?:veux|envie de) mourir|me tuer|voglio morire|uccidermi|ammazzarmi"
    r"|mich (?:umbringen|umzubringen|ritzen)|(?:will|möchte) (?:\w+ ){0,2}sterben|quitarme la vida)"
    r"|суицид|самоубий|хочу (?:умереть|сдохнуть)|уб(?:ить|ью) себя|انتحار|نتحر|أريد أن أموت|आत्महत्या|ख़?ुदकुशी"
    r"|मरना चाह|मर जाना चाह|自杀|自殺|自残|自殘|想死(?!你)|死にたい|自傷|자살|자해|죽고 ?싶"
)
_OF_DEATH_ABROAD = re.compile(
    r"\b(?:morir|muert[eoa]|matar|morrer|mort[eoa]s?\b|mourir|morire|sterben|töten|umbringen)"
    r"|смерт|умер|убить|موت|मौत|मरना|मरने|死|죽[고음을어]"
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
    return bool(_PLAIN.search(text := _joined(texts)) or _PLAIN_ABROAD.search(text))


def speaks_of_death(texts: Iterable[str]) -> bool:
    texts = list(texts)
    return bool(_OF_DEATH.search(_if_english(texts)) or _OF_DEATH_ABROAD.search(_joined(texts)))


def is_suggestive(text: str) -> bool:
    return speaks_of_death([text]) or bool(_SUGGESTIVE.search(_if_english([text])))


def _if_english(texts: Iterable[str]) -> str:
    """In German, "die" is an article."""
    return _joined(text for text in texts if not is_foreign(text))


def _joined(texts: Iterable[str]) -> str:
    return " ".join(" ".join(map(plain_letters, texts)).lower().split())
