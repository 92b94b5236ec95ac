"""What the labelling page's server keeps, serves and refuses."""

import json
import shlex
import socket
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given
from hypothesis import settings as trials
from hypothesis import strategies as st

import m3h_local
from m3h_local import M3HError
from m3h_local.app.saving import why_unsaveable
from m3h_local.app.server import create_app
from m3h_local.data import sources
from m3h_local.label_space import LabelSpace
from tests.support.browsers import eventually
from tests.support.codebook import TASK, rows
from tests.support.invented import anxiety_rows, draw_caption, read_rows, write_rows
from tests.support.labelling import TOKEN, session_for
from tests.support.reporting import prediction

STORED = Path(__file__).parents[1] / "stored"


@pytest.fixture
def settings(knowing_settings):
    return knowing_settings


def label_next(session, labels=None):
    item = session.upcoming("useful", "", [])[0]
    session.decide(item["row"], labels or [item["id"].split("-")[0]], None, False)
    return item


def test_it_needs_the_token_a_local_host_and_its_own_origin(settings, out, memes):
    with session_for(memes, out, settings, TASK) as session:
        client = create_app(session, TOKEN).test_client()

        def status(path, token=TOKEN, **headers):
            choice = {"row": 0, "labels": ["chess"]} if path == "/decide" else None
            method = "POST" if choice else "GET"
            return client.open(
                path, method=method, json=choice, query_string={"token": token}, headers=headers
            ).status_code

        for path in ("/", "/state", "/pictures/0", "/decide"):
            refused = [status(path, ""), status(path, "é"), status(path, Host="example.test")]
            refused += [
                status(path, Origin=own) for own in ("http://example.test", "http://localhost:1", "null")
            ]
            assert refused == [403] * 6 and not out.exists()
        assert status("/decide", Host="localhost:9000", Origin="http://localhost:9000") == 200
        assert [status(f"/pictures/{name}") for name in ("0", "3", "-1", "../decisions.jsonl")] == [
            200,
            404,
            404,
            404,
        ]


def test_a_file_that_is_no_picture_is_not_served_though_a_table_names_it(settings, out, tmp_path):
    (tmp_path / "notes.txt").write_text("private")
    with session_for([{"image": str(tmp_path / "notes.txt")}], out, settings, TASK) as session:
        assert create_app(session, TOKEN).test_client().get(f"/pictures/0?token={TOKEN}").status_code == 404


@pytest.mark.parametrize("labels", [[], ["golf"], ["chess", "baking"], ["chess", "chess"]], ids=str)
def test_labels_that_the_task_forbids_are_refused(settings, out, labels):
    with session_for(rows(1), out, settings, TASK) as session, pytest.raises(M3HError, match="not labels"):
        session.decide(0, labels, None, False)


def test_opening_a_folder_reads_no_picture(settings, out, memes, monkeypatch):
    read, original = [], sources.read_image_file
    monkeypatch.setattr(sources, "read_image_file", lambda path: read.append(path) or original(path))
    with session_for(memes, out, settings, TASK) as session:
        assert (session.state()["memes"], read) == (3, [])


def test_a_label_follows_its_picture_and_not_its_name(settings, out, memes, tmp_path):
    with session_for(memes, out, settings, TASK) as session:
        for row in range(3):
            session.decide(row, [list(TASK.labels)[row]], None, False)
    moved = memes.rename(tmp_path / "moved")
    (moved / "a.png").rename(moved / "renamed.png")
    draw_caption(moved / "a.png", "another meme")
    (moved / "deep" / "c.webp").unlink()
    with session_for(moved, out, settings, TASK) as session:
        assert [item["id"] for item in session.upcoming("useful", "", [])] == ["a.png"]
    found = {row["id"]: (*row["labels"], (out.parent / row["image"]).exists()) for row in read_rows(out)}
    assert found == {
        "renamed.png": ("sailing", True),
        "deep/b.jpg": ("baking", True),
        "deep/c.webp": ("chess", False),
    }


def test_an_edit_by_hand_and_a_column_of_ones_own_are_kept(settings, out):
    with session_for(rows(2), out, settings, TASK) as session:
        label_next(session)
        write_rows(out, [read_rows(out)[0] | {"labels": ["Chess"], "note": "mine"}])
        label_next(session)
    assert (len(read_rows(out)), read_rows(out)[0]["labels"], read_rows(out)[0]["note"]) == (
        2,
        ["Chess"],
        "mine",
    )


@trials(max_examples=15, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(
    st.lists(st.tuples(st.integers(0, 3), st.sampled_from([*TASK.labels, "none", "skip", "undo", "restart"])))
)
def test_the_file_always_holds_the_last_decision_on_each_meme(settings, tmp_path_factory, steps):
    out, data, expected = tmp_path_factory.mktemp("steps") / "out.jsonl", rows(1), {}
    while True:
        with session_for(data, out, settings, TASK) as session:
            assert session.decisions.labelled() == expected
            earlier = []
            while steps and (step := steps.pop())[1] != "restart":
                row, label = step
                if label == "undo" and earlier:
                    session.decisions.undo()
                    expected = earlier.pop()
                elif label == "skip":
                    earlier.append(expected)
                    session.skip(row)
                elif label != "undo":
                    earlier.append(expected)
                    session.decide(row, [label], expected.get(row), False)
                    expected = expected | {row: (label,)}
                on_disk = {
                    own["id"]: tuple(own["labels"]) for own in (read_rows(out) if out.exists() else ())
                }
                assert on_disk == {data[row]["id"]: labels for row, labels in expected.items()}
        if not steps:
            break


def test_a_file_that_would_be_spoilt_is_refused_and_left_alone(settings, out, tmp_path):
    decision = {"id": "a", "labels": ["chess"], "review": "changed", "format_version": 2}
    for row, blind, cause in (
        ({"id": "a", "labels": ["chess"], "unfamiliar": None}, False, "was not saved from a page"),
        (decision | {"coder": "first"}, False, "pass --coder first"),
        (decision | {"format_version": 5}, False, "newer m3h"),
        (decision, True, "hand-picked memes"),
        (decision | {"review": "blind"}, False, "a blind sample"),
    ):
        write_rows(out, [row])
        with pytest.raises(M3HError, match=cause):
            m3h_local.label(rows(1), task=TASK, out=out, blind=blind, settings=settings)
        assert read_rows(out) == [row]


def test_a_second_server_a_taken_port_and_a_run_to_be_overwritten_are_named(settings, out, run, tmp_path):
    with session_for(rows(1), out, settings, TASK), pytest.raises(M3HError, match="Another `m3h label`"):
        m3h_local.label(rows(1), task=TASK, out=out, settings=settings)
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(M3HError, match="another --port"):
        m3h_local.label(rows(1), task=TASK, out=out, settings=settings, port=taken.getsockname()[1])
    with pytest.raises(M3HError, match="would save its run over"):
        m3h_local.label(rows(1), run=run, out=out, save_run=run, settings=settings)


def test_a_blind_sample_shows_nothing_corrects_shares_and_is_not_trained_on(settings, out, tmp_path, caplog):
    data = rows(10)
    with session_for(data, out, settings, TASK, blind=True) as session:
        order = [item["id"] for item in session.upcoming("label", "chess", [])]
        session.start()
        eventually(lambda: session.state()["read"], 40)
        items = [label_next(session) for _ in range(20)]
        assert [item["id"] for item in items[:3]] == order
        assert {(item["suggested"], item["scores"]) for item in items} == {(None, None)}
        with pytest.raises(M3HError, match="never trained on"):
            session.save_run()
    for options in ({"data": out}, {"data": data, "add": [out]}, {"data": data, "validation": out}):
        with pytest.raises(M3HError, match="never trained on"):
            m3h_local.train(**options, task=TASK, out=tmp_path / "run", settings=settings)
    assert m3h_local.evaluate(out, task=TASK, settings=settings).n == 20

    picked = [row | {"id": own["id"], "review": "changed"} for row in read_rows(out)[:1] for own in data]
    mixed = write_rows(tmp_path / "mixed.jsonl", read_rows(out) + picked)
    predictions = [prediction(row["id"], "chess", task=LabelSpace.with_none(TASK).outputs) for row in data]
    shares = m3h_local.report(predictions, m3h_local.Report(tmp_path / "r.html", labelled=mixed), task=TASK)
    assert shares.shares[0].labelled == 20 and "40 hand-picked rows" in caplog.text


@pytest.mark.slow
def test_a_run_suggests_at_first_and_its_captions_stay_in_the_saved_run(configure, run, out, tmp_path):
    settings, data = configure(), [row | {"id": f"new{row['id']}"} for row in anxiety_rows(5)]
    data = [row | {"text": f"{row['text']} anew"} for row in data]
    expected = m3h_local.predict(data, run=run, settings=settings.updated({"reasoner.engine": "none"}))
    with session_for(data, out, settings, run=run) as session:
        session.start()
        eventually(
            lambda: [session.item(row)["suggested"] for row in range(15)], [own.labels for own in expected]
        )
        for row in range(12):
            session.decide(row, [data[row]["label"]], None, False)
        eventually(lambda: session.state()["basis"], "the run's rows and your labels")
        session.save_run()
        eventually(lambda: session.state()["saving"][:13], "Saved the run")
    saved = m3h_local.load_run(tmp_path / "decisions-run").manifest.data
    assert sum(part.rows for part in saved.values()) == 12 + 36
    assert read_rows(out)[0]["mental_state"] == "Tense."


def test_a_run_that_lacks_its_rows_gets_the_command_that_can_go_on_from_it(out):
    advice = why_unsaveable(m3h_local.load_run(STORED / "v1" / "run"), out)
    command = shlex.split(advice.partition("The whole command is: ")[2])
    assert command[2:] == [
        "--from",
        str(STORED / "v1" / "run"),
        "--train",
        "DATA",
        "--add",
        str(out),
        "--out",
        "NEW",
    ]
    assert why_unsaveable(m3h_local.load_run(STORED / "v5" / "run"), out) == ""


def test_labelling_goes_on_when_a_model_cannot_be_had(settings, out, no_hub):
    with session_for(rows(1), out, settings.updated({"embedder.model": "absent/model"}), TASK) as session:
        session.start()
        eventually(lambda: "absent/model" in session.state()["problem"])
        label_next(session)
    assert len(read_rows(out)) == 1


@pytest.mark.parametrize(("version", "number"), [("v1", 1), ("v4", 2), ("v5", 3), ("v8", 4)])
def test_stored_corrections_are_taken_up(settings, out, version, number):
    out.write_bytes((STORED / version / "corrections.jsonl").read_bytes())
    if version == "v4":
        Path(f"{out}.skipped").write_bytes((STORED / version / "corrections.jsonl.skipped").read_bytes())
    data = [{"id": f"{name}.png", "text": f"caption {name}.png"} for name in "abcd"]
    with session_for(data, out, settings, "anxiety") as session:
        assert list(session.decisions.labelled().values()) == [("Nervousness",), ("Restlessness",), ("none",)]
        assert session.decisions.is_skipped(3) == (version == "v4")
    assert json.loads(out.read_text().splitlines()[0])["format_version"] == number


def test_the_saved_run_gives_the_scores_that_the_page_shows(settings, out, tmp_path):
    data = rows(6)
    with session_for(data, out, settings, TASK) as session:
        session.start()
        for row in range(16):
            session.decide(row, [data[row]["label"]], None, False)
        eventually(lambda: len(session.suggester.learnt) == 16 and session.suggester._is_fresh.all())
        session.save_run()
        eventually(lambda: session.state()["saving"][:13], "Saved the run")
        eventually(lambda: bool(session.state()["curve"]) and session.suggester._is_fresh.all())
        shown = [score for row in range(16, 24) for score in session.item(row)["scores"]]
        learnt = session.suggester.lesson.classifier.heads["linear"]
    saved = m3h_local.predict(data[16:], run=tmp_path / "decisions-run", settings=settings)
    assert [score for row in saved for score in row.scores.values()] == pytest.approx(shown, abs=2e-3)
    assert (
        learnt.prior.definitions.adapted_to
        == m3h_local.load_run(tmp_path / "decisions-run").manifest.adapted_to
        > 0
    )
