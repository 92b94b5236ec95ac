"""What the reasoner's answers change, and what it is spared."""

import json
from dataclasses import asdict
from pathlib import Path

import pyarrow.parquet
import pytest

from m3h_local import ablate, compare, load_settings, predict, report, train
from m3h_local.api.asking import pilot
from m3h_local.api.models import needed_models
from m3h_local.data.predictions import parse_predictions, read_predictions_table
from m3h_local.stages.answers.questions import CONTROL
from m3h_local.tasks import Task
from tests.support.codebook import TASK, WORDS, rows
from tests.support.colours import COLOURS, QUESTIONS, coloured
from tests.support.invented import read_rows, write_rows
from tests.support.labelling import session_for
from tests.support.teacher_server import completion, failure, first_token

NEVER = {"answers.ask": "never"}
# Answers, and no written reasoning.
ONLY_ASKS = {"reasoner.engine": "none", "answers.ask": "auto"}


@pytest.fixture
def able(taught, tmp_path):
    return load_settings("cpu", overrides=taught | {"cache": tmp_path / "cache"})


@pytest.fixture
def unable(knowing_settings):
    """Its reasoner has random weights."""
    return knowing_settings.updated({"picture.model": "", "flag_sensitive": False})


@pytest.fixture
def data(tmp_path):
    return coloured(tmp_path / "memes", 18)


def changed(**fields):
    return Task.model_validate(TASK.model_dump() | fields)


def errors(data, found):
    return sum((row.labels or ["none"]) != [own["label"]] for own, row in zip(data, found, strict=True))


@pytest.mark.parametrize("multi_label", [False, True])
@pytest.mark.slow
def test_answers_settle_what_the_words_leave_open_and_a_saved_run_repeats_it(
    able, data, tmp_path, multi_label
):
    task = changed(multi_label=multi_label)
    plain = predict(data, task=task, settings=able.updated(NEVER))
    found = predict(data, task=task, settings=able, save_run=tmp_path / "run")
    assert errors(data, found) < errors(data, plain) / 2
    assert {(row.answers, row.reasoning_source) for row in plain} == {(None, None)}
    for own, row, before in zip(data, found, plain, strict=True):
        if row.labels != before.labels and own["label"] in WORDS:
            assert row.answers[own["label"]] > 0.5 and row.evidence.shares["answers"] > 0
    assert any(row.answers is None for row in found)  # Clear cases are not asked about.
    for part in (slice(None), slice(0, 1)):
        again = predict(data[part], run=tmp_path / "run", settings=able)
        assert [row.scores for row in again] == [pytest.approx(row.scores, abs=1e-5) for row in found[part]]


@pytest.mark.slow
def test_a_model_that_cannot_answer_changes_no_score_and_is_soon_left_alone(
    unable, tmp_path, caplog, questions
):
    data = coloured(tmp_path / "memes", 60)
    with caplog.at_level("INFO", "m3h"):
        found = predict(data, task=TASK, settings=unable)
    plain = predict(data, task=TASK, settings=unable.updated(NEVER))
    assert [row.scores for row in found] == [row.scores for row in plain]
    assert "get no weight" in caplog.text
    assert sum(bool(row.answers) for row in found) <= pilot.SIZES[-1] < len(data)


@pytest.mark.parametrize(
    ("task", "captions"), [("anxiety", 24), pytest.param("depression", 28, marks=pytest.mark.slow)]
)
def test_a_model_that_fails_on_the_starter_is_asked_about_no_meme(
    settings, memes, caplog, questions, task, captions
):
    with caplog.at_level("INFO", "m3h"):
        found = predict(memes, task=task, settings=settings.updated(ONLY_ASKS))
    assert f"get no weight: on {captions} of the starter's captions" in caplog.text
    assert [row.answers for row in found] == [None] * 3 and not any(own.image for own in questions)


def test_a_new_or_reworded_label_asks_only_its_own_question(unable, tmp_path, questions):
    data, settings = coloured(tmp_path / "memes", 1, seed=5), unable.updated({"cache": tmp_path / "cache"})
    first = predict(data, task=TASK, settings=settings)
    assert {tuple(own.texts) for own in questions} == {(*QUESTIONS.values(), CONTROL)}
    assert sum(bool(own.image) for own in questions) == len(data)
    questions.clear()
    labels = TASK.labels | {"travel": "The meme is about a tram."}
    second = predict(data, task=changed(labels=labels, questions={"chess": "Chess?"}), settings=settings)
    assert {text for own in questions for text in own.texts} == {"Chess?", "Is this a meme about a tram?"}
    for before, after in zip(first, second, strict=True):
        assert list(after.answers) == list(labels) and after.answers["baking"] == before.answers["baking"]


@pytest.mark.slow
def test_only_the_likeliest_labels_are_asked_about_in_every_format(unable, tmp_path):
    data, settings = coloured(tmp_path / "memes", 1, seed=6)[1:3], unable.updated({"answers.most_labels": 1})
    for name in ("p.jsonl", "p.csv", "p.parquet"):
        found = predict([*data, {"text": "rook"}], task=TASK, settings=settings, out=tmp_path / name)
    assert [[k for k, own in row.answers.items() if own] for row in found[:2]] == [["baking"], ["chess"]]
    assert found[2].answers is None
    expected = [{k: own for k, own in row.items() if k != "post"} for row in read_rows(tmp_path / "p.jsonl")]
    assert (
        pyarrow.parquet.read_table(tmp_path / "p.parquet", columns=list(expected[0])).to_pylist() == expected
    )
    for name in ("p.csv", "p.parquet"):
        again, _ = parse_predictions(read_predictions_table(tmp_path / name), None)
        assert [asdict(row)["answers"] for row in again] == [row["answers"] for row in expected]


@pytest.mark.parametrize(
    ("overrides", "has_pictures", "is_asked"),
    [
        ({}, False, False),
        ({"answers.ask": "always"}, False, True),
        ({"reasoner.engine": "none"}, True, False),
        (ONLY_ASKS, True, True),
    ],
)
def test_the_settings_decide_whether_a_meme_is_asked_about(
    unable, tmp_path, overrides, has_pictures, is_asked
):
    data = coloured(tmp_path, 1, seed=6)[1:2] if has_pictures else rows(1)[:1]
    (row,) = predict(data, task=TASK, settings=unable.updated(overrides))
    assert (row.answers is not None, row.reasoning_source) == (is_asked, None)


@pytest.mark.slow
def test_a_machine_without_the_reasoner_labels_as_before_and_says_so(knowing, no_hub, tmp_path, caplog):
    settings = load_settings("cpu", overrides={k: v for k, v in knowing.items() if k != "reasoner.model"})
    (row,) = predict(coloured(tmp_path, 1)[2:3], task=TASK, settings=settings)
    assert (row.status, row.answers) == ("ok", None)
    assert "The codebook's questions are not asked" in caplog.text


@pytest.mark.slow
def test_labels_weigh_the_answers_round_after_round(able, unable, data, tmp_path, caplog, questions):
    settings, new = able.updated(ONLY_ASKS), coloured(tmp_path / "new", 15, seed=1)
    plain = train(data[:32], task=TASK, out=tmp_path / "plain", settings=settings.updated(NEVER))
    first = train(data[:32], task=TASK, out=tmp_path / "first", settings=settings)
    for row in data[:32]:
        Path(row["image"]).unlink()
    questions.clear()
    second = train(from_run=first, add=[data[32:]], out=tmp_path / "second", settings=able)
    assert len(questions) == len(data) - 32
    assert plain.manifest.answers is None and second.manifest.answers.weight > 0.3
    wrong = [errors(new, predict(new, run=own, settings=able)) for own in (plain, first, second)]
    assert max(wrong[1:]) < wrong[0] / 2
    assert QUESTIONS["chess"] in (second.folder / "MODEL_CARD.md").read_text()
    paddle = able.updated({"ocr.engine": "paddle"})
    needs = [{own.setting for own in needed_models(paddle, run)} for run in (plain, second)]
    assert needs[1] - needs[0] == {"reasoner.model"}

    # Another model's answers have other usual values, so they must not be taken for these.
    other, without = (predict(new, run=second, settings=own) for own in (unable, able.updated(NEVER)))
    assert [row.scores for row in other] == [pytest.approx(row.scores, abs=1e-5) for row in without]
    assert "To ask, pass --set reasoner.model=taught --set answers.ask=auto." in caplog.text


@pytest.mark.slow
def test_a_run_whose_labels_give_the_answers_no_weight_never_asks(unable, tmp_path, questions, monkeypatch):
    monkeypatch.setattr(pilot, "MOST_TRAINING_ROWS", 100)
    settings, data = unable.updated(ONLY_ASKS | {"cache": tmp_path}), coloured(tmp_path / "memes", 40, seed=2)
    run = train(data, task=TASK, out=tmp_path / "run", settings=settings)
    assert (run.manifest.answers.weight, len(questions)) == (0, 100)
    assert {row.answers for row in predict(data, run=run, settings=settings)} == {None}
    assert len(questions) == 100


@pytest.mark.slow
def test_memes_on_one_template_each_get_the_answers_about_their_own_caption(unable, tmp_path):
    data = coloured(tmp_path, 1)
    data = [row | {"image": data[0]["image"]} for row in data]
    every = predict(data, task=TASK, settings=unable.updated({"answers.ask": "always"}))
    assert len({row.answers["chess"] for row in every}) == len(data)
    assert [row.answers for row in predict(data, task=TASK, settings=unable)] == [
        row.answers for row in every
    ]


@pytest.mark.slow
def test_the_gate_heeds_the_answers(able, data, tmp_path):
    labelled, background = ([row for row in data if (row["label"] == "none") == own] for own in (False, True))
    run = train(
        labelled, task=TASK, out=tmp_path / "run", settings=able.updated(ONLY_ASKS), background=background
    )
    same_words = [row | {"text": "me when my rook tram"} for row in data[2:4]]
    chess, none = predict(same_words, run=run, settings=able.updated({"answers.ask": "always"}))
    assert chess.relevance > none.relevance + 0.1


@pytest.mark.slow
def test_the_labelling_page_uses_cached_answers_and_asks_for_none(able, data, tmp_path, questions):
    table = write_rows(
        tmp_path / "memes.jsonl", [{k: row[k] for k in ("id", "text", "image")} for row in data]
    )

    def wrongly_suggested(name):
        with session_for(table, tmp_path / name, able, TASK) as session:
            while session._read_some() or session.suggester.step():
                pass
            labels = list(session.outputs.labels)
            chosen = [labels[column] for column in session.suggester.chosen.argmax(axis=1)]
        return sum(own != row["label"] for own, row in zip(chosen, data, strict=True))

    before = wrongly_suggested("before.jsonl")
    assert questions == []
    predict(table, task=TASK, settings=able)
    questions.clear()
    assert wrongly_suggested("after.jsonl") < before / 2
    assert questions == []


@pytest.mark.slow
def test_compare_and_ablate_show_each_source_with_and_without_answers(able, data, tmp_path, page):
    data = [row | {"reasoning": "Mental State: calm"} for row in data]
    common = {"task": TASK, "settings": able, "seeds": 1, "folds": 3}
    result = compare({"mine": data}, out=tmp_path / "compared", **common)
    assert list(result.scores) == ["mine", "none", "mine+answers", "none+answers"]
    for name in ("mine", "none"):
        gain = result.gains[f"{name}+answers"]
        assert gain.against == name and gain.macro_f1 > 0.03
    page.goto((tmp_path / "compared" / "comparison.html").as_uri())
    assert "none+answers" in page.inner_text("table >> nth=0")
    assert "answers" not in page.inner_text("table >> nth=1")
    table = ablate(data, grid="components", only=["ocr", "ocr+answers"], out=tmp_path / "table", **common)
    assert table.rows[1].difference.macro_f1 > 0.03


@pytest.mark.slow
def test_a_report_shows_the_answers_and_their_share(able, data, tmp_path, page):
    found = predict(data, task=TASK, settings=able, out=tmp_path / "p.csv")
    report(tmp_path / "p.csv", task=TASK, out=tmp_path / "page.html")
    page.goto((tmp_path / "page.html").as_uri())
    moved = {row.id: row for row in found if row.evidence.shares["answers"] > 0.1}
    cards = [
        own for own in page.query_selector_all("article") if own.query_selector(".id").inner_text() in moved
    ]
    assert cards
    for card in cards:
        label, chance = max(
            moved[card.query_selector(".id").inner_text()].answers.items(), key=lambda own: own[1]
        )
        assert f"{label} {chance:.1%} (usually " in card.query_selector(".answers").inner_text()
        assert "answers" in card.query_selector(".evidence").inner_text()


@pytest.mark.slow
def test_the_command_that_a_report_offers_goes_on_using_the_answers(able, data, tmp_path):
    predict(data, task=TASK, settings=able, report=tmp_path / "page.html")
    assert "--reasoner none --set answers.ask=auto" in (tmp_path / "page.html").read_text()


@pytest.mark.slow
def test_an_early_export_says_if_answers_are_missing_and_shows_none_that_are(able, data, caplog, questions):
    other = changed(questions={label: f"Is it {label}?" for label in TASK.labels})
    predict(data[:4], task=other, settings=able)  # This leaves the control question in the cache.
    questions.clear()
    early = predict(data, task=TASK, settings=able, finished_only=True)
    assert ({row.answers for row in early}, questions) == ({None}, [])
    assert "answers are not cached yet" in caplog.text
    whole = predict(data, task=TASK, settings=able)
    caplog.clear()
    assert predict(data, task=TASK, settings=able, finished_only=True) == whole
    assert "not cached yet" not in caplog.text


@pytest.mark.slow
def test_a_question_that_asks_for_the_opposite_is_named_and_not_used(unable, teacher, data, tmp_path, caplog):
    def inverted(prompt, image):
        if "Is it free of chess?" not in prompt:
            return by_colour(prompt, image)
        is_chess = by_colour(QUESTIONS["chess"], image)[1]["choices"][0]["message"]["content"] == "Yes"
        return first_token(Yes=-4, No=-0.1) if is_chess else first_token(Yes=-0.1, No=-4)

    teacher.on_question, task = inverted, changed(questions={"chess": "Is it free of chess?"})
    settings = unable.updated(TEACHER | {"teacher.answers": True})
    found = predict(data, task=task, settings=settings)
    assert "The answers for chess go against its definition" in caplog.text
    assert errors(data, found) <= errors(data, predict(data, task=task, settings=unable.updated(NEVER)))


TEACHER = {"reasoner.engine": "openai", "reason_for": "unsure"}


def by_colour(prompt, image):
    seen = image.resize((1, 1)).getpixel((0, 0))
    label = min(COLOURS, key=lambda own: sum(abs(a - b) for a, b in zip(COLOURS[own], seen, strict=True)))
    if QUESTIONS.get(label, "\0") in prompt:
        return first_token(Yes=-0.1, No=-2.5, yes=-5)
    return first_token(No=-0.01 * (1 + seen[0] % 5), Maybe=-5 - seen[1] % 3)


@pytest.mark.slow
def test_a_teacher_is_asked_only_on_request_and_each_answer_is_paid_for_once(
    unable, teacher, data, tmp_path, caplog
):
    settings, teacher.on_question = unable.updated(TEACHER | {"cache": tmp_path / "cache"}), by_colour
    with caplog.at_level("INFO", "m3h"):
        plain = predict(data, task=TASK, settings=settings)
    assert teacher.requests == [] and "--set teacher.answers=true" in caplog.text
    asking = settings.updated({"teacher.answers": True})
    found = predict(data, task=TASK, settings=asking)
    paid = len(teacher.requests)
    assert errors(data, found) < errors(data, plain) / 2
    assert (
        paid == len({json.dumps(own) for own in teacher.requests}) == 4 * sum(bool(r.answers) for r in found)
    )
    assert max(row.answers["chess"] for row in found if row.answers) == pytest.approx(0.9174, abs=1e-3)
    assert predict(data, task=TASK, settings=asking) == found and len(teacher.requests) == paid


@pytest.mark.parametrize(
    "reply", [completion("Yes"), failure(400, "unsupported_parameter", param="logprobs")]
)
@pytest.mark.slow
def test_a_server_without_log_probabilities_costs_one_request(unable, teacher, tmp_path, caplog, reply):
    teacher.on_question = lambda *_: reply
    found = predict(
        coloured(tmp_path, 1), task=TASK, settings=unable.updated(TEACHER | {"teacher.answers": True})
    )
    assert (len(teacher.requests), {(row.status, row.answers) for row in found}) == (1, {("ok", None)})
    assert "gives no log-probabilities" in caplog.text
