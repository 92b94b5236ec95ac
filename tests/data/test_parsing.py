import pytest
from hypothesis import given
from hypothesis import settings as property_settings
from hypothesis import strategies as st

from m3h_local.data.transcripts import clean_transcript
from m3h_local.records import Sections
from m3h_local.stages.reasoning.prompt import context
from m3h_local.stages.reasoning.sections import parse_sections
from m3h_local.stages.reasoning.sentences import is_complete, repeats, sentences

EXPECTED = Sections("A bell rings. Tea spills.", "The bell is a deadline.", "They are unable to rest.")
LAYOUTS = [
    "Here are my notes on the meme:\n\n### 1. Cause-Effect\n- A **bell** rings\n- Tea spills.\n\n"
    "### 2. Figurative Understanding\n1. The bell is a *deadline*.\n\n---\n### 3. Mental State\n"
    "- **Mental State**: They are unable to rest.\n\nThese triples sum it up.",
    "1. **Cause-Effect Relationships:**\r\n   - A bell rings.\r\n   - Tea spills.\r\n"
    "2. **Figurative Understanding**:\r\n   - The bell is a deadline.\r\n"
    "3. **Mental State:** They are unable to rest.",
    "1. Cause-Effect: A bell rings. Tea spills. 2. Figurative Understanding: The bell is a deadline. "
    "3. Mental State: They are unable to rest.",
    "MENTAL STATE: They are unable to rest.\nCause and effect: A bell rings. Tea spills.\n"
    "Figurative understanding: The bell is a deadline.",
]


@pytest.mark.parametrize("reasoning", LAYOUTS)
def test_every_layout_gives_the_same_sections(reasoning):
    assert parse_sections(reasoning) == EXPECTED


NAMES = ("Cause-Effect", "Figurative Understanding", "Mental State")
words = st.sampled_from(["tea", "her mental state", "unable to", "f**k", "</s>", "<image>", "3", "é", "a: b"])
sentence = st.lists(words, min_size=1, max_size=6).map(lambda own: f"It shows {' '.join(own)} here.")


@property_settings(derandomize=True, deadline=None)
@given(
    st.tuples(*[st.lists(sentence, min_size=1, max_size=3)] * 3),
    st.permutations(range(3)),
    st.sampled_from(
        ["{name}: ", "### {n}. {name}\n", "{n}. **{name}:** ", "**{name}**:\n", "{n}) {name}:\n"]
    ),
    st.sampled_from([" ", "\n", "\n- ", "\r\n   * "]),
    st.sampled_from([str, str.upper, str.lower]),
    st.sampled_from(["", "Sure! Here is my reading:\n\n"]),
)
def test_any_sections_survive_any_layout(bodies, order, heading, separator, case, preamble):
    parts = [
        heading.format(n=n, name=case(NAMES[index])) + separator.join(bodies[index])
        for n, index in enumerate(order, start=1)
    ]
    assert parse_sections(preamble + "\n\n".join(parts)) == Sections(*map(" ".join, bodies))


@property_settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([*NAMES, *":*#`\n\r 1.-"]) | st.text(max_size=3)).map("".join))
def test_any_text_parses_into_single_lines(reasoning):
    assert all(section == " ".join(section.split()) for section in parse_sections(reasoning))


def test_a_name_inside_a_sentence_is_no_heading():
    sections = parse_sections("Cause-Effect: It shows her mental state: f**ed up.\nMental State: Calm.")
    assert sections == Sections("It shows her mental state: f**ed up.", "", "Calm.")


def test_reasoning_without_headings_is_kept_whole():
    assert parse_sections("A cat plots.") == Sections(figurative_understanding="A cat plots.")


@pytest.mark.parametrize(
    ("transcript", "caption"),
    [
        ('The visible text in the image is:\n\n"so many tabs"', "so many tabs"),
        ('The visible text in the meme image reads: **"WHY"**.', "WHY"),
        ('The visible text in the image is "later."', "later."),
        (
            'Here’s the text extracted from the meme:\n\n**Top Text:**\n"one more"\n\n- **Me:** no\n```\n'
            "\nLet me know if you need anything else!",
            "one more\nMe: no",
        ),
    ],
)
def test_a_chat_transcript_is_reduced_to_the_caption(transcript, caption):
    assert clean_transcript(transcript) == caption


@pytest.mark.parametrize("caption", ['Here is the text I sent: "hi"', "*screams*\n1. eat\nTop: me", "None"])
def test_a_plain_caption_is_untouched(caption):
    assert clean_transcript(caption) == caption


def test_generation_stops_only_at_the_end_of_a_long_enough_sentence():
    long = "word " * 20
    assert is_complete(long + "end.")
    assert not is_complete("Too short.")
    assert not is_complete(long + 'says "stop.')
    assert not is_complete(long + "like Mr.")


def test_a_cut_sentence_is_dropped_or_marked():
    assert sentences("One is whole. Two is cu") == ["One is whole."]
    assert sentences("The only one is cut,") == ["The only one is cut…"]


def test_a_sentence_that_only_retells_the_caption_is_dropped():
    answer = 'A moon looms. The text of the meme reads "Oh no." The text "Oh no" shows fear.'
    assert sentences(answer) == ["A moon looms.", 'The text "Oh no" shows fear.']
    assert sentences('A moon looms. The text "oh no.."') == ["A moon looms."]


def test_an_effect_that_repeats_its_cause_is_known():
    cause = "The cause is that the man is painting a rainbow."
    assert repeats("the man is painting a rainbow.", cause)
    assert not repeats("the man is late for work.", cause)


def test_the_reasoner_is_not_shown_watermarks():
    assert context('say "hi"\n@some_one imgflip.com r/memes').endswith("\"say 'hi'\"")
