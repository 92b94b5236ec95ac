import json
import random
from types import SimpleNamespace

import pytest
from PIL import Image

from m3h_local import M3HError, Source, ablate, evaluate, train
from m3h_local.classifier.classifier import Classifier
from m3h_local.classifier.retrieval import Retriever
from m3h_local.classifier.ridge import learner
from m3h_local.experiments.results import Ablation, AblationRow
from m3h_local.experiments.table_formats import latex, markdown
from m3h_local.tasks import Task
from tests.e2e.test_errors import assert_refused
from tests.support import tiny_models
from tests.support.invented import TOPICS, anxiety_rows, draw_caption, write_rows
from tests.support.overrides import NO_PICTURE, NO_PRIOR
from tests.support.processes import kill

LINEAR = {"classifier.head": "linear"}


def told_by_reasoning(rows):
    """The captions say nothing of the label."""
    words = random.Random(0)
    return [row | {"text": f"meme {words.randrange(1000)}"} for row in rows]


@pytest.fixture
def split(tmp_path):
    rows = told_by_reasoning(anxiety_rows(20))
    return write_rows(tmp_path / "train.jsonl", rows[:36]), write_rows(tmp_path / "test.jsonl", rows[36:])


@pytest.fixture
def fits(monkeypatch):
    calls, fit = [], Classifier.fit

    def watched(rows, settings, linear, bart, searches_by, **more):
        calls.append(
            (SimpleNamespace(settings=settings, searches_by=searches_by), rows.training, rows.validation)
        )
        return fit(rows, settings, linear, bart, searches_by, **more)

    monkeypatch.setattr(Classifier, "fit", watched)
    return calls


def test_each_row_of_the_components_grid_reads_only_what_it_names(m3h, split, fits, tmp_path):
    data = ["--task", "anxiety", "--train", split[0], "--test", split[1], "--head", "linear"]
    result = m3h("ablate", *data, "--grid", "components", "--seeds", 1, "--out", tmp_path / "out")
    rows = json.loads((tmp_path / "out" / "components.json").read_text())["rows"]
    assert result.out == (tmp_path / "out" / "components.md").read_text()
    assert [row["paper_macro_f1"] for row in rows] == [
        0.6282,
        0.6254,
        0.57,
        0.6045,
        0.6428,
        0.6494,
        0.6182,
        0.7,
    ]
    for row, (fitter, training, _) in zip(rows, fits, strict=True):
        parts, settings = row["name"].split("+"), fitter.settings
        for block, vectors in training.features.blocks.items():
            assert vectors.any() == ({"text": "ocr", "reasoning": "fcs"}[block.reads] in parts)
        searched = Retriever.build(training.features, fitter.searches_by).vectors
        assert searched.any(axis=(0, 2)).tolist() == ["ocr-rag" in parts, "fcs-rag" in parts]
        assert bool(settings.retrieval.votes) == bool(settings.retrieval.examples) == ("rag" in row["name"])
        assert row["macro_f1"] > 0.9 if "fcs" in parts else row["macro_f1"] < 0.6
    gain = rows[4]["difference"]
    assert (gain["against"], gain["macro_f1"]) == (
        "ocr",
        pytest.approx(rows[4]["macro_f1"] - rows[0]["macro_f1"]),
    )
    assert 0 < gain["interval"][0] < gain["macro_f1"] < gain["interval"][1]


def test_a_row_is_what_train_and_evaluate_give(configure, split, tmp_path, caplog):
    settings = configure({"classifier.head": "bart", "retrieval.examples": 2, "training.any_source": False})
    run = train(split[0], task="anxiety", out=tmp_path / "run", settings=settings)
    options = {"grid": "components", "only": ["ocr+ocr-rag+fcs+fcs-rag"], "seeds": 1, "settings": settings}
    with caplog.at_level("INFO", "m3h"):
        (row,) = ablate(split[0], test=split[1], task="anxiety", out=tmp_path / "out", **options).rows
    scores = evaluate(split[1], run=run, settings=settings)
    assert (row.macro_f1, row.interval) == (scores.macro_f1, scores.intervals["macro_f1"])
    assert "BART was already fitted" in caplog.text


def test_cross_validation_never_fits_on_a_scored_group(configure, fits, tmp_path):
    # Labels are arbitrary and every meme has a repost, so only a leak could score well.
    draw = random.Random(0)
    memes = [
        {"text": " ".join(f"w{draw.randrange(10**6)}" for _ in range(5)), "label": draw.choice(list(TOPICS))}
        for _ in range(45)
    ]
    options = {
        "grid": "components",
        "only": ["ocr+ocr-rag"],
        "seeds": 2,
        "folds": 3,
        "settings": configure(LINEAR),
    }
    result = ablate(
        write_rows(tmp_path / "t.jsonl", memes * 2), task="anxiety", out=tmp_path / "out", **options
    )
    assert (result.n, len(result.rows[0].macro_f1_by_seed)) == (90, 2)
    assert result.rows[0].macro_f1 < 0.55
    used = [{meme.group for meme in (training + validation).memes} for _, training, validation in fits]
    assert [len(groups) for groups in used] == [30] * 6
    assert not set.intersection(*used[:3])
    assert used[0] not in used[3:]


def test_without_a_test_set_validation_rows_are_scored_by_fits_tuned_on_the_others(
    configure, split, fits, tmp_path
):
    options = {"grid": "components", "only": ["fcs"], "seeds": 1, "folds": 2, "settings": configure(LINEAR)}
    result = ablate(split[0], validation=split[1], task="anxiety", out=tmp_path / "out", **options)
    assert [(len(training.memes), len(validation.memes)) for _, training, validation in fits] == [
        (36, 12)
    ] * 2
    assert not set(fits[0][2].memes) & set(fits[1][2].memes)
    assert (result.n, result.rows[0].macro_f1) == (24, 1)


@pytest.mark.parametrize(("scored", "only"), [("validation", "fcs+fcs-rag"), ("test", "fcs")])
def test_seeds_and_folds_that_share_their_training_rows_share_the_fit(
    configure, split, monkeypatch, tmp_path, scored, only
):
    sizes, fit = [], learner.fit_head
    monkeypatch.setattr(
        learner, "fit_head", lambda *given, **more: sizes.append(len(given[1])) or fit(*given, **more)
    )
    options = {"grid": "components", "only": [only], "seeds": 3, "folds": 2, "settings": configure(LINEAR)}
    ablate(split[0], task="anxiety", out=tmp_path / "out", **{scored: split[1]}, **options)
    assert sizes == [36]


@pytest.mark.slow
def test_a_killed_grid_resumes_and_keeps_another_grids_tables(m3h, config_file, split, fits, tmp_path):
    command = ["ablate", "--task", "anxiety", "--train", split[0], "--test", split[1], "--grid", "components"]
    command += ["--head", "linear", "--only", "ocr", "--only", "fcs", "--out", tmp_path / "out"]
    kill(*command, "--config", config_file, at="m3h_local.classifier.classifier.Classifier.fit", call=5)
    first, second = m3h(*command), m3h(*command)
    assert (first.code, first.out, len(fits)) == (0, second.out, 2)
    changed = [*command, "--set", "training.linear_penalty=2"]
    assert_refused(m3h(*changed), "other data or settings", "--force")
    assert (m3h(*changed, "--force").code, len(fits)) == (0, 8)


@pytest.mark.slow
def test_backbones_are_crossed_with_sources_and_what_cannot_be_had_is_marked(
    configure, tiny, no_hub, tmp_path
):
    rows = told_by_reasoning(anxiety_rows(16))
    (tmp_path / "images").mkdir()
    for row in rows:
        colour = [200 * (label == row["label"]) + int(row["id"][1:]) for label in TOPICS]
        Image.new("RGB", (40, 40), tuple(colour)).save(tmp_path / "images" / f"{row['id']}.png")
    training, test = (
        Source(write_rows(tmp_path / f"{name}.jsonl", part), tmp_path / "images")
        for name, part in (("train", rows[:36]), ("test", rows[36:]))
    )
    models = [tiny_models.save_backbone(tmp_path / family, family) for family in ("bert", "deberta-v2")]
    overrides = {"baseline.image_model": tiny_models.save_siglip(tmp_path / "siglip"), "training.epochs": 25}
    overrides |= {"training.learning_rate": 0.003, "reasoner.engine": "none"}
    result = ablate(
        training,
        test=test,
        task="anxiety",
        grid="backbones",
        out=tmp_path / "out",
        sources=[("GPT-4o", test.data), ("GPT-4o", training.data), ("llava", test.data)],
        backbones=[*models, "Tianlin668/MentalBART"],
        seeds=1,
        settings=configure(overrides),
    )
    found = {row.name: row for row in result.rows}
    assert len(found) == 10
    for family in ("bert", "deberta-v2"):
        assert found[f"ocr: {family}"].macro_f1 < 0.7 < 0.9 < found[f"ocr+GPT-4o: {family}"].macro_f1
        assert found[f"ocr+llava: {family}"].not_run == "36 of 36 training rows have no reasoning"
    absent = found["ocr+GPT-4o: MentalBART"]
    assert (absent.macro_f1, absent.paper_macro_f1) == (None, 0.6551)
    assert "could not be downloaded" in absent.not_run
    assert found["ocr+image"].macro_f1 == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"only": ["ocr+fsc"]}, "Did you mean 'ocr\\+fcs'"),
        ({"backbones": ["bert"]}, "Use --grid backbones"),
        ({"seeds": 0}, "at least 1"),
        ({"folds": 99}, "do not make 99 folds"),
    ],
)
def test_a_bad_request_is_named(configure, table, tmp_path, options, message):
    with pytest.raises(M3HError, match=message):
        ablate(table, task="anxiety", grid="components", out=tmp_path, settings=configure(LINEAR), **options)


def test_a_source_is_not_joined_by_ambiguous_ids(settings, table, tmp_path):
    with pytest.raises(M3HError, match="--source a repeats the ids N0"):
        ablate(
            table,
            task="anxiety",
            grid="backbones",
            out=tmp_path,
            sources=[("a", table)] * 2,
            settings=settings,
        )


def test_names_stay_text_in_the_tables():
    row = AblationRow("a_b|c&<d>", macro_f1=0.5, interval=(0.4, 0.6), macro_f1_by_seed=[0.49, 0.51])
    ablation = Ablation(
        "backbones", "t", "the test set", 9, [0, 1], [row, AblationRow("[x]", "absent")], {}, {}, ""
    )
    assert r"| a\_b\|c&\<d> | 50.0 [40.0, 60.0] | 1.4 |" in markdown(ablation)
    assert "- [x] was not run: absent" in markdown(ablation)
    assert r"a\_b\textbar{}c\&\textless{}d\textgreater{} & 50.0" in latex(ablation)
    assert "{[}x{]} & not run" in latex(ablation)
    assert r"95\% bootstrap" in latex(ablation)


@pytest.mark.overrides(NO_PICTURE | NO_PRIOR)  # Its row reads the text alone, and no row has a prior.
def test_a_task_of_ones_own_has_no_paper_columns_and_evaluate_s_interval(configure, tmp_path):
    task, settings = (
        Task(name="own", labels=dict.fromkeys(TOPICS, "")),
        configure(LINEAR | {"reasoner.engine": "none"}),
    )
    rows = [row | {"label": "None of these"} if n % 5 == 0 else row for n, row in enumerate(anxiety_rows(20))]
    # Reposts of training rows by their picture, whose groups then bear other names.
    for row in (*rows[:12], *rows[36:48]):
        row["image"] = draw_caption(
            tmp_path / f"{row['id']}.png", f"{row['id'][0]} {int(row['id'][1:]) % 12}"
        )
    options = {"grid": "components", "only": ["ocr"], "seeds": 1, "settings": settings}
    (row,) = ablate(rows[:36], test=rows[36:], task=task, out=tmp_path / "out", **options).rows
    scores = evaluate(
        rows[36:], run=train(rows[:36], task=task, out=tmp_path / "run", settings=settings), settings=settings
    )
    assert (row.macro_f1, row.interval) == (scores.macro_f1, scores.intervals["macro_f1"])
    assert row.macro_f1 < 1
    for suffix in ("md", "tex"):
        assert "paper" not in (tmp_path / "out" / f"components.{suffix}").read_text().lower()
