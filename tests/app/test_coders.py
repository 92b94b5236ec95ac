"""Two coders, their agreed file, and a codebook that changes."""

import random
import shutil

import pytest

import m3h_local
from m3h_local import M3HError, Report
from m3h_local.app.server import create_app
from m3h_local.tasks import Task
from tests.support.browsers import eventually
from tests.support.codebook import TASK, rows
from tests.support.invented import draw_caption, read_rows, write_rows
from tests.support.labelling import TOKEN, killed_afterwards, session_for
from tests.support.reporting import prediction

# Sailing is renamed, and chess is split.
LATER = Task(
    name="hobbies",
    labels={
        "boats": TASK.labels["sailing"],
        "baking": TASK.labels["baking"],
        "openings": "Gambits.",
        "endings": "Mates.",
    },
    aliases={"sailing": "boats"},
)


@pytest.fixture
def settings(knowing_settings):
    return knowing_settings


def code(session, answer, most=100, order="useful"):
    """The memes that were served."""
    served = []
    while len(served) < most and (items := session.upcoming(order, "", [])):
        served.append(item := items[0])
        session.decide(item["row"], [answer(item)], item["labels"], False, f"on {item['id']}")
    return served


def true_label(item):
    return item["id"].split("-")[0]


@pytest.fixture
def coded(settings, tmp_path):
    """The second coder takes baking for chess, and labels two memes more."""
    files, answers = (
        [tmp_path / "first.jsonl", tmp_path / "second.jsonl"],
        [true_label, lambda item: true_label(item).replace("baking", "chess")],
    )
    orders = []
    for file, answer, most in zip(files, answers, (20, 22), strict=True):
        with session_for(rows(8), file, settings, TASK, blind=True, coder=file.stem) as session:
            orders.append([item["id"] for item in code(session, answer, most)])
    assert orders[0] == orders[1][:20]
    return files


def test_only_disagreements_are_served_and_a_half_settled_sample_is_refused(coded, settings, out):
    before = [file.read_bytes() for file in coded]
    disputed = [row["id"] for row in read_rows(coded[0]) if row["labels"] == ["baking"]]
    posts, asked = (
        [prediction(row["id"], row["label"], task=TASK) for row in rows(8, TASK.labels)],
        Report(labelled=out),
    )
    with session_for(rows(8), out, settings, TASK, settle=coded) as session:
        (first,) = code(session, true_label, 1)
    assert [(own["coder"], *own["labels"], own["note"]) for own in first["answers"]] == [
        ("first", "baking", f"on {first['id']}"),
        ("second", "chess", f"on {first['id']}"),
    ]
    with pytest.raises(M3HError, match=f"{len(disputed) - 1} disagreements still to settle"):
        m3h_local.report(posts, asked, task=TASK)
    with session_for(rows(8), out, settings, TASK, settle=coded) as session:
        assert [first["id"], *(item["id"] for item in code(session, true_label))] == disputed
    assert len(read_rows(out)) == 22 and [file.read_bytes() for file in coded] == before
    assert "without seeing" in m3h_local.report(posts, asked, task=TASK).methods
    with pytest.raises(M3HError, match="never trained on"):
        m3h_local.train(out, task=TASK, out=out.parent / "run", settings=settings)


def test_settling_follows_a_coder_who_goes_back_and_spoils_no_other_file(coded, settings, out, tmp_path):
    with session_for(rows(8), out, settings, TASK, settle=coded) as session:
        code(session, true_label)
    first, *rest = read_rows(coded[1])
    write_rows(coded[1], [first | {"labels": ["none" if first["labels"] != ["none"] else "chess"]}, *rest])
    with session_for(rows(8), out, settings, TASK, settle=coded) as session:
        (item,) = code(session, true_label)
    assert (item["id"], list(item["agreed"])) == (first["id"], first["labels"])
    write_rows(
        coded[0],
        [own | {"labels": ["chess"]} if own["labels"] == ["baking"] else own for own in read_rows(coded[0])],
    )
    with session_for(rows(8), out, settings, TASK, settle=coded) as session:
        assert {item["agreed"] for item in code(session, true_label)} == {("baking",)}
    own = shutil.copy(coded[0], tmp_path / "own.jsonl")
    for target, files, data, cause in (
        (coded[0], coded, rows(8), "never changes"),
        (own, coded, rows(8), "decisions of first"),
        (out, coded[:1], rows(8), "two coders"),
        (out, coded, rows(1), "lacks some memes"),
    ):
        with pytest.raises(M3HError, match=cause), session_for(data, target, settings, TASK, settle=files):
            pass


def test_no_decision_is_lost_when_the_codebook_changes(settings, out, caplog):
    with session_for(rows(3), out, settings, TASK) as session:
        code(session, true_label)
    before = out.read_bytes()
    with session_for(rows(3), out, settings, Task(name="hobbies", labels=LATER.labels)) as session:
        assert session.state()["awaited"] == 6 and '"sailing" = "NEW" under [aliases]' in caplog.text
    assert out.read_bytes() == before
    with pytest.raises(M3HError, match="split or dropped, repeat"):
        m3h_local.inspect(out, task=LATER, settings=settings)
    with session_for(rows(3), out, settings, LATER) as session:
        assert [item["earlier"] for item in code(session, lambda _: "openings")] == [("chess",)] * 3
    assert "'sailing' is read as 'boats'" in caplog.text
    counts = m3h_local.inspect(out, task=LATER, settings=settings).labels
    assert counts == {"boats": 3, "baking": 3, "openings": 3, "endings": 0, "none": 3}
    old, new = read_rows(out)[0], read_rows(out)[-1]
    assert old["codebook"] == new["earlier"][0]["codebook"] != new["codebook"]
    redefined = Task(name="hobbies", labels=LATER.labels | {"baking": "Bread alone."}, aliases=LATER.aliases)
    with session_for(rows(3), out, settings, redefined) as session:
        assert (session.state()["labelled"], session.upcoming("useful", "", [])) == (12, [])
        assert list(map(true_label, code(session, true_label, order="outdated"))) == ["baking"] * 3


def test_a_study_can_be_moved_and_names_no_folder_above_it(settings, tmp_path):
    for name in "abcd":
        draw_caption(tmp_path / "study" / "memes" / f"{name}.png", name)
    with session_for(tmp_path / "study" / "memes", tmp_path / "study" / "d.jsonl", settings, TASK) as session:
        code(session, lambda _: "chess")
    moved = (tmp_path / "study").rename(tmp_path / "elsewhere")
    assert sorted(row["image"] for row in read_rows(moved / "d.jsonl")) == [
        f"memes/{name}.png" for name in "abcd"
    ]
    assert m3h_local.inspect(moved / "d.jsonl", task=TASK, settings=settings).with_image == 4


def test_another_picture_of_the_same_size_does_not_keep_the_label(settings, out, tmp_path):
    picture = draw_caption(tmp_path / "memes" / "a.bmp", "one")
    with session_for(picture.parent, out, settings, TASK) as session:
        code(session, lambda _: "chess")
    draw_caption(picture, "another")
    with session_for(picture.parent, out, settings, TASK, blind=False) as session:
        session.decisions.adopt([0])
        assert session.decisions.labelled() == {} and len(read_rows(out)) == 1


def test_half_a_line_from_a_power_cut_costs_no_saved_decision(settings, out):
    with session_for(rows(1), out, settings, TASK) as session:
        code(session, true_label, 3)
    out.write_bytes(out.read_bytes()[:-40])
    with session_for(rows(1), out, settings, TASK) as session:
        assert len(code(session, true_label)) == 2 and len(read_rows(out)) == 4


def test_a_proxy_is_answered_only_at_its_named_address_and_with_the_token(settings, out):
    with session_for(rows(1), out, settings, TASK) as session:

        def status(address, host, origin, key=TOKEN):
            client = create_app(session, TOKEN, address).test_client()
            return client.post(
                f"/upcoming?key={key}", json={}, headers={"Host": host, "Origin": origin}
            ).status_code

        named = "https://Hub.example:443/user/me/proxy/8765/"
        assert status(named, "hub.example", "https://hub.example") == 200
        assert status(None, "hub.example", "https://hub.example") == 403
        assert status(named, "hub.example", "http://hub.example") == 403
        assert status(named, "other.example", "https://other.example") == 403
        assert status(named, "hub.example", "https://hub.example", key="wrong") == 403


@pytest.mark.slow
def test_from_two_coders_to_corrected_shares_with_the_server_killed_at_random(open_tab, settings, tmp_path):
    data, draws = write_rows(tmp_path / "memes.jsonl", rows(10)), random.Random(0)
    first, second, agreed = (tmp_path / f"{name}.jsonl" for name in ("first", "second", "agreed"))

    def sit(out, task, keys, size, **options):
        """The server is killed after every few decisions, and each must be on disk by then."""
        decided = {}
        while len(decided) < size:
            with killed_afterwards(data, out=out, task=task, settings=settings, **options) as address:
                tab = open_tab(address)
                for _ in range(min(draws.randint(4, 16), size - len(decided))):
                    eventually(lambda tab=tab: tab.text("#name") not in (None, *decided))
                    name = tab.text("#name")
                    decided[name] = keys[name.split("-")[0]]
                    tab.press(decided[name])
                    eventually(lambda tab=tab, name=name: tab.text("#name") != name)
            held = {row["id"]: row["labels"] for row in read_rows(out)}
            assert all(
                held[name] == [dict(zip("1234", task.labels, strict=False)).get(key, "none")]
                for name, key in decided.items()
            )
        return list(decided)

    keys = {"sailing": "1", "baking": "2", "chess": "3", "none": "n"}
    sample = sit(first, TASK, keys, 24, blind=True, coder="one")
    assert sit(second, TASK, keys | {"baking": "n"}, 24, blind=True, coder="other") == sample
    assert 0.3 < m3h_local.ratings([first, second], task=TASK).alpha < 0.9
    baking, chess = ([name for name in sample if name.startswith(own)] for own in ("baking", "chess"))
    assert sit(agreed, TASK, keys, len(baking), settle=[first, second]) == baking
    assert sit(agreed, LATER, {"chess": "4"}, len(chess), blind=True) == chess
    posts = m3h_local.predict(data, task=LATER, settings=settings)
    shares = {
        own.label: own
        for own in m3h_local.report(posts, Report(labelled=agreed), task=LATER).shares
        if own.is_main
    }
    assert shares["endings"].labelled == 24
    assert all(
        low < 0.25 < high
        for low, high in (shares[own].corrected_interval for own in ("boats", "baking", "endings"))
    )
