"""The gallery of predictions, in a real browser."""

import json
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import m3h_local
from m3h_local.data.task_files import load_task
from m3h_local.reports import thumbnails
from tests.support import invented
from tests.support.reporting import failure, prediction, saved, shown_ids

DEPRESSION = load_task("depression")


@pytest.fixture
def opened(page, tmp_path):
    def open_report(rows, **options):
        m3h_local.report(rows, m3h_local.Report(tmp_path / "report.html", **options))
        page.goto((tmp_path / "report.html").as_uri())
        return page

    return open_report


def test_captions_in_other_scripts_are_found_and_run_in_their_own_direction(opened):
    texts = {"ar": "القطة تنام!", "hi": "मेरी बिल्ली सो रही है", "ko": "고양이가 잔다", "en": "cat❤️ nap!"}
    page = opened(
        [*(prediction(code, ocr_text=own) for code, own in texts.items()), prediction("x", unread_text=True)]
    )
    is_leftmost = """(quote) => {
        const range = new Range(), text = quote.firstChild;
        range.setStart(text, text.length - 1), range.setEnd(text, text.length);
        const mark = range.getBoundingClientRect().left;
        range.setStart(text, 0);
        return mark <= range.getBoundingClientRect().left;
    }"""
    assert [page.locator(".post blockquote").nth(at).evaluate(is_leftmost) for at in (0, 3)] == [True, False]
    for word, expected in [
        ("قطة", ["ar"]),
        ("बिल्ली", ["hi"]),
        ("बिल", []),
        ("고양이", ["ko"]),
        ("cat", ["en"]),
    ]:
        page.fill("[name=search]", word)
        assert shown_ids(page) == expected
    page.fill("[name=search]", "")
    page.select_option("[name=show]", "unread")
    assert shown_ids(page) == ["x"]


def test_filters_search_and_order(opened):
    page = opened(
        [
            prediction("a", score=0.9, mental_state="Dreading Mondays."),
            prediction("b", "Impending Doom", 0.4, unfamiliar=True),
            failure("c"),
            prediction("d", score=0.6),
        ]
    )
    assert shown_ids(page) == ["a", "b", "c", "d"]
    for name, value, expected in [
        ("given", "Nervousness", ["a", "d"]),
        ("show", "Unfamiliar", ["b"]),
        ("show", "Familiar", ["a", "d"]),
        ("show", "Failed rows", ["c"]),
        ("order", "Least certain first", ["b", "d", "a", "c"]),
        ("order", "Most certain first", ["a", "d", "b", "c"]),
    ]:
        page.select_option(f"[name={name}]", label=value)
        assert shown_ids(page) == expected
        page.select_option(f"[name={name}]", index=0)
    page.fill("[name=lowest]", "50")
    page.fill("[name=highest]", "60")
    assert shown_ids(page) == ["d"]
    page.fill("[name=highest]", "")
    page.fill("[name=search]", "mondays CAPTION")
    assert shown_ids(page) == ["a"]
    page.fill("[name=search]", "absent")
    assert page.inner_text("#position") == "No meme matches"


@pytest.mark.slow
def test_it_pages_and_its_order_survives_a_reload(opened):
    page = opened([prediction(number, score=0.5 + number / 100) for number in range(45)])
    page.click("#next")
    page.click("#next")
    assert shown_ids(page) == ["40", "41", "42", "43", "44"]
    assert page.is_disabled("#next")
    page.go_back()
    assert shown_ids(page)[0] == "20"
    page.select_option("[name=order]", "sure")
    orders = [shown_ids(page)]
    page.reload()
    orders.append(shown_ids(page))
    assert orders[0] == orders[1] != sorted(orders[0], key=int)


def test_markup_in_captions_ids_and_labels_stays_text(opened, tmp_path):
    hostile = "</script><img src=x onerror=alert(1)><!-- $x^$ {{ 7 }} \u2028 & 猫"
    task = m3h_local.tasks.Task(name="own", labels={hostile: "", "b": ""})
    page = opened([prediction(hostile, hostile, task=task, ocr_text=hostile)], figures=tmp_path / "figures")
    assert page.locator("#cards blockquote").text_content() == hostile
    assert page.locator("#cards h3").text_content() == hostile
    assert page.locator("img").count() == 0


def test_self_harm_is_blurred_until_asked_for(opened):
    by_score = prediction("score", "Feeling Down", task=DEPRESSION)
    by_score.scores["Self-Harm"] = 0.3
    page = opened(
        [
            prediction("label", "Self-Harm", task=DEPRESSION),
            by_score,
            prediction("words", "Feeling Down", task=DEPRESSION, mental_state="Suicidal thoughts."),
            prediction("plain", "Feeling Down", task=DEPRESSION),
        ]
    )
    cards = page.locator("#cards article")

    def is_blurred(card):
        return "blur" in card.locator(".columns").evaluate("node => getComputedStyle(node).filter")

    assert list(map(is_blurred, cards.all())) == [True, True, True, False]
    cards.first.get_by_role("button", name="Show it").press("Enter")
    assert list(map(is_blurred, cards.all())) == [False, True, True, False]
    page.check("#unblur")
    assert not any(map(is_blurred, cards.all()))
    page.select_option("[name=order]", "sure")
    assert not any(map(is_blurred, cards.all()))


def test_the_screen_decides_the_blur_and_words_do_only_for_older_predictions(opened):
    cases = [
        ("a quiet note", True),
        ("dead battery", False),
        ("dead battery", None),
        ("my new toaster", None),
    ]
    page = opened([prediction(n, ocr_text=text, sensitive=flag) for n, (text, flag) in enumerate(cases)])
    assert [card.locator(".blur").count() for card in page.locator("#cards article").all()] == [1, 0, 1, 0]


@pytest.mark.parametrize(
    ("sought", "found"),
    [
        ("cat", ["cat", "cats"]),
        ("cat*", ["cat", "cats", "category"]),
        ("can't", ["curly"]),
        ("CAN’T sleep", ["curly"]),
        ("猫", ["han"]),
        ("(x+", []),
    ],
)
@pytest.mark.slow
def test_search_finds_whole_words_with_either_apostrophe(opened, sought, found):
    texts = {"cat": "my cat.", "cats": "Cats!", "category": "", "i": "it indicates", "curly": "I can’t sleep"}
    page = opened([prediction(name, ocr_text=text) for name, text in (texts | {"han": "我的猫很好"}).items()])
    page.fill("[name=search]", sought)
    assert shown_ids(page) == found


@pytest.mark.parametrize("is_stored", [True, False])
def test_thresholds_are_shown_and_decide_what_is_least_certain(opened, is_stored):
    limits = dict.fromkeys(DEPRESSION.labels, 0.5) | {"Feeling Down": 0.12}
    scores = {"sure": 0.45, "close": 0.13, "under": 0.11}
    rows = [
        prediction(name, "Feeling Down", own, DEPRESSION, thresholds=limits if is_stored else None)
        for name, own in scores.items()
    ]
    rows[2].labels.clear()
    page = opened(rows)
    page.select_option("[name=order]", "unsure")
    assert shown_ids(page) == ["close", "under", "sure"]
    assert page.locator(".score.given").first.inner_text().split("\n") == [
        "Feeling Down",
        "needs 12.0%",
        "13.0%",
    ]


@pytest.mark.parametrize("size", [(600, 4000), (3000, 130)], ids=["tall", "wide"])
@pytest.mark.slow
def test_a_long_picture_stays_legible_and_any_can_be_enlarged(opened, tmp_path, size):
    page = opened([prediction("a", image=str(invented.draw_caption(tmp_path / "a.png", "a", size)))])
    page.wait_for_selector(".frame.tall, .frame.wide")
    shown = page.locator("#cards img").bounding_box()
    assert min(shown["width"] / size[0], shown["height"] / size[1]) > 0.5
    page.locator(".picture").click(position={"x": 5, "y": 5})
    assert page.locator("dialog img").bounding_box()["width"] > shown["width"]
    page.keyboard.press("Escape")
    page.wait_for_selector("dialog", state="detached")


def test_the_pager_stays_off_the_tables(opened, page):
    page.set_viewport_size({"width": 1000, "height": 500})
    opened([prediction(number) for number in range(45)])
    table = page.locator("#shares").bounding_box()
    assert page.locator(".bar").bounding_box()["y"] > table["y"] + table["height"]


@pytest.mark.parametrize("basis", ["run", "anxiety", "own task"])
@pytest.mark.slow
def test_the_retraining_command_works_as_printed(m3h, page, run, memes, tmp_path, monkeypatch, basis):
    monkeypatch.chdir(tmp_path)
    Path("my task.toml").write_text('name = "own"\n[labels]\nRestlessness = "a"\nNervousness = "b"')
    flags = {"run": ("--run", run), "anxiety": ("--task", "anxiety"), "own task": ("--task", "my task.toml")}
    m3h("predict", memes, *flags[basis], "--out", "out.jsonl", "--report", "report.html")
    page.goto((tmp_path / "report.html").as_uri())
    for card, label in zip(
        page.locator("#cards article").all(), ("Restlessness", "Nervousness"), strict=False
    ):
        card.get_by_label(label).check()
        card.get_by_role("button", name="Confirm").click()
    saved(page, tmp_path / "corrections.jsonl")
    result = m3h(*shlex.split(page.inner_text("#retrain"))[1:])
    assert result.code == 0, result.err


@pytest.mark.parametrize("kind", ["in place", "moved", "absolute, as earlier releases wrote"])
@pytest.mark.slow
def test_corrections_hold_no_absolute_path_and_lead_to_their_pictures(
    m3h, page, run, memes, tmp_path, monkeypatch, kind
):
    study = tmp_path / "study"
    shutil.copytree(run, study / "run")
    shutil.move(memes, study / "memes")
    monkeypatch.chdir(study)
    names = ["memes/a.png", "memes/deep/b.jpg"]
    table = [{"image": str(study / name)} for name in (*names, "memes/gone.png")]
    flags = ("--run", study / "run", "--out", "out.jsonl", "--report", "pages/report.html")
    m3h("predict", invented.write_rows(study / "posts.jsonl", table), *flags)
    assert str(tmp_path.parent) not in Path("pages/report.html").read_text()
    page.goto((study / "pages/report.html").as_uri())
    for confirm in page.get_by_role("button", name="Confirm").all():
        confirm.click()
    rows = invented.read_rows(saved(page, study / "corrections.jsonl"))
    assert [row["image"] for row in rows] == [row["id"] for row in rows] == names
    if kind == "moved":
        monkeypatch.chdir(study := study.rename(tmp_path / "moved"))
    elif kind != "in place":
        old = [row | {"image": str(study / row["image"]), "format_version": 3} for row in rows]
        invented.write_rows(study / "corrections.jsonl", old)
    command = page.inner_text("#retrain")
    assert command == "m3h train --from run --add corrections.jsonl --out run-2"
    result = m3h(*shlex.split(command)[1:])
    assert result.code == 0, result.err
    learnt = {row["id"]: row["image"] for row in invented.read_rows(study / "run-2" / "examples.jsonl")}
    assert [learnt[name] for name in names] == [f"../{name}" for name in names]


@pytest.mark.slow
def test_a_page_names_no_folder_that_a_link_a_run_or_another_machine_gave(run, memes, tmp_path, monkeypatch):
    monkeypatch.chdir(memes)
    (link := tmp_path / "alice").symlink_to(memes)
    images = [str(link / "a.png"), "/home/alice/x/b.png", r"C:\Users\alice\x\c.png"]
    rows = [prediction(own, image=own, ocr_text="") for own in images] + [prediction("/r/memes/comments/1/")]
    rows.append(replace(failure("d"), error="its image is not in /home/alice b/x (see --images)"))
    m3h_local.report(rows, "report.html", run=m3h_local.load_run(run))
    text = Path("report.html").read_text()
    assert "alice" not in text and "--from ../" in text and "--out ../" in text
    assert all(f'"id":"{own}"' in text for own in ("a.png", "x/b.png", "x/c.png", "/r/memes/comments/1/"))


@pytest.mark.slow
def test_reviewed_rows_alone_are_saved_and_train_reads_them(m3h, page, run, table, memes, tmp_path):
    out, report = tmp_path / "out.jsonl", tmp_path / "report.html"
    assert m3h("predict", memes, "--run", run, "--out", out, "--report", report).code == 0
    page.goto(report.as_uri())
    first, second, third = page.locator("#cards article").all()
    assert first.locator("img").evaluate("image => image.decode().then(() => image.naturalWidth)") == 360
    first.get_by_text("Nearest labelled examples").click()
    nearest = invented.read_rows(out)[0]["neighbors"][0]["id"]
    caption = next(row["text"] for row in invented.anxiety_rows() if row["id"] == nearest)
    assert first.locator("li blockquote").first.inner_text() == caption

    first.get_by_role("button", name="Confirm").press("Space")
    second.get_by_label("Restlessness").check()
    third.get_by_role("button", name="Confirm").click()
    third.get_by_role("button", name="Undo").click()
    page.reload()
    corrections = saved(page, tmp_path / "corrections.jsonl")
    assert [(row["id"], row["review"], row["labels"]) for row in invented.read_rows(corrections)] == [
        ("a.png", "confirmed", invented.read_rows(out)[0]["labels"]),
        ("deep/b.jpg", "changed", ["Restlessness"]),
    ]

    flags = ("--task", "anxiety", "--head", "linear", "--out", tmp_path / "again")
    trained = m3h("train", "--train", table, "--add", corrections, *flags)
    assert trained.code == 0, trained.err
    examples = {meme.id: meme for meme in m3h_local.load_run(tmp_path / "again").examples}
    assert examples["deep/b.jpg"].labels == ("Restlessness",)
    assert examples["deep/b.jpg"].image_hash


def test_several_labels_or_none_can_be_chosen(opened, tmp_path):
    page = opened([prediction(name, "Feeling Down", task=DEPRESSION) for name in "ab"])
    first, second = page.locator("#cards article").all()
    first.get_by_label("Eating Disorder").check()
    second.get_by_label("Feeling Down").uncheck()
    found = m3h_local.inspect(saved(page, tmp_path / "saved.jsonl"), task="depression")
    assert {label for label, rows in found.labels.items() if rows} == {
        "Feeling Down",
        "Eating Disorder",
        "none",
    }
    assert found.left_out == {}


@pytest.mark.slow
def test_an_added_row_replaces_the_same_meme_but_not_its_namesake(m3h, tmp_path):
    starter = invented.read_rows(m3h_local.tasks.starter_table(load_task("anxiety")))
    same = {"id": starter[0]["id"], "text": starter[0]["ocr_text"], "label": "Impending Doom"}
    namesake = {"id": starter[1]["id"], "text": "another meme", "label": "Impending Doom"}
    added = invented.write_rows(tmp_path / "added.jsonl", [same, namesake])
    flags = ("--task", "anxiety", "--head", "linear", "--out", tmp_path / "run")
    assert (
        "has 2 rows, and labels 1 meme again."
        in m3h("train", "--train", "starter", "--add", added, *flags).err
    )
    data = m3h_local.load_run(tmp_path / "run").manifest.data
    assert sum(part.rows for part in data.values()) == len(starter) + 1


def test_many_pictures_go_in_a_folder_that_moves_with_the_page(page, memes, tmp_path, monkeypatch):
    monkeypatch.setattr(thumbnails, "MOST_INLINE", 1)
    rows = [prediction(path.name, image=str(path)) for path in memes.rglob("*.*")]
    out = tmp_path / "site" / "my #1 report.html"
    m3h_local.report(rows, out)
    moved = shutil.copytree(out.parent, tmp_path / "moved")
    page.goto((moved / out.name).as_uri())
    assert all(page.locator("img").evaluate_all("all => all.map(image => image.naturalWidth)"))
    assert page.locator("img").count() == len(list((moved / "my #1 report_files").iterdir())) == 3

    m3h_local.report(rows, m3h_local.Report(out, no_images=True))
    assert list(out.parent.iterdir()) == [out]


@pytest.mark.slow
def test_without_images_no_page_holds_a_caption_an_id_or_a_path(m3h, run, memes, tmp_path):
    rows = [
        row | {"id": f"secret{row['id']}", "image": str(memes / "a.png")} for row in invented.anxiety_rows()
    ]
    rows.append({"id": "secret", "image": "gone.png", "label": "Nervousness"})
    table, out = invented.write_rows(tmp_path / "rows.jsonl", rows), tmp_path / "page.html"
    for command in (
        ("predict", table, "--run", run, "--out", tmp_path / "out.jsonl"),
        ("evaluate", table, "--run", run),
        ("inspect", table, "--task", "anxiety"),
    ):
        for flags, is_held in (((), True), (("--no-images",), False)):
            m3h(*command, "--report", out, *flags)
            held = [word in out.read_text() for word in ("secret", "stranger", "base64", str(tmp_path))]
            assert held[:3] == [is_held] * 3, command
            assert is_held or not held[3]
            assert "Nervousness" in out.read_text()


@pytest.mark.parametrize("scheme", ["light", "dark"])
@pytest.mark.slow
def test_a_phone_needs_no_sideways_scrolling(opened, page, scheme):
    page.set_viewport_size({"width": 360, "height": 740})
    page.emulate_media(color_scheme=scheme)
    opened([prediction(f"{folder}/{'x' * 200}", ocr_text="y" * 200) for folder in "ab"], by="subfolder")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    ink = page.evaluate("[document.body, document.querySelector('svg text')].map(getComputedStyle)")
    assert ink[0]["color"] == ink[1]["fill"]


@pytest.mark.slow
def test_the_starter_is_named_with_its_captions(m3h, page, memes, tmp_path):
    m3h("predict", memes, "--task", "anxiety", "--out", tmp_path / "out.csv")
    m3h_local.report(tmp_path / "out.csv", tmp_path / "report.html")
    page.goto((tmp_path / "report.html").as_uri())
    assert "model-written and model-labelled" in page.inner_text("main")
    assert all(example["text"] for example in json.loads(page.text_content("#gallery"))["examples"])
