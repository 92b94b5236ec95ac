"""Captions in styled Unicode letters are read as their plain twins."""
# ruff: noqa: RUF001

import string

import pytest
from hypothesis import given
from hypothesis import settings as trials
from hypothesis import strategies as st

from m3h_local import predict, train
from m3h_local.data.lettering import plain_letters
from m3h_local.data.sensitive_words import is_suggestive, names_self_harm
from tests.support.codebook import TASK, rows


def alphabet(a, **exceptions):
    """From the styled `a` onwards. Some styles keep a few letters elsewhere in Unicode."""
    letters = {plain: chr(ord(a) + at) for at, plain in enumerate(string.ascii_lowercase)}
    return str.maketrans(letters | exceptions)


STYLES = {
    "bold": alphabet("𝐚"),
    "italic": alphabet("𝑎", h="ℎ"),
    "script": alphabet("𝒶", e="ℯ", g="ℊ", o="ℴ"),
    "gothic": alphabet("𝔞"),
    "full-width": {code: chr(code + 0xFEE0) for code in range(0x21, 0x7F)} | {ord(" "): "\u3000"},
    "circled": alphabet("ⓐ"),
    "squared": alphabet("🄰"),
    "black circles": alphabet("🅐"),
    "black squares": alphabet("🅰"),
    "small capitals": str.maketrans(string.ascii_lowercase, "ᴀʙᴄᴅᴇꜰɢʜɪᴊᴋʟᴍɴᴏᴘꞯʀꜱᴛᴜᴠᴡxʏᴢ"),
    "raised": str.maketrans(string.ascii_lowercase, "ᵃᵇᶜᵈᵉᶠᵍʰⁱʲᵏˡᵐⁿᵒᵖqʳˢᵗᵘᵛʷˣʸᶻ"),
}


@trials(max_examples=200, deadline=None, derandomize=True)
@given(st.text(string.ascii_lowercase + " 12!,…™é½"), st.sampled_from(list(STYLES)))
def test_a_styled_caption_becomes_its_plain_twin(ending, style):
    plain = f"so {ending}"
    assert plain_letters(plain.translate(STYLES[style])).lower() == plain


@pytest.mark.parametrize(
    "text",
    [
        "wait… Brand™ ½ m² 1º ﬁne",
        "cafe\u0301\u00a0noir",
        "你好，世界！\u3000①",
        "น้ำ",
        "🅱️ Ⓜ️ ℹ️",
        "donʼt",
        "2 ℓ",
    ],
)
def test_an_ordinary_caption_stays_as_it_is(text):
    assert plain_letters(text) == text


@pytest.mark.parametrize("head", ["definitions", "linear", "bart"])
def test_styled_captions_are_scored_as_plain_ones_and_given_back_as_they_came(
    knowing_settings, tiny, tmp_path, head
):
    settings, basis = knowing_settings, {"task": TASK}
    if head != "definitions":
        settings = settings.updated({"classifier.head": head, "encoder.model": tiny["encoder.model"]})
        basis = {"run": train(rows(6), task=TASK, out=tmp_path / "run", settings=settings)}
    texts = [
        "rook pawn gambit".translate(STYLES.get(own, {})) for own in ("", "bold", "full-width", "circled")
    ]
    plain, *styled = found = predict([{"text": own} for own in texts], settings=settings, **basis)
    assert [row.ocr_text for row in found] == texts
    for row in styled:
        assert row.scores == pytest.approx(plain.scores, abs=1e-5)
        assert row.evidence == plain.evidence


@pytest.mark.parametrize("style", STYLES.values(), ids=list(STYLES))
def test_styled_words_of_self_harm_are_found(style):
    assert names_self_harm(["i want to die".translate(style)])
    assert is_suggestive("off the bridge".translate(style))
