"""What a person does in a report is neither lost nor changed, in Chromium and in Firefox."""

import json

import pytest

import m3h_local
from m3h_local.files import digest
from m3h_local.records import Meme, Sections
from m3h_local.reports.rating_page import write_rating_page
from tests.support.browsers import eventually
from tests.support.invented import read_rows, write_rows
from tests.support.reporting import prediction

RESTLESSNESS = ".score:nth-of-type(5) input"
CONFIRM, UNDO, STATE = ".review button", ".review button:last-child", ".review output"


@pytest.fixture
def report(tmp_path):
    def write(names="abc", file="report.html", **fields):
        m3h_local.report([prediction(name, **fields) for name in names], tmp_path / file)
        return (tmp_path / file).as_uri()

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


def test_a_review_from_another_study_is_saved_only_once_it_is_accepted(page, report):
    page.goto(report(file="100% first.html"))
    for number in (1, 2, 3):
        page.click(card(number, RESTLESSNESS))
    page.goto(report("abcd"))
    assert page.is_disabled("#save") and page.locator(STATE).all_inner_texts() == [""] * 4
    assert "100% first.html" in page.inner_text(card(1, ".offer"))
    page.click(card(1, CONFIRM))
    page.click(card(2, ".offer button"))
    page.reload()
    assert page.locator(STATE).all_inner_texts() == ["Confirmed, not saved", "Changed, not saved", "", ""]
    assert "100% first.html" in page.inner_text(card(2, ".offer"))
    page.select_option("[name=show]", "offered")
    assert page.locator("#cards .id").all_inner_texts() == ["c"]
    page.click("#offers button")
    assert page.inner_text("#save") == "Save 3 reviewed" and page.is_hidden("#offers")
    page.goto(report(file="100% first.html"))
    assert page.locator(STATE).all_inner_texts() == ["Changed, not saved"] * 3


@pytest.mark.slow
def test_a_review_stays_on_its_own_copy_of_a_meme(open_tab, report):
    tab = open_tab(report("bc", ocr_text="the same"))
    tab.click(card(1, RESTLESSNESS))
    report("abc", ocr_text="the same")
    tab.reload()
    assert saved_labels(tab) == {"b": (["Restlessness"], "changed")}
    report("ac", ocr_text="the same")
    tab.reload()
    assert tab.text("#save") == "Save 0 reviewed" and "made on b in an earlier" in tab.text(".offer")
    tab.click(".offer button")
    assert saved_labels(tab) == {"a": (["Restlessness"], "changed")}


@pytest.mark.slow
def test_a_review_follows_its_meme_in_a_table_without_ids(page, tmp_path):
    for texts in ("ab", "zab"):
        rows = [prediction(number, ocr_text=text) for number, text in enumerate(texts, start=1)]
        m3h_local.report(rows, tmp_path / "report.html")
        page.goto((tmp_path / "report.html").as_uri())
        page.click(card(1, CONFIRM))
    assert page.locator(STATE).all_inner_texts() == ["Confirmed, not saved"] * 2 + [""]


def test_a_sample_that_the_random_order_saved_still_corrects_the_shares(tmp_path):
    marks = {"labels": ["Restlessness"], "review": "random", "format_version": 3}
    sample = write_rows(tmp_path / "random-sample.jsonl", [{"id": str(n)} | marks for n in range(20)])
    found = m3h_local.report([prediction(n) for n in range(40)], m3h_local.Report(labelled=sample))
    share = next(own for own in found.shares if own.label == "Restlessness")
    assert (share.share, share.corrected) == (0, pytest.approx(1))


@pytest.mark.slow
def test_each_rater_has_their_own_answers(open_tab, rating_page):
    def saved_ratings():
        content = json.loads(tab.download(".bar button").read_text())
        return content["rater"], [own["rating"] for own in content["ratings"]]

    tab = open_tab(rating_page)
    tab.click(rating(0, 1))
    tab.click("#next")
    tab.choose("[name=rater]", "A")
    tab.click(rating(1, 2))
    tab.choose("[name=rater]", "B")
    assert tab.text("#progress") == "0 of 30 rated" and "A (not saved)" in tab.text("#raters")
    tab.click(rating(0, 5))
    tab.reload()
    assert saved_ratings() == ("B", [5])
    tab.click("#next")
    tab.click(rating(0, 3))
    tab.reload()
    tab.choose("[name=rater]", "C")
    assert saved_ratings() == ("C", [3])
    tab = open_tab(rating_page)
    assert tab.text("#progress") == "0 of 30 rated"
    tab.choose("[name=rater]", "A")
    assert saved_ratings() == ("A", [1, 2])


def test_answers_without_a_name_join_a_raters_own_only_on_request(page, rating_page):
    page.goto(rating_page)
    page.get_by_label("Your name").press_sequentially("Ann")
    page.click(rating(0, 1))
    page.click("#next")
    page.click(rating(1, 2))
    for reply, name, progress in (("dismiss", "", "1 of 30 rated"), ("accept", "Ann", "2 of 30 rated")):
        page.once("dialog", lambda dialog, *, reply=reply: getattr(dialog, reply)())
        page.fill("[name=rater]", "Ann")
        page.press("[name=rater]", "Tab")
        assert (page.input_value("[name=rater]"), page.inner_text("#progress")) == (name, progress)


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


def test_the_reviews_of_earlier_releases_are_offered(open_tab, report):
    tab = open_tab(report("abcd"))
    data = json.loads(tab.text("#gallery"))
    task, key = data["task"], data["key"]
    a, c = (digest([digest(f"caption {name}"), 1])[:16] for name in "ac")
    for name, value in {
        f"m3h review {task} {a}": ["Restlessness"],
        f"m3h review {task} {a} at": "2025-01-01T00:00:00.000Z",
        f"m3h corrections {key}": [[1, ["Nervousness"]]],
        f"m3h review {task} sample /old.html {c}": ["Restlessness"],
    }.items():
        tab.evaluate(f"window.localStorage.setItem({name!r}, {json.dumps(value)!r})")
    tab.reload()
    assert tab.text("#save") == "Save 0 reviewed" and "/old.html" in tab.text(card(3, ".offer"))
    tab.click("#offers button")
    assert [(row["id"], row["labels"], row["decided_at"]) for row in read_rows(tab.download("#save"))] == [
        ("a", ["Restlessness"], "2025-01-01T00:00:00.000Z"),
        ("b", ["Nervousness"], None),
    ]


def test_the_ratings_of_an_earlier_release_stay_with_their_rater(page, rating_page):
    page.goto(rating_page)
    page.evaluate("localStorage.setItem(scope, JSON.stringify({'3 0 cause_effect': '4', rater: 'A'}))")
    page.reload()
    assert page.is_checked(rating(3, 4)) and page.input_value("[name=rater]") == "A"
    page.click("#next")
    page.reload()
    assert page.inner_text("#progress") == "0 of 30 rated"
