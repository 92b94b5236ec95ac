# ruff: noqa: RUF001
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import m3h_local
from m3h_local.data.groups import assign_groups
from m3h_local.data.languages import is_foreign, language_of
from m3h_local.data.sensitive_words import is_suggestive, names_self_harm
from m3h_local.data.words import word_count, words_of
from m3h_local.records import Meme, shipped_captions
from m3h_local.stages.answers.questions import question_of

CATS = {
    "en": "my cat sleeps on my pillow again",
    "de": "MEINE KATZE SCHLÄFT SCHON WIEDER\nAUF MEINEM KISSEN",
    "es": "cuando mi gato duerme otra vez en mi almohada @someone",
    "ru": "мой кот опять спит на моей подушке imgflip.com",
    "ar": "قطتي تنام على وسادتي مرة أخرى",
    "hi": "मेरी बिल्ली फिर से मेरे तकिये पर सो रही है",
    "zh": "我的猫又睡在我的枕头上了",
    "ja": "猫がまた私の枕で寝ている",
    "ko": "고양이가 또 내 베개에서 자고 있다",
}


@pytest.mark.parametrize("code", CATS)
def test_a_caption_gets_its_language_and_its_repost_is_found(code):
    assert language_of(CATS[code]) == code
    first, repost, other = assign_groups(
        [
            Meme(str(n), ocr_text=text)
            for n, text in enumerate([CATS[code], CATS[code] + "!!", "something else"])
        ]
    )
    assert first.group == repost.group != other.group


@pytest.mark.parametrize(
    "text", ["", "lol", "la la la la", "2020 2021", "猫", "😭😭😭", "u/jemand www.ejemplo.com"]
)
def test_too_little_text_has_no_language(text):
    assert language_of(text) is None


def test_slang_and_names_are_not_foreign():
    captions = ["dm me if you wanna rp im bored", "MARIA\nFERNANDEZ\nGONZALEZ", *shipped_captions().values()]
    assert not any(map(is_foreign, captions))


@pytest.mark.parametrize("caption", ["मेरी प्यारी बिल्ली", "我的猫"])
def test_a_short_caption_makes_no_reposts(caption):
    first, second = assign_groups([Meme(name, ocr_text=caption) for name in "ab"])
    assert first.group != second.group


def test_words_keep_their_vowel_signs_and_unspaced_letters_go_in_pairs():
    assert words_of("मेरी बिल्ली, ok") == ["मेरी", "बिल्ली", "ok"]
    assert words_of("我的猫cat ❤️ 猫") == ["我的", "的猫", "cat", "猫"]


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.text(st.characters(), max_size=40) | st.text("ab ि猫ー\n\udc80_'@", max_size=40))
def test_any_text_has_a_code_or_none_and_words_from_itself(text):
    assert len(language_of(text) or "xx") == 2
    assert all(word in text for word in words_of(text)) and bool(word_count(text)) == bool(words_of(text))


def test_self_harm_is_named_in_other_languages():
    assert all(
        names_self_harm([own])
        for own in ("ya quiero morir", "Ich will nur noch sterben", "хочу умереть", "我想死")
    )
    assert not any(names_self_harm([own]) for own in (*CATS.values(), "我想死你了"))


@pytest.mark.parametrize(
    "definition", ["关于猫的梗。不包括狗。", "बिल्लियों के बारे में। कुत्ते नहीं।", "Мем про котов. Не про собак."]
)
def test_a_question_takes_the_first_sentence_in_any_script(definition):
    assert not any(dogs in question_of("cats", definition) for dogs in ("狗", "कुत्ते", "собак"))


def test_a_german_article_is_not_death():
    assert is_suggestive("we all die in the end") and not is_suggestive("wenn die Kinder endlich schlafen")


def test_text_that_was_typed_into_an_unread_row_counts_as_read(settings):
    rows = [
        {"ocr_text": own, "ocr_source": "paddle:x", "unread_text": "TRUE"} for own in (CATS["hi"], "BIBLE")
    ]
    assert m3h_local.inspect(rows, task="anxiety", settings=settings).languages == {"hi": 1, "(unread)": 1}


def test_inspect_counts_languages(settings):
    rows = [{"text": text} for text in (CATS["de"], CATS["zh"], CATS["de"] + " heute", "lol")]
    assert m3h_local.inspect(rows, task="anxiety", settings=settings).languages == {
        "de": 2,
        "zh": 1,
        "(unknown)": 1,
    }
