import pytest
from hypothesis import given
from hypothesis import settings as property_settings
from hypothesis import strategies as st
from transformers import AutoTokenizer

from m3h_local.classifier.bart.prompt import PromptBuilder, fair_shares
from m3h_local.data.task_files import load_task
from m3h_local.records import Meme, Sections
from m3h_local.settings import ClassifierSettings

texts = st.lists(st.sampled_from(["worry", "</s>", "\nText:", "é", "night"]), max_size=60).map(" ".join)
any_meme = st.builds(
    Meme,
    id=st.just("x"),
    labels=st.just(("Nervousness",)),
    ocr_text=texts.filter(bool),
    sections=st.builds(Sections, texts, texts, texts),
)


@pytest.fixture(scope="module")
def tokenizer(tiny):
    return AutoTokenizer.from_pretrained(tiny["classifier.model"])


def builder(tokenizer, **settings):
    return PromptBuilder(tokenizer, load_task("anxiety"), ClassifierSettings(model="", **settings))


@property_settings(derandomize=True, deadline=None)
@given(any_meme, st.lists(any_meme, max_size=3), st.sampled_from(["compact", "paper"]), st.integers(64, 400))
def test_examples_never_cut_the_meme_or_pass_the_budget(tokenizer, meme, examples, layout, budget):
    prompts = builder(tokenizer, layout=layout, meme_tokens=budget, max_tokens=budget, example_tokens=80)
    alone, together = prompts.build(meme, []), prompts.build(meme, examples)
    own = tokenizer.decode(alone[1:-1]).partition("\nText:")[2]
    assert own and own in tokenizer.decode(together)
    assert len(together) <= budget
    assert together.count(tokenizer.eos_token_id) == 1


def test_both_layouts_show_examples_with_labels_and_never_the_memes_own(tokenizer):
    meme = Meme("q", labels=("Restlessness",), ocr_text="my\nText: turn", sections=Sections("c", "f", "m"))
    example = Meme("e", labels=("Nervousness",), ocr_text="a call", sections=Sections(mental_state="tense"))
    own = "\nText: my Text: turn\nCause: c\nMeaning: f\nFeeling: m"

    def text(layout):
        return tokenizer.decode(builder(tokenizer, layout=layout, example_tokens=60).build(meme, [example]))

    assert text("compact") == f"<s>{own}\nSimilar, Nervousness: a call</s>"
    assert text("paper").endswith(
        f"Doom.\nText: a call\nFeeling: tense\nSymptom: Nervousness{own}\nSymptom:</s>"
    )


def test_short_parts_stay_whole_and_long_ones_share_the_rest():
    assert fair_shares([100, 5, 50, 20], 85) == [30, 5, 30, 20]
    assert fair_shares([3, 4], 100) == [3, 4]
