"""Repeated captions, many labels and wordy definitions do not spoil the labels from definitions."""

import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import settings as trials
from hypothesis import strategies as st

from m3h_local import load_run, predict, train
from m3h_local.api.codebook import Codebook, representatives
from m3h_local.classifier.definitions.adaptation import MOST_MEMES, adapted
from m3h_local.classifier.definitions.fitting import CUTOFF, Background, fit_definitions
from m3h_local.classifier.definitions.repeats import repeat_weights
from m3h_local.classifier.definitions.wording import directions, sentences
from m3h_local.data.groups import assign_groups
from m3h_local.label_space import LabelSpace
from m3h_local.records import Meme
from m3h_local.stages.features.blocks import TEXT_EMBEDDING, Features, unit
from m3h_local.stages.features.sentence_embedding import Embedder
from m3h_local.stages.pipeline import Pipeline
from m3h_local.tasks import BUILT_IN, Task, built_in_task
from tests.support import tiny_models
from tests.support.codebook import FILLER, OTHER, TASK, WORDS, rows
from tests.support.invented import draw_caption

RULE = "Read each post twice, and apply this code only if a second coder would be likely to agree with you."


@pytest.fixture
def settings(knowing_settings):
    return knowing_settings


def scores(data, settings, task=TASK):
    return np.array([list(row.scores.values()) for row in predict(data, task=task, settings=settings)])


@pytest.mark.parametrize(
    "forms",
    [["{}"], ["{}", "{}!!", "{} 🍞", "{}..."], ["{} #{n}"], ["{}", "Yeast Whisk", "YEAST, WHISK"]],
    ids=str,
)
def test_a_repeated_caption_counts_once(settings, forms):
    data = [{"text": row["text"]} for row in rows(4)] + [{"text": forms[0].format("yeast whisk", n=0)}]
    repeats = [{"text": forms[n % len(forms)].format("yeast whisk", n=n)} for n in range(100)]
    assert scores(data + repeats, settings)[:16] == pytest.approx(scores(data, settings)[:16], abs=0.005)


def test_captions_that_differ_by_a_word_count_about_once(settings):
    texts = [row["text"] for row in rows(1)] + [f"yeast whisk dough crust {word}" for word in FILLER + OTHER]
    features = Embedder(settings).extract([Meme("wordless"), *(Meme(own, ocr_text=own) for own in texts)])
    weights = repeat_weights(features, np.zeros(1, np.float32))
    assert weights[[0, 1, 3, 4]].tolist() == [1] * 4 and weights[5:].sum() < 1.5


def test_a_crowd_of_near_repeats_hardly_moves_the_other_scores(settings):
    data = [{"text": row["text"]} for row in rows(4)]
    crowd = [{"text": f"tram ticket umbrella drizzle stapler {a} {b}"} for a in FILLER for b in FILLER]
    assert scores(data + crowd, settings)[:16] == pytest.approx(
        scores(data + crowd[:1], settings)[:16], abs=0.04
    )


def test_repeats_do_not_crowd_other_memes_out_of_the_sample():
    marked = [Meme(f"m{n}", image_hash=f"m{n}", ocr_text=f"memebot {n}") for n in range(2 * MOST_MEMES)]
    others = [Meme(word, ocr_text=word) for word in OTHER] + [Meme(own, image_hash=own) for own in "ab"]
    assert {meme.id for meme in representatives(assign_groups(marked + others))} == {"m0", *OTHER, "a", "b"}


def test_repeats_count_once_in_training_and_in_an_ungrouped_pool(settings, tmp_path):
    texts = [row["text"] for row in rows(4)] + ["yeast whisk"] * 50
    unlabelled = [{"text": text} for text in texts]
    train(rows(3, seed=1), task=TASK, unlabelled=unlabelled, out=tmp_path / "run", settings=settings)
    pool = [Meme(str(n), group=str(n), ocr_text=text) for n, text in enumerate(texts)]
    size = Codebook(LabelSpace.with_none(TASK), Pipeline(settings)).head(pool).adapted_to
    assert load_run(tmp_path / "run").manifest.adapted_to == size == 17


@pytest.mark.parametrize("multi_label", [False, True])
@pytest.mark.parametrize("size", [3, 7, 50, 200])
def test_unrelated_captions_get_none_among_any_number_of_labels(size, multi_label):
    draws = np.random.default_rng(0)

    def embed(texts):
        return unit(draws.normal(size=(len(texts), 256)).astype(np.float32))

    def given_to(captions, head):
        logits = head.logits(Features([Meme("a")] * len(captions), {TEXT_EMBEDDING: captions}))
        return logits.argmax(axis=1)

    task = Task(name="many", multi_label=multi_label, labels={f"L{n}": f"Subject {n}." for n in range(size)})
    background, unrelated = Background(embed(range(600))), embed(range(200))
    start = fit_definitions(LabelSpace.with_none(task).outputs, [], background, embed)
    related = unit(unit(start.text_map[:, :-1]) + 1.5 * embed(range(size)))
    both = np.vstack([unrelated, related])
    collection = Features([Meme("a")] * len(both), {TEXT_EMBEDDING: both})
    assert np.allclose(start.cutoffs, CUTOFF) == (size <= 7)
    for head in (start, adapted(start, collection, background)):
        assert (given_to(unrelated, head) == size).mean() > 0.7
        assert given_to(related, head).tolist() == list(range(size))


@pytest.mark.parametrize(
    "form", [RULE + " The meme is about {}.", "The meme is about {}. " + RULE, "Use {code} for {}. " + RULE]
)
def test_boilerplate_does_not_drown_the_definitions(settings, form):
    padded = form + " Ask about the tram ticket, the stapler ledger and the comet orbit." * 4
    labels = {f"Q{n}": padded.format(" ".join(own), code=f"Q{n}") for n, own in enumerate(WORDS.values())}
    found = predict(data := rows(5), task=Task(name="wordy", labels=labels), settings=settings)
    codes = dict(zip(WORDS, labels, strict=True))
    assert [row.labels for row in found] == [[codes.get(row["label"], "none")] for row in data]


@trials(max_examples=50, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.integers(2, 9))
def test_a_shared_passage_is_taken_out_wherever_it_stands(seed, size):
    draws = random.Random(seed)
    subjects = {f"Q{n}": [f"w{n}x{k}" for k in range(draws.randint(1, 12))] for n in range(size)}
    holders, definitions = draws.sample(list(subjects), draws.randint(2, size)), {}
    for label, words in subjects.items():
        at = draws.randint(0, len(words))
        definitions[label] = " ".join([*words[:at], RULE, *words[at:]] if label in holders else words)
    frames = {label: "The meme is about {}." if label in holders else "{}" for label in subjects}
    assert sentences(definitions) == {own: frames[own].format(" ".join(subjects[own])) for own in subjects}


def test_a_short_shared_frame_or_subject_is_kept():
    stances = {own: f"The meme is about the measles vaccine and {own} it." for own in ("praises", "mocks")}
    for definitions in (stances, *(built_in_task(name).labels for name in BUILT_IN)):
        assert sentences(definitions) == definitions


def test_a_definition_that_is_all_boilerplate_gives_way_to_its_name():
    found = sentences({"big_cats": RULE, "Q2": f"{RULE} dogs"})
    assert found == {"big_cats": "The meme is about big cats.", "Q2": "The meme is about dogs."}


def test_text_that_a_model_cuts_off_is_named_each_time(settings, tmp_path, caplog):
    siglip = tiny_models.save_siglip(tmp_path / "siglip", with_tokenizer=True)
    settings = settings.updated({"picture.model": siglip})
    labels = TASK.labels | {"chess": "rook " * 2000, "baking": "flour " * 70}
    task = Task(name="long", labels=labels, examples={"sailing": ["keel " * 2000]})
    data = [{"image": str(draw_caption(tmp_path / "a.png", "a")), "text": "rook", "ocr_source": "given"}]
    for _ in range(2):
        caplog.clear()
        predict(data, task=task, settings=settings)
        picture, embedder = sorted((own for own in caplog.messages if "cuts off" in own), reverse=True)
        assert 'definition of chess, from "rook rook' in embedder and "an example of sailing" in embedder
        assert "baking" not in embedder
        assert "siglip" in picture and "baking" in picture and "sailing" not in picture


def test_a_code_is_named_by_the_subjects_that_its_definition_lists():
    def embed(texts):
        asked.extend(texts)
        return np.array([np.random.default_rng(list(text.encode())).normal(size=8) for text in texts])

    asked, owls = [], "The meme is about owls."
    coded, named = directions({"Q1": owls, "owls": owls}, embed)
    assert coded == pytest.approx(named)
    directions(
        {"Q1": "It is about tea, iced coffee or milk.", "Q2": "It is about eating too much or figs."}, embed
    )
    assert {"tea", "iced coffee", "a meme about milk"} <= set(asked) and "figs" not in asked


def test_a_short_instruction_to_coders_is_taken_out():
    found = sentences({own: f"Apply this code to {own}." for own in ("owls", "figs")})
    assert list(found.values()) == ["The meme is about owls.", "The meme is about figs."]
