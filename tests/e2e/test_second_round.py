"""Going on from a run loses nothing, and what is printed on the way is right."""

import shutil

import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score

import m3h_local
from m3h_local import M3HError, Report, Source, load_run
from m3h_local.classifier.ridge.tfidf import Terms
from m3h_local.data.sources import load
from m3h_local.records import BY_DEFINITIONS, Meme
from m3h_local.stages.pipeline import Pipeline
from m3h_local.tasks import Task
from tests.e2e.test_stored_formats import V4
from tests.support import tiny_models
from tests.support.browsers import eventually
from tests.support.codebook import TASK, WORDS, rows
from tests.support.invented import draw_caption, read_rows, write_rows
from tests.support.labelling import session_for
from tests.support.reporting import prediction

OTHER = Task(name="hobbies", labels=TASK.labels | {"other": "Anything else."})


@pytest.fixture
def settings(knowing_settings):
    return knowing_settings


@pytest.fixture
def seeing(settings):
    return settings.updated({"reasoner.engine": "none"})


def on_topic(per_label, seed=0):
    return rows(per_label, WORDS, seed)


def off_topic(number):
    return [{"id": row["id"], "text": row["text"]} for row in rows(number, ["none"], seed=9)]


def pictured(table, folder):
    return [row | {"image": str(draw_caption(folder / f"{row['id']}.png", row["id"]))} for row in table]


def marked(table, review):
    return [row | {"review": review, "format_version": 2} for row in table]


def scores(run, data, settings):
    return [own for row in m3h_local.predict(data, run=run, settings=settings) for own in row.scores.values()]


@pytest.mark.slow
def test_three_rounds_give_the_run_that_one_training_on_everything_gives(seeing, tmp_path):
    table, added = pictured(on_topic(8), tmp_path / "pictures"), [on_topic(1, seed) for seed in (1, 2, 3)]
    chosen = seeing.updated({"training.balanced": False, "training.linear_penalty": 0.3})
    first = {"task": TASK, "background": off_topic(12), "unlabelled": rows(5, seed=4), "settings": chosen}
    whole = m3h_local.train(table, add=added, out=tmp_path / "whole", **first)
    run = m3h_local.train(table, out=tmp_path / "0", **first)
    shutil.rmtree(tmp_path / "pictures")
    bare = m3h_local.load_settings(overrides={"cache": tmp_path / "new cache"})
    for number, more in enumerate(added, start=1):
        run = m3h_local.train(from_run=run.folder, add=[more], out=tmp_path / str(number), settings=bare)
    assert len(read_rows(tmp_path / "3" / "examples.jsonl")) == 24 + 9
    assert len(run.training_data.pictures) == 24 and run.manifest.adapted_to == whole.manifest.adapted_to > 0
    others = pictured(rows(3, seed=5), tmp_path / "others")
    assert scores(run, others, seeing) == pytest.approx(scores(whole, others, seeing), abs=1e-4)


def test_flags_override_what_the_run_had_and_the_command_says_what_it_kept(m3h, run, table, tmp_path):
    changed = write_rows(tmp_path / "c.jsonl", [read_rows(table)[0] | {"label": "Restlessness"}])
    result = m3h("train", "--from", run, "--add", changed, "--head", "linear", "--out", tmp_path / "next")
    assert "Kept from the run: 36 labelled rows" in result.err and "classifier.head=linear" in result.err
    labels = {row["id"]: row["labels"] for row in read_rows(tmp_path / "next" / "examples.jsonl")}
    assert (len(labels), labels["N0"], load_run(tmp_path / "next").manifest.bart) == (
        36,
        ["Restlessness"],
        None,
    )


def test_validation_rows_and_views_carry_over_in_their_roles(settings, tmp_path):
    view = [row | {"text": f"{row['text']} today"} for row in on_topic(4)]
    given = {"validation": on_topic(2, seed=1), "views": [view], "task": TASK, "settings": settings}
    first = m3h_local.train(on_topic(8), out=tmp_path / "first", **given)
    second = m3h_local.train(from_run=first, out=tmp_path / "second", settings=settings)
    assert second.manifest.data == first.manifest.data and len(first.manifest.data) == 3


def test_the_teacher_is_not_carried_over(settings, tmp_path):
    asking = settings.updated({"reasoner.engine": "openai"})
    first = m3h_local.train(on_topic(4), task=TASK, out=tmp_path / "first", settings=asking)
    second = m3h_local.train(from_run=first, out=tmp_path / "second", settings=settings)
    assert second.manifest.settings["reasoner.engine"] == "local"


def test_a_run_that_did_not_keep_its_rows_says_how_to_supply_them(settings, tmp_path):
    private = settings.updated({"retrieval.index": False})
    run = m3h_local.train(
        on_topic(8), task=TASK, background=off_topic(9), out=tmp_path / "run", settings=private
    )
    assert not list((tmp_path / "run").glob("*.jsonl"))
    with pytest.raises(M3HError, match="--train DATA for its 24 labelled rows; --background DATA for its 9"):
        m3h_local.train(from_run=run, out=tmp_path / "next", settings=settings)
    with pytest.raises(M3HError, match=r"kept only some of its data.*--train DATA"):
        m3h_local.train(from_run=V4 / "prior", out=tmp_path / "next", settings=settings)
    again = m3h_local.train(
        on_topic(8), background=off_topic(9), from_run=run, out=tmp_path / "next", settings=settings
    )
    assert again.training_data is None and again.manifest.data == run.manifest.data


def save(session):
    session.start()
    session.save_run()
    eventually(lambda: not session.state()["saving"].startswith("Saving"))
    return session.state()["saving"]


def test_the_page_replaces_only_its_own_run(settings, out, tmp_path):
    data, usual = rows(4), tmp_path / "decisions-run"
    m3h_local.train(data, task=TASK, out=usual, settings=settings)
    before = (usual / "manifest.json").read_bytes()
    with pytest.raises(M3HError, match="was not saved from"):
        m3h_local.label(data, task=TASK, out=out, save_run=usual, settings=settings)
    for labelled in (8, 12):
        with session_for(data, out, settings, TASK) as session:
            for row in range(len(session.decisions.labelled()), labelled):
                session.decide(row, [data[row]["label"]], None, False)
            assert save(session) == f"Saved the run in {usual}-2."
        assert len(load_run(f"{usual}-2").labelled) == labelled
    assert (usual / "manifest.json").read_bytes() == before


def test_an_average_covers_the_labels_that_the_rows_have_and_the_baseline_learns_every_row(
    settings, tmp_path
):
    table, test = on_topic(8), on_topic(6, seed=1)
    for row, other in zip(test[:3], off_topic(3), strict=True):
        row["text"] = other["text"]
    run = m3h_local.train(table, task=TASK, background=off_topic(12), out=tmp_path / "run", settings=settings)
    result = m3h_local.evaluate(test, run=run, settings=settings, table=tmp_path / "scores.md")
    truth = [row["label"] for row in test]
    given = [row.labels[0] for row in m3h_local.predict(test, run=run, settings=settings)]
    assert "none" in given and result.averaged_labels == list(WORDS)
    assert result.macro_f1 == pytest.approx(f1_score(truth, given, labels=list(WORDS), average="macro"))

    learnt, scored = ([Meme(row["id"], ocr_text=row["text"]) for row in own] for own in (table, test))
    terms, model = Terms.fit(learnt), LogisticRegression(C=4, class_weight="balanced")
    guesses = model.fit(terms.of(learnt), [row["label"] for row in table]).predict(terms.of(scored))
    written = (tmp_path / "scores.md").read_text()
    assert f"logistic regression | {100 * f1_score(truth, guesses, average='macro'):.1f} [" in written
    assert "averaged over 3 labels (no row has none)" in written


def test_a_catch_all_takes_the_place_of_none(settings, tmp_path):
    run = m3h_local.train(
        rows(6), task=OTHER, background=off_topic(12), out=tmp_path / "run", settings=settings
    )
    found = m3h_local.predict(rows(2, seed=1), run=run, settings=settings)
    assert [row.labels[0] for row in found] == list(OTHER.labels) * 2 and "none" not in found[0].scores
    assert [row.relevance > 0.5 for row in found] == [True, True, True, False] * 2
    assert m3h_local.report(found, tmp_path / "page.html").any_label[0].share == 0.75


@pytest.mark.slow
def test_every_output_from_definitions_says_so(m3h, knowing, settings, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    tiny_models.write_config(tmp_path / "tiny.toml", knowing)
    table = write_rows(tmp_path / "rows.jsonl", rows(4))
    m3h_local.predict(table, task=TASK, save_run="kept", out="labels.jsonl", settings=settings)
    printed = m3h(
        "evaluate", table, "--run", "kept", "--table", "t.tex", "--report", "e.html", "--figures", "f"
    )
    shares = m3h_local.report("labels.jsonl", Report("r.html", no_images=True, figures="f"))
    assert (shares.basis, shares.calibrated) == ("definitions", False) and BY_DEFINITIONS in printed.out
    for name in ("t.tex", "e.html", "r.html", "f/prevalence.svg", "f/calibration.svg", "f/confusion.svg"):
        assert "come from definitions alone" in (tmp_path / name).read_text(), name


def test_rows_that_are_only_named_like_the_starters_are_real(settings, tmp_path):
    named = [row | {"id": f"starter-hobbies-{at}"} for at, row in enumerate(rows(6))]
    runs = [
        m3h_local.train(own, task=TASK, out=tmp_path / own[0]["id"], settings=settings)
        for own in (rows(6), named)
    ]
    assert scores(runs[1], rows(1, seed=1), settings) == pytest.approx(
        scores(runs[0], rows(1, seed=1), settings)
    )
    assert "starter examples" not in (runs[1].folder / "MODEL_CARD.md").read_text()


def first_served(data, out, settings, number, blind):
    with session_for(data, out, settings, TASK, blind=blind) as session:
        while len(session.decisions.labelled()) < number:
            session.decide(session.upcoming("useful", "", [])[0]["row"], ["chess"], None, False)
    return [row["id"] for row in read_rows(out)]


def test_a_blind_sample_is_drawn_apart_and_is_kept_as_the_folder_grows(settings, tmp_path):
    data, out = rows(100), tmp_path / "blind.jsonl"
    picked = first_served(data, tmp_path / "picked.jsonl", settings, 30, blind=False)
    early = first_served(data[:300], out, settings, 15, blind=True)
    later = first_served(data, out, settings, 30, blind=True)
    assert later[:15] == early and len(set(picked) & set(later)) < 8
    assert set(later) == set(first_served(data, tmp_path / "afresh.jsonl", settings, 30, blind=True))


def test_posts_that_were_trained_on_count_as_known(tmp_path):
    """Forty hard posts are all chess, and were taken for sailing. Half of the other 160 are chess."""
    known = [prediction(f"k{at}", "sailing", task=TASK, training_labels=["chess"]) for at in range(40)]
    rest = [prediction(at, ("chess", "sailing")[at % 2], task=TASK) for at in range(160)]
    sample = [{"id": row.id, "label": row.labels[0]} for row in rest[:20]]
    for table in (sample, [*sample, {"id": "k0", "label": "chess"}]):
        result = m3h_local.report(known + rest, Report(tmp_path / "page.html", labelled=table), task=TASK)
        chess = next(share for share in result.shares if share.label == "chess")
        assert (chess.corrected, chess.labelled, chess.known) == (pytest.approx(120 / 200, abs=0.01), 20, 40)
    with pytest.raises(M3HError, match="was not trained on, and --labelled has 0"):
        trained_on = [{"id": row.id, "label": "chess"} for row in known]
        m3h_local.report(known + rest, Report(tmp_path / "page.html", labelled=trained_on), task=TASK)


def test_a_sample_holds_no_picked_blank_or_disputed_row(tmp_path, caplog):
    several = TASK.model_copy(update={"multi_label": True})
    posts = [prediction(at, "chess", task=several) for at in range(40)]
    sample = [{"id": at, "label": "chess"} for at in range(12)]

    def corrected(table):
        labelled = write_rows(tmp_path / "sample.jsonl", table)
        result = m3h_local.report(posts, Report(tmp_path / "page.html", labelled=labelled), task=several)
        return next((round(own.corrected, 2), own.labelled) for own in result.shares if own.label == "chess")

    with pytest.raises(M3HError, match="hand-picked"):
        corrected(marked(sample, "changed"))
    assert corrected([*sample, {"id": 20, "label": ""}, sample[0], {"id": 1, "label": "baking"}]) == (1, 11)
    assert "2 rows, where the rows for one meme disagree" in caplog.text


def test_two_coders_who_disagree_are_neither_trained_on_nor_scored(settings, tmp_path):
    both = [*rows(4), rows(4)[0] | {"label": "chess"}, rows(4)[1]]
    run = m3h_local.train(both, task=TASK, out=tmp_path / "run", settings=settings)
    assert len(run.labelled) == m3h_local.evaluate(both, run=run, settings=settings).n == 15


def test_a_blind_sample_is_learnt_by_no_command_even_once_it_is_prepared(settings, tmp_path):
    reasoned = [row | {"reasoning": f"Mental State: {row['text']}."} for row in rows(6)]
    sample = write_rows(tmp_path / "sample.jsonl", marked(reasoned, "blind"))
    m3h_local.prepare(sample, task=TASK, out=tmp_path / "prepared", settings=settings)
    usual = {"task": TASK, "out": tmp_path / "out", "settings": settings}
    for data in (sample, tmp_path / "prepared"):
        for command, given, options in (
            (m3h_local.train, data, {}),
            (m3h_local.ablate, data, {"grid": "components"}),
            (m3h_local.compare, {"a": data}, {}),
        ):
            with pytest.raises(M3HError, match="never trained on"):
                command(given, **usual, **options)
    assert (
        m3h_local.ablate(rows(6, seed=1), test=sample, grid="components", only=["ocr"], seeds=1, **usual).n
        == 24
    )


def test_an_ablation_keeps_the_pictures_that_have_no_words(seeing, tmp_path):
    table = pictured(on_topic(6), tmp_path)
    table[0] |= {"text": "", "ocr_source": "supplied"}
    options = {"grid": "components", "only": ["ocr"], "seeds": 1, "folds": 2, "settings": seeing}
    assert m3h_local.ablate(table, task=TASK, out=tmp_path / "out", **options).n == 18


def test_a_run_of_text_alone_screens_pictures_and_says_how_to_label_one(seeing, tmp_path, monkeypatch):
    run = m3h_local.train(on_topic(6), task=TASK, out=tmp_path / "run", settings=seeing)
    wordless = pictured([{"id": "a", "text": "", "ocr_source": "supplied"}], tmp_path)
    for cutoff in (-100, 100):
        monkeypatch.setattr("m3h_local.api.prediction.screen.PICTURE_CUTOFF", cutoff)
        (row,) = m3h_local.predict(wordless, run=run, settings=seeing)
        assert row.sensitive == (cutoff < 0) and "m3h train --from" in row.error
    more = pictured(on_topic(4, seed=1), tmp_path)
    run = m3h_local.train(from_run=run, add=[more], out=tmp_path / "next", settings=seeing)
    assert m3h_local.predict(wordless, run=run, settings=seeing)[0].status == "ok"


def test_a_page_shows_a_picture_only_with_its_own_text(seeing, page, tmp_path, caplog):
    folder, table = tmp_path / "memes", pictured(rows(1), tmp_path / "memes")
    m3h_local.predict(table, task=TASK, out=tmp_path / "labels.csv", settings=seeing)
    replaced, renamed, deleted, _ = (folder / f"{row['id']}.png" for row in table)
    draw_caption(replaced, "another meme")
    renamed.rename(folder / "new name.png")
    deleted.unlink()
    m3h_local.report(
        tmp_path / "labels.csv", tmp_path / "page.html", images=folder.rename(tmp_path / "moved")
    )
    page.goto((tmp_path / "page.html").as_uri())
    assert [card.locator("img").count() for card in page.locator("#cards article").all()] == [0, 1, 0, 1]
    assert page.get_by_text("Picture missing or replaced").count() == 2
    assert "no picture for 2 rows" in caplog.text and "has been replaced" in caplog.text


def test_decisions_keep_the_pictures_that_a_later_sitting_cannot_find(settings, out, tmp_path, caplog):
    table = [row | {"image": f"{row['id']}.png"} for row in pictured(rows(1), tmp_path / "memes")]
    with session_for(Source(table, tmp_path / "memes"), out, settings, TASK) as session:
        session.decide(0, ["chess"], None, False)
    before = read_rows(out)
    (tmp_path / "empty").mkdir()
    with session_for(Source(table, tmp_path / "empty"), out, settings, TASK) as session:
        assert session.decisions.labelled() == {0: ("chess",)}
    assert read_rows(out) == before and "pictures of 4 rows" in caplog.text


def test_a_correction_is_not_learnt_from_the_picture_that_took_its_name(seeing, out, tmp_path):
    table = pictured(on_topic(4), tmp_path / "memes")
    with session_for(table, out, seeing, TASK) as session:
        for row, own in enumerate(table):
            session.decide(row, [own["label"]], None, False)
    hashes = [row["image_hash"] for row in read_rows(out)]
    draw_caption(tmp_path / "memes" / f"{table[0]['id']}.png", "another meme")
    # A cache may rightly still hold the features of the picture that is gone.
    afresh = seeing.updated({"cache": tmp_path / "empty"})
    run = m3h_local.train(out, task=TASK, out=tmp_path / "run", settings=afresh)
    assert [meme.image_hash for meme in run.labelled] == hashes
    assert run.training_data.pictures.keys() == set(hashes[1:])


def test_a_file_that_vanishes_takes_no_copy_with_it(settings, tmp_path):
    for name, caption in (("a", "same"), ("b", "same"), ("c", "same"), ("d", "alone"), ("e", "stays")):
        draw_caption(tmp_path / "memes" / f"{name}.png", caption)
    memes = load(tmp_path / "memes", TASK, settings).memes
    for name in "acd":
        (tmp_path / "memes" / f"{name}.png").unlink()
    assert [meme.id for meme in Pipeline(settings).read(memes) if meme.error] == ["d.png"]


def test_an_old_decision_does_not_undo_a_later_correction(settings, out, tmp_path):
    data, usual = rows(3), {"settings": settings, "force": True, "out": tmp_path / "run"}
    with session_for(data, out, settings, TASK) as session:
        for row, own in enumerate(data):
            session.decide(row, [own["label"]], None, False)
    m3h_local.train(out, task=TASK, **usual)
    run = m3h_local.train(from_run=tmp_path / "run", add=[[data[0] | {"label": "chess"}]], **usual)
    with session_for(data, out, settings, run=run) as session:
        session.decide(1, ["none"], ["baking"], False)
        save(session)
    for later in (load_run(tmp_path / "decisions-run"), m3h_local.train(from_run=run, add=[out], **usual)):
        labels = {meme.id: meme.labels for meme in later.labelled}
        assert (len(labels), labels[data[0]["id"]], labels[data[1]["id"]]) == (12, ("chess",), ("none",))


def test_predictions_are_not_taken_for_true_labels(settings, tmp_path, caplog):
    m3h_local.predict(rows(4), task=TASK, out=(labels := tmp_path / "labels.csv"), settings=settings)
    with pytest.raises(M3HError, match="holds predictions"):
        m3h_local.report(labels, Report(tmp_path / "page.html", labelled=labels))
    with pytest.raises(M3HError, match="holds predictions"):
        m3h_local.evaluate(labels, task=TASK, settings=settings)
    assert (
        m3h_local.evaluate(Source(labels, columns={"labels": "labels"}), task=TASK, settings=settings).n == 16
    )
    run = m3h_local.train(labels, task=TASK, out=tmp_path / "run", settings=settings)
    assert "measure agreement" in caplog.text
    assert not any(row.training_labels for row in m3h_local.predict(rows(4), run=run, settings=settings))


def test_a_sample_finds_its_pictures_once_the_study_has_moved(settings, tmp_path, caplog):
    table = pictured(rows(1), tmp_path / "study" / "memes")
    with session_for(table, tmp_path / "study" / "sample.jsonl", settings, TASK, blind=True) as session:
        for row, own in enumerate(table):
            session.decide(row, [own["label"]], None, False)
    moved = (tmp_path / "study").rename(tmp_path / "moved")
    (moved / "memes" / f"{table[0]['id']}.png").rename(moved / "memes" / "renamed.png")
    for images, lost in ((None, [True, False, False, False]), (moved / "memes", [False] * 4)):
        memes = load(Source(moved / "sample.jsonl", images), TASK, settings).memes
        assert [bool(meme.image_error) for meme in memes] == lost
