"""Labels from a task's definitions, with no run."""

import json
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import settings as trials
from hypothesis import strategies as st

import m3h_local
from m3h_local import Labeller, M3HError, evaluate, load_run, predict, train
from m3h_local.classifier.definitions.adaptation import adapted
from m3h_local.classifier.definitions.fitting import Background, fit_definitions
from m3h_local.classifier.definitions.wording import directions
from m3h_local.data.predictions import parse_predictions, read_predictions_table
from m3h_local.data.task_files import load_task
from m3h_local.label_space import LabelSpace
from m3h_local.records import Meme
from m3h_local.stages.features.blocks import PICTURE, TEXT_EMBEDDING, Features, unit
from m3h_local.tasks import Task
from tests.support import tiny_models
from tests.support.codebook import JARGON, OTHER, TASK, WORDS, rows
from tests.support.invented import draw_caption, read_rows, write_rows


@pytest.fixture
def settings(knowing_settings):
    return knowing_settings


@pytest.fixture
def config_file(knowing, tmp_path):
    return tiny_models.write_config(tmp_path / "knowing.toml", knowing)


@pytest.fixture
def task_file(tmp_path):
    lines = [f"{label} = {json.dumps(text)}" for label, text in TASK.labels.items()]
    (tmp_path / "task.toml").write_text("\n".join(['name = "hobbies"', "[labels]", *lines, ""]))
    return tmp_path / "task.toml"


def changed(**values):
    return Task.model_validate(TASK.model_dump() | values)


def given_to(data, settings, task=TASK, **options):
    return [row.labels for row in predict(data, task=task, settings=settings, **options)]


def captions(*texts):
    return [{"text": text} for text in texts]


@pytest.mark.parametrize(
    "labels", [(*WORDS, "none"), ("none",), tuple(WORDS), ("chess",), ("chess", *["none"] * 9)], ids=str
)
def test_a_collection_gets_the_labels_that_it_has_and_no_others(settings, labels):
    data = rows(20, labels)
    assert given_to(data, settings) == [[row["label"]] for row in data]


def test_a_folder_of_one_label_keeps_it_though_many_match_it_weakly(settings):
    draws, plain = random.Random(0), settings.updated({"definitions.adapt": False})
    data = captions(*(" ".join(["rook", *draws.sample(OTHER, 1 + n % 6)]) for n in range(60)))
    before, after = (given_to(data, own).count(["chess"]) for own in (plain, settings))
    assert 33 <= before < 60 and after >= before


def test_a_single_meme_is_labelled_as_it_is_without_adapting(settings):
    data, plain = rows(5), settings.updated({"definitions.adapt": False})
    together = predict(data, task=TASK, settings=plain)
    with Labeller(task=TASK, settings=settings) as labeller:
        assert labeller.predict(data)[0].scores != together[0].scores
        for row, expected in zip(data[:4], together, strict=False):
            (alone,) = labeller.predict([row])
            assert alone.labels == [row["label"]]
            assert alone.scores == pytest.approx(expected.scores, abs=1e-5)


def test_neither_the_order_of_rows_nor_reposts_change_a_score(settings):
    data = rows(8)
    shuffled = random.Random(0).sample(data, len(data)) + [data[0] | {"id": f"copy{n}"} for n in range(30)]
    first, second = (
        {r.id: r.scores for r in predict(own, task=TASK, settings=settings)} for own in (data, shuffled)
    )
    assert all(second[name] == pytest.approx(scores, abs=1e-5) for name, scores in first.items())


def test_adapting_learns_the_collections_own_words(settings):
    data = [row | {"text": f"{row['text']} {JARGON[row['label']]}"} for row in rows(40, WORDS)]
    puzzles = captions(*(f"mast flour rook {word}" for word in JARGON.values()))
    plain = given_to(puzzles, settings)
    assert given_to(data + puzzles, settings)[-3:] == [[label] for label in JARGON] != plain


def test_several_labels_are_given_or_none(settings):
    data = captions("mast harbour keel flour yeast dough", "rook pawn gambit me", "tram ticket today")
    found = predict(data, task=changed(multi_label=True), settings=settings)
    assert [row.labels for row in found] == [["sailing", "baking"], ["chess"], []]
    assert [row.relevance > 0.5 for row in found] == [True, True, False]
    assert list(found[0].scores) == list(WORDS)
    assert [row.evidence.shares["text"] for row in found] == [1, 1, 1]


@pytest.mark.parametrize("name", ["none", "None of these", "Other"])
def test_a_tasks_own_label_for_the_rest_is_used_and_its_definition_is_not_matched(settings, name):
    task = changed(labels={name: "Not about mast harbour keel."} | TASK.labels)
    found = predict(captions("mast harbour keel", "tram ticket"), task=task, settings=settings)
    assert [row.labels for row in found] == [["sailing"], [name]]
    assert list(found[0].scores) == list(task.labels)


def test_a_task_that_ignores_none_always_gives_a_label(settings):
    (row,) = predict(captions("tram ticket"), task=changed(ignore=["none"]), settings=settings)
    assert row.labels[0] in WORDS and sum(row.scores.values()) == pytest.approx(1, abs=1e-4)


def test_examples_widen_a_label_and_those_of_none_narrow_it(settings):
    data = captions("zugzwang again", "anchor keel ledger")
    assert given_to(data, settings) == [["none"], ["sailing"]]
    examples = {
        "chess": ["zugzwang", "my zugzwang", "that zugzwang"],
        "none": ["anchor ledger", "keel ledger"] * 4,
    }
    assert given_to(data, settings, changed(examples=examples)) == [["chess"], ["none"]]


def test_a_cautious_label_needs_a_stronger_match(settings):
    data = captions(
        *(" ".join(["rook", *["tram ticket comet orbit"] * n]) for n in range(6)), "rook tram orbit"
    )
    usual, cautious = (
        predict(data, task=task, settings=settings) for task in (TASK, changed(cautious=["chess"]))
    )
    assert all(a.scores["chess"] > b.scores["chess"] for a, b in zip(usual, cautious, strict=True))
    assert load_task("depression").cautious == ("Self-Harm",)


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ('[examples]\nches = ["a"]', "'ches', under examples"),
        ('[examples]\nchess = [" "]', "an example of 'chess' is blank"),
        ('[examples]\nchess = "rook"', "examples.chess"),
    ],
)
def test_faulty_examples_are_named(task_file, more, cause):
    task_file.write_text(task_file.read_text() + more)
    with pytest.raises(M3HError, match=cause):
        load_task(task_file)


def test_a_name_that_is_a_code_is_not_read():
    def embed(texts):
        return np.array([np.random.default_rng(list(text.encode())).normal(size=8) for text in texts])

    found = directions(dict.fromkeys(["A", "topic_3", "Q1", "2.1", "Label B", "cats", "TV"], "Same."), embed)
    assert np.isclose(found, found[0]).all(axis=1).tolist() == [True] * 5 + [False] * 2


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet"])
def test_the_output_and_its_report_say_where_the_labels_came_from(m3h, task_file, tmp_path, suffix, asked):
    data, out = write_rows(tmp_path / "memes.jsonl", rows(3)), tmp_path / f"out.{suffix}"
    result = m3h("predict", data, "--task", task_file, "--out", out)
    assert "from definitions alone" in result.out and "not calibrated" in result.err
    read, task = parse_predictions(read_predictions_table(out), load_task(task_file))
    assert list(task.labels) == [*WORDS, "none"]
    assert {(row.basis, row.calibrated) for row in read} == {("definitions", False)}
    assert all(row.labels == [max(row.scores, key=row.scores.get)] for row in read)
    assert read[0].evidence.shares["text"] == 1
    m3h_local.report(out, tmp_path / "page.html")
    assert "scores are not calibrated" in (tmp_path / "page.html").read_text()


def test_definitions_are_evaluated_beside_a_baseline(settings, tmp_path):
    result = evaluate(
        rows(5), task=TASK, settings=settings, table=tmp_path / "t.csv", report=tmp_path / "e.html"
    )
    assert (result.macro_f1, result.used_for_training) == (1, 0)
    assert "m3h, definitions" in (tmp_path / "t.csv").read_text()


def test_a_saved_run_repeats_what_was_adapted(m3h, task_file, settings, run, tmp_path):
    data, out, saved = write_rows(tmp_path / "memes.jsonl", rows(6)), tmp_path / "out.jsonl", tmp_path / "run"
    command = ("predict", data, "--task", task_file, "--out", out, "--save-run")
    assert [m3h(*command, saved).code for _ in range(2)] == [0, 0]
    (again,), then = predict(rows(6)[:1], run=saved, settings=settings), read_rows(out)[0]
    assert again.scores == pytest.approx(then["scores"], abs=1e-5)
    assert (again.calibrated, load_run(saved).manifest.adapted_to) == (False, 24)
    assert "not calibrated" in (saved / "MODEL_CARD.md").read_text()
    assert "holds a trained run" in m3h(*command, run).err
    assert "give --task alone" in m3h(*command, tmp_path / "new", "--run", saved).err


def test_a_row_with_reasoning_alone_is_labelled_from_that(settings):
    data = [{"id": "a", "text": "", "reasoning": "rook pawn gambit"}, {"id": "b", "text": ""}]
    reasoned, empty = predict(data, task=TASK, settings=settings.updated({"reasoner.engine": "local"}))
    assert (reasoned.labels, reasoned.reasoning_weight, empty.status) == (["chess"], 1, "error")


@pytest.mark.parametrize("with_tokenizer", [True, False])
def test_pictures_are_compared_if_their_model_reads_phrases(
    settings, tmp_path, caplog, asked, with_tokenizer
):
    model = tiny_models.save_siglip(tmp_path / "siglip", with_tokenizer=with_tokenizer)
    picture = str(draw_caption(tmp_path / "a.png", "a"))
    data = [{"image": picture, "text": text, "ocr_source": "given"} for text in ("rook pawn gambit", "")]
    with Labeller(task=TASK, settings=settings.updated({"picture.model": model})) as labeller:
        assert labeller.predict(captions("rook pawn"))[0].evidence.shares["picture"] == 0
        worded, wordless = labeller.predict(data, save_run=tmp_path / "run")
    assert (worded.evidence.shares["picture"] > 0) == (wordless.status == "ok") == with_tokenizer
    assert ("would have to be a SigLIP" in caplog.text) != with_tokenizer
    again = predict(data, run=tmp_path / "run", settings=settings.updated({"picture.model": model}))
    assert [row.scores for row in again] == [worded.scores, wordless.scores]
    assert not asked


@trials(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.integers(1, 60), st.booleans(), st.floats(0, 1))
def test_any_collection_leaves_bounded_shifts_and_a_best_label_as_likely_as_any(
    seed, size, multi_label, share_with_text
):
    draws = np.random.default_rng(seed)

    def embed(texts):
        return unit(draws.normal(size=(len(texts), 12)).astype(np.float32))

    background = Background(embed(range(80)))
    start = fit_definitions(
        LabelSpace.with_none(changed(multi_label=multi_label)).outputs, [], background, embed
    )
    texts = embed(range(size)) * (draws.random((size, 1)) < share_with_text)
    features = Features([Meme("a")] * size, {TEXT_EMBEDDING: texts, PICTURE: embed(range(size))})
    head = adapted(start, features, background)
    assert np.isfinite(logits := head.logits(features)).all()
    assert logits[:, :-1].max(axis=1) == pytest.approx(head.relevance(head.matches(features)), abs=1e-4)
    assert abs(head.cutoffs - start.cutoffs).max() <= 1.001 and -0.71 <= head.relevance_shift <= 2


def trained(data, settings, tmp_path, task=TASK, **options):
    return train(data, task=task, out=tmp_path / "run", settings=settings, force=True, **options)


@pytest.mark.parametrize("multi_label", [False, True])
@pytest.mark.parametrize("per_label", [4, 100])
@pytest.mark.slow
def test_a_label_with_no_row_is_predicted_from_its_definition(
    settings, tmp_path, caplog, multi_label, per_label
):
    task, test = changed(multi_label=multi_label), rows(10, seed=1)
    data = rows(per_label, ("sailing", "baking", "none"))
    assert evaluate(test, run=trained(data, settings, tmp_path, task), settings=settings).macro_f1 > 0.95
    assert "chess, so it is predicted from its definition alone" in caplog.text
    without = trained(data, settings.updated({"definitions.prior": False}), tmp_path, task)
    assert evaluate(test, run=without, settings=settings).per_label["chess"].recall == 0


@pytest.mark.slow
def test_labels_outweigh_definitions_that_are_wrong(settings, tmp_path):
    wrong = changed(labels=dict(zip("ABC", TASK.labels.values(), strict=True)))
    names = dict(zip(WORDS, "BCA", strict=True))
    data, test = ([row | {"label": names[row["label"]]} for row in rows(25, WORDS, seed)] for seed in (0, 1))
    assert evaluate(test, task=wrong, settings=settings).macro_f1 == 0
    run = trained(data, settings, tmp_path, wrong)
    assert evaluate(test, run=run, settings=settings).macro_f1 == 1
    assert run.classifier.heads.get("linear").prior.weight < 0.3
    assert {(row.basis, row.calibrated) for row in predict(test, run=run, settings=settings)} == {
        ("labels", True)
    }


def test_training_adapts_its_prior_to_unlabelled_memes(m3h, task_file, tmp_path):
    labelled, others = (write_rows(tmp_path / f"{n}.jsonl", rows(n, seed=n)) for n in (3, 10))
    command = ("train", "--task", task_file, "--train", labelled, "--unlabelled", others, "--force", "--out")
    assert m3h(*command, tmp_path / "run").code == 0
    run = load_run(tmp_path / "run")
    assert (
        run.manifest.adapted_to == 40
        and run.classifier.heads.get("linear").prior.definitions.choice_map.any()
    )
    assert "these settings have none" in m3h(*command, tmp_path / "run", "--head", "bart").err


def test_a_blend_has_the_prior_too(settings, tmp_path):
    run = trained(
        rows(8, ("sailing", "baking", "none")), settings.updated({"classifier.head": "blend"}), tmp_path
    )
    assert evaluate(rows(5, seed=1), run=run, settings=settings).per_label["chess"].f1 == 1


def test_self_harm_is_flagged_under_any_task_and_the_flag_is_read_back(settings, tmp_path):
    data = captions("thinking about suicide again", "rook pawn gambit", "my new toaster")
    screening = settings.updated({"flag_sensitive": True})
    found = predict(data, task=changed(multi_label=True), settings=screening, out=tmp_path / "out.csv")
    assert [row.sensitive for row in found] == [True, False, False]
    read, _ = parse_predictions(read_predictions_table(tmp_path / "out.csv"), None)
    assert [(row.sensitive, row.thresholds) for row in read] == [
        (row.sensitive, row.thresholds) for row in found
    ]
    assert all(row.labels == [own for own in WORDS if row.scores[own] > row.thresholds[own]] for row in found)
