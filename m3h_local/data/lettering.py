"""Gives the models plain letters for the styled ones of "fancy text", which they cannot read."""
# ruff: noqa: RUF001

import re
import string
import unicodedata

# Bold, italic, script and their like; full-width, circled and squared; raised.
_STYLED = "𝐀-𝟿ℂℊ-ℎℐ-ℒℕℙ-ℝℤℨℬℭℯ-ℱℳℴＡ-Ｚａ-ｚⒶ-ⓩ🄰-🅉ʰ-ʸˡ-ˣᴬ-ᵛᶜᶠᶦᶻⁱⁿⱽ"
# NFKC has no plain form for small capitals, or for white letters in black circles and squares.
_DRAWN = {
    "ᴀʙᴄᴅᴇꜰɢʜɪᴊᴋʟᴍɴᴏᴘꞯʀꜱᴛᴜᴠᴡʏᴢ": string.ascii_lowercase.replace("x", ""),
    "🅐🅑🅒🅓🅔🅕🅖🅗🅘🅙🅚🅛🅜🅝🅞🅟🅠🅡🅢🅣🅤🅥🅦🅧🅨🅩": string.ascii_uppercase,
    "🅰🅱🅲🅳🅴🅵🅶🅷🅸🅹🅺🅻🅼🅽🅾🅿🆀🆁🆂🆃🆄🆅🆆🆇🆈🆉": string.ascii_uppercase,
}
_UNDRAWN = str.maketrans("".join(_DRAWN), "".join(_DRAWN.values()))
# A variation selector makes a letter an emoji.
_STYLED_LETTER = re.compile(f"[{_STYLED}{''.join(_DRAWN)}](?!\ufe0f)")
# Wide spaces and punctuation, and circled numbers, are ordinary unless they come with such letters.
_STYLED_RUN = re.compile(f"[{_STYLED}\u3000！-～①-⑳⓪]+")


def plain_letters(text: str) -> str:
    """Other text stays as it is. NFKC over all of it would change … and ™, and so what stored runs say."""
    if not _STYLED_LETTER.search(text):
        return text
    return _STYLED_RUN.sub(lambda run: unicodedata.normalize("NFKC", run[0]), text).translate(_UNDRAWN)
