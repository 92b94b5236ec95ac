"""The labelling page from end to end, in real browsers."""

import threading
from urllib.parse import urlsplit

import pytest

import m3h_local
from m3h_local.app.reader import Reader
from m3h_local.tasks import Task
from tests.support.browsers import eventually
from tests.support.codebook import TASK, rows
from tests.support.invented import draw_caption, read_rows
from tests.support.labelling import killed_afterwards, served, session_for

KEYS = {"sailing": "1", "baking": "2", "chess": "3", "none": "n"}


@pytest.fixture
def settings(knowing_settings):
    return knowing_settings


@pytest.fixture
def tab(browser):
    """The test fails if the page throws, or asks anything of another host."""
    faults = []
    with browser.new_context() as context:
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on(
            "request",
            lambda sent: urlsplit(sent.url).hostname in (None, "127.0.0.1") or faults.append(sent.url),
        )
        yield page
    assert faults == []


def on_disk(out):
    return {row["id"]: row["labels"] for row in read_rows(out)}


def press(page, *keys):
    """The name of the meme that was on show."""
    name = page.inner_text("#name")
    for key in keys:
        page.keyboard.press(key)
    page.wait_for_function("name => document.getElementById('name')?.innerText !== name", arg=name)
    return name


def label_truly(page):
    return press(page, KEYS[page.inner_text("#name").split("-")[0]])


@pytest.mark.slow
def test_decisions_outlast_a_reload_a_killed_server_and_more_memes(open_tab, settings, out, tmp_path):
    for name in "abcde":
        draw_caption(tmp_path / "memes" / f"{name}.png", name)
    options, decided = {"task": TASK, "out": out, "settings": settings}, []

    def decide(tab, key):
        eventually(lambda: bool(tab.text("#name")))
        decided.append(tab.text("#name"))
        tab.press(key)
        eventually(lambda: tab.text("#name") != decided[-1])

    with killed_afterwards(tmp_path / "memes", **options) as address:
        tab = open_tab(address)
        decide(tab, "1")
        assert on_disk(out) == {decided[0]: ["sailing"]}
        decide(tab, "s")
        tab.reload()
        decide(tab, "n")
    waiting = tab.text("#name")
    tab.press("2")
    eventually(lambda: "Nothing was saved" in tab.text("#notice"))
    assert tab.text("#name") == waiting

    draw_caption(tmp_path / "memes" / "more" / "f.png", "f")
    with killed_afterwards(tmp_path / "memes", **options) as address:
        tab = open_tab(address)
        eventually(lambda: (tab.text("#progress") or "").startswith("2 of 6 labelled, 1 skipped"))
        for _ in range(3):
            decide(tab, "3")
    assert len(set(decided)) == 6
    assert list(on_disk(out).values()) == [["sailing"], ["none"], *[["chess"]] * 3]


@pytest.mark.slow
def test_a_second_tab_does_not_overwrite_the_first_unawares(open_tab, settings, out):
    with session_for(rows(2), out, settings, TASK, blind=True) as session, served(session) as address:
        first, second = open_tab(address), open_tab(address)
        eventually(lambda: first.text("#name") == second.text("#name") is not None)
        name = first.text("#name")
        first.click(".choice", times=2)
        eventually(lambda: first.text("#name") != name)
        second.press("2")
        eventually(lambda: "labelled sailing in another tab" in second.text("#notice"))
        assert on_disk(out) == {name: ["sailing"]}
        second.press("2")
        eventually(lambda: on_disk(out), {name: ["baking"]})


def test_undo_takes_back_labels_and_skips_even_after_a_reload(tab, settings, out):
    with session_for(rows(2), out, settings, TASK) as session, served(session) as address:
        tab.goto(address)
        first, second, skipped = press(tab, "1"), press(tab, "2"), press(tab, "s")
        tab.reload()
        for name, left in ((skipped, [first, second]), (second, [first])):
            press(tab, "u")
            assert (tab.inner_text("#name"), list(on_disk(out))) == (name, left)
        assert "skipped" not in tab.inner_text("#progress")
        tab.reload()
        press(tab, "u")
        assert (tab.inner_text("#name"), on_disk(out)) == (first, {})


@pytest.mark.slow
def test_it_learns_shows_its_curve_doubts_a_slip_and_saves_a_run(tab, settings, out, tmp_path):
    with session_for(rows(15), out, settings, TASK) as session, served(session) as address:
        tab.goto(address)
        tab.wait_for_selector(".choice.suggested")
        for name in KEYS:
            tab.select_option("[name=order]", label=f"Likely: {name}")
            eventually(lambda name=name: tab.inner_text("#name").split("-")[0], name)
            for _ in range(5):
                assert label_truly(tab).startswith(name)
        slip = press(tab, "1")
        eventually(lambda: tab.locator("#curve td").all_inner_texts()[:4], ["0", "4", "8", "17"])
        assert "go on whether it rises or falls" in tab.inner_text("#advice")
        assert "your labels" in tab.inner_text("#basis")

        tab.select_option("[name=order]", "doubts")
        eventually(lambda: tab.inner_text("#name"), slip)
        assert tab.inner_text(".choice[aria-pressed=true] b") == "sailing"
        assert tab.inner_text(".choice.suggested b") == "none"
        label_truly(tab)
        assert on_disk(out)[slip] == ["none"] and len(read_rows(out)) == 21

        tab.select_option("[name=order]", "phrase")
        tab.fill("[name=phrase]", "yeast dough")
        tab.keyboard.press("Enter")
        eventually(lambda: "yeast" in tab.inner_text("#meme"))
        tab.select_option("[name=order]", "meme")
        eventually(lambda: tab.inner_text("#notice"), "")
        assert all(label_truly(tab).startswith("baking") for _ in range(3))

        tab.click("#save")
        eventually(lambda: tab.inner_text("#saving").startswith("Saved the run"))
        label_truly(tab)
        assert tab.inner_text("#saving") == ""
    assert (
        m3h_local.evaluate(rows(5, seed=1), run=tmp_path / "decisions-run", settings=settings).macro_f1 == 1
    )


def test_several_labels_are_ticked_and_then_accepted(tab, settings, out):
    task = TASK.model_copy(update={"multi_label": True})
    with session_for(rows(2), out, settings, task) as session, served(session) as address:
        tab.goto(address)
        both, none = press(tab, "3", "2", "1", "2", "Enter"), press(tab, "1", "n")
        tab.wait_for_selector(".choice.suggested")
        suggested = press(tab, "Enter")
    assert on_disk(out) == {both: ["sailing", "chess"], none: ["none"], suggested: [suggested.split("-")[0]]}
    assert read_rows(out)[-1]["review"] == "confirmed"


def test_an_old_decision_is_changed_alone_and_keeps_its_note(tab, settings, out):
    with session_for(rows(2), out, settings, TASK, blind=True) as session, served(session) as address:
        tab.goto(address)
        first = press(tab, ";", "1", "s", "Enter", "1")
        later = [press(tab, key) for key in "212"]
        tab.keyboard.press(",")
        eventually(tab.locator("#list .id").all_inner_texts, [*later[::-1], first])
        tab.select_option("#list select", "sailing")
        eventually(tab.locator("#list .id").all_inner_texts, [later[1], first])
        tab.locator("#list .change").last.click()
        eventually(lambda: tab.inner_text("#name"), first)
        press(tab, "3")
        assert [on_disk(out)[name] for name in (first, *later)] == [
            ["chess"],
            ["baking"],
            ["sailing"],
            ["baking"],
        ]
        assert [row.get("note") for row in read_rows(out)] == [None, None, None, "1s"]
        press(tab, "u")
        assert (on_disk(out)[first], tab.input_value("#note")) == (["sailing"], "1s")
        assert tab.inner_text("#before") == "Its label now: sailing"


def test_many_labels_fit_beside_the_meme_and_every_key_answers(tab, settings, out, tmp_path):
    data = [draw_caption(tmp_path / f"{name}.png", name, (500, 600)) for name in "abc"]
    labels = {f"Some label {number}": f"What number {number} means, at some length." for number in range(40)}
    is_in_view = """own => {
        const box = own.getBoundingClientRect();
        return own.contains(document.elementFromPoint(box.left + box.width / 2, box.bottom - 2));
    }"""
    for size in (22, 40):
        task = TASK.model_copy(update={"labels": dict(list(labels.items())[:size])})
        with (
            session_for(data, out, settings, Task(**task.model_dump()), blind=True) as session,
            served(session) as address,
        ):
            tab.goto(address)
            tab.wait_for_selector("#meme img")
            for width in (1366, 700) if size == 22 else ():
                tab.set_viewport_size({"width": width, "height": 680})
                shown = tab.locator(".choice, #skip, #name")
                eventually(
                    lambda shown=shown: shown.evaluate_all(f"all => all.map({is_in_view})"), [True] * 25
                )
            tab.keyboard.press("?")
            assert "number 21 means" in tab.inner_text("dialog[open]")
            tab.keyboard.press("?")
            tab.keyboard.press("Enter")
            assert "Nothing is suggested" in tab.inner_text("#notice")
            tab.focus("[name=order]")
            name = press(tab, "b") if size == 22 else press(tab, "/", "3", "9", "Enter")
            assert on_disk(out)[name] == [f"Some label {10 if size == 22 else 39}"]


def test_a_meme_is_blurred_until_it_is_screened_and_a_lost_server_is_forgotten(
    tab, settings, out, monkeypatch
):
    may_read, read = threading.Event(), Reader.read
    monkeypatch.setattr(Reader, "read", lambda *given: may_read.wait(30) and read(*given))
    with session_for(rows(1), out, settings, TASK, blind=True) as session, served(session) as address:
        tab.goto(address)
        assert "Not yet screened" in tab.inner_text("#meme .blur > button")
        tab.context.set_offline(True)
        eventually(lambda: "does not answer" in tab.inner_text("#notice"))
        tab.context.set_offline(False)
        may_read.set()
        eventually(lambda: (tab.locator("#meme .blur").count(), tab.inner_text("#notice")), (0, ""))


def test_a_caption_stays_text_and_its_picture_is_large(tab, settings, out, tmp_path):
    hostile = "</script><img src=x onerror=alert(1)> {{ 7 }}"
    data = [{"id": hostile, "text": hostile, "image": str(draw_caption(tmp_path / "a.png", "a", (300, 300)))}]
    task = TASK.model_copy(update={"labels": {hostile: hostile, "b": ""}})
    with session_for(data, out, settings, task) as session, served(session) as address:
        tab.goto(address)
        assert (
            tab.inner_text("#meme blockquote")
            == tab.inner_text("#name")
            == tab.inner_text(".choice b")
            == hostile
        )
        assert tab.locator("#meme img").evaluate("own => own.decode().then(() => own.height)") > 450
        tab.set_viewport_size({"width": 360, "height": 740})
        assert tab.evaluate("document.documentElement.scrollWidth") == 360
