"""What a person does in a report is neither lost nor changed, in Chromium and in Firefox."""

import json

import pytest

import m3h_local
from m3h_local.records import Meme, Sections
from m3h_local.reports.rating_page import write_rating_page
from tests.support.browsers import eventually
from tests.support.invented import read_rows
from tests.support.reporting import prediction

RESTLESSNESS = ".score:nth-of-type(5) input"
CONFIRM, UNDO, STATE = ".review button", ".review button:last-child", ".review output"


@pytest.fixture
def report(tmp_path):
    def write(names="abc"):
        m3h_local.report([prediction(name) for name in names], tmp_path / "report.html")
        return (tmp_path / "report.html").as_uri()

    return write


@pytest.fixture
def rating_page(tmp_path):
    memes = [Meme(str(n), group=str(n), sections=Sections("A cause.", "", "")) for n in range(30)]
    write_rating_page(tmp_path / "ratings.html", {"one": memes}, size=30, seed=0, comparison="c")
    return (tmp_path / "ratings.html").as_uri()


def card(number, part):
    return f"#cards article:nth-child({number}) {part}"


def rating(number, value):
    return f"[name^='{number} 0'][value='{value}']"


def saved_labels(tab):
    return {row["id"]: (row["labels"], row["review"]) for row in read_rows(tab.download("#save"))}


@pytest.mark.slow
def test_reviews_outlast_a_page_of_more_memes_and_a_second_tab(open_tab, report):
    first, second = open_tab(report()), open_tab(report())
    first.click(card(1, RESTLESSNESS))
    eventually(lambda: second.text(card(1, STATE)), "Changed, not saved")
    second.click(card(1, CONFIRM))
    second.click(card(2, CONFIRM))
    report("zabc")
    first.reload()
    eventually(lambda: first.texts(STATE), ["", "Changed, not saved", "Confirmed, not saved", ""])
    assert saved_labels(first) == {"a": (["Restlessness"], "changed"), "b": (["Nervousness"], "confirmed")}
    assert (first.text("#unsaved"), first.text(card(2, STATE))) == ("All saved", "Changed, saved")
    first.click(card(2, UNDO))
    assert first.text("#unsaved") == "1 not saved"


def test_a_double_click_space_and_down_change_no_review(open_tab, report):
    tab = open_tab(report("abcdefgh"))
    tab.click(card(1, CONFIRM), times=2)
    tab.press("Space")
    tab.click(card(2, RESTLESSNESS))
    top = tab.evaluate("scrollY")
    tab.press("ArrowDown")
    eventually(lambda: tab.evaluate("scrollY") > top)
    assert saved_labels(tab) == {"a": (["Nervousness"], "confirmed"), "b": (["Restlessness"], "changed")}


def test_a_random_sample_is_kept_apart_from_corrections(open_tab, report):
    tab = open_tab(report("abcdefgh"))
    tab.click(card(1, RESTLESSNESS))
    tab.choose("[name=order]", "random")
    tab.reload()
    assert tab.evaluate("document.querySelector('[name=order]').value") == "random"
    tab.click(card(1, CONFIRM))
    drawn, file = tab.text(card(1, ".id")), tab.download("#save")
    assert (file.name, [(row["id"], row["review"]) for row in read_rows(file)]) == (
        "random-sample.jsonl",
        [(drawn, "random")],
    )
    tab.choose("[name=order]", "input")
    assert saved_labels(tab) == {"a": (["Restlessness"], "changed")}


def test_ratings_outlast_a_second_tab_and_can_be_withdrawn(open_tab, rating_page):
    first, second = open_tab(rating_page), open_tab(rating_page)
    first.click(rating(0, 2))
    first.press("ArrowDown")
    second.click(rating(1, 4))
    second.click(rating(2, 5))
    eventually(lambda: first.text("#progress"), "3 of 30 rated")
    first.choose("[name=rater]", "A")
    assert first.text("#unsaved") == "Not saved"
    earlier = first.download(".bar button").read_text()
    assert first.text("#unsaved") == "Saved"
    first.click("[data-name^='2 0'] button")
    later = first.download(".bar button")
    (later.parent / "z.json").write_text(earlier)
    counts = m3h_local.ratings([later, later.parent / "z.json"]).distributions["one"]["cause_effect"].counts
    assert counts == [0, 1, 0, 1, 0]


@pytest.mark.parametrize("kind", ["report", "ratings"])
def test_blocked_storage_is_announced_and_the_work_can_still_be_saved(page, report, rating_page, kind):
    page.add_init_script(
        "Object.defineProperty(window, 'localStorage', {get() { throw new Error('blocked') }})"
    )
    page.goto(report() if kind == "report" else rating_page)
    assert page.is_visible("#no-storage")
    page.click(card(1, CONFIRM) if kind == "report" else rating(0, 3))
    leaving = "!dispatchEvent(new Event('beforeunload', {cancelable: true}))"
    assert page.evaluate(leaving)
    if kind == "ratings":
        page.fill("[name=rater]", "A")
    with page.expect_download() as download:
        page.click("#save" if kind == "report" else ".bar button")
    assert json.loads(download.value.path().read_text())["labels" if kind == "report" else "ratings"]
    assert not page.evaluate(leaving)


def test_the_drafts_of_an_earlier_release_are_taken_over(page, report, rating_page):
    page.goto(report())
    page.evaluate("localStorage.setItem(`m3h corrections ${data.key}`, '[[1, [\"Restlessness\"]]]')")
    page.reload()
    assert page.locator(STATE).all_inner_texts() == ["", "Changed, not saved", ""]
    page.goto(rating_page)
    page.evaluate("localStorage.setItem(scope, JSON.stringify({'3 0 cause_effect': '4', rater: 'A'}))")
    page.reload()
    assert page.is_checked(rating(3, 4)) and page.input_value("[name=rater]") == "A"
