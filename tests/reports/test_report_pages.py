"""The evaluation and dataset reports."""

from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import confusion_matrix

import m3h_local
from m3h_local.reports.colours import colour_of, mean_colour
from m3h_local.reports.evaluation_page import mistaken_for
from tests.support import invented
from tests.support.reporting import ANXIETY, cells, shown_ids


@pytest.mark.slow
def test_the_evaluation_page_shows_the_scores_and_each_cell_opens_its_memes(run, settings, page, tmp_path):
    rows = invented.anxiety_rows(per_label=5)
    for row in rows[:5]:
        row["label"] = "Restlessness"
    table = invented.write_rows(tmp_path / "test.jsonl", rows)
    report = m3h_local.Report(tmp_path / "page.html", figures=tmp_path / "figures")
    result = m3h_local.evaluate(table, run=run, settings=settings, report=report)
    predictions = m3h_local.predict(table, run=run, settings=settings)
    pairs = {p.id: (row["label"], p.labels[0]) for row, p in zip(rows, predictions, strict=True)}
    page.goto(report.path.as_uri())

    assert cells(page, "#averages")["All\n15 memes"][0].split()[0] == f"{100 * result.macro_f1:.1f}"
    assert "used for training" in page.inner_text("main")
    sureness = {row.id: round(max(row.scores.values()), 4) for row in predictions}
    mistakes = [name for name, (true, given) in pairs.items() if true != given]
    assert shown_ids(page) == sorted(mistakes, key=lambda name: -sureness[name]) != []
    expected = confusion_matrix(*zip(*pairs.values(), strict=True), labels=list(ANXIETY.labels))
    assert [list(map(int, row)) for row in cells(page, ".matrix").values()] == expected.tolist()
    for pair in set(pairs.values()):
        page.locator(".matrix").get_by_title(" labelled as ".join(pair), exact=True).press("Enter")
        assert set(shown_ids(page)) == {name for name, own in pairs.items() if own == pair}
    page.locator("#pairs button").first.click()
    page.select_option("[name=truth]", label="Any")
    given = page.locator("[name=given] :checked").inner_text()
    assert set(shown_ids(page)) == {name for name, own in pairs.items() if own[1] == given}
    for _ in range(len(set(pairs.values())) + 1):
        page.go_back()
    assert sorted(shown_ids(page)) == sorted(mistakes)
    assert page.locator("#pairs li").first.inner_text().startswith("Restlessness taken for")

    for name in ("calibration", "confusion", "training"):
        assert ElementTree.parse(tmp_path / "figures" / f"{name}.svg").getroot().tag.endswith("svg")
        assert b"/Type3" not in (tmp_path / "figures" / f"{name}.pdf").read_bytes()
    assert result.to_pandas().set_index("label")["support"]["Restlessness"] == 5


def test_two_labels_that_a_meme_rightly_has_are_no_confusion():
    truth, predicted = np.array([[[1, 1, 0], [1, 1, 0]], [[1, 1, 0], [1, 0, 1]]], dtype=bool)
    assert mistaken_for(truth, predicted).tolist() == [[2, 0, 0], [0, 1, 1], [0, 0, 0]]


def test_the_dataset_page_counts_labels_conflicts_and_colours(m3h, page, tmp_path):
    for name, colour in {
        "Nervousness/a": (255, 0, 0),
        "Nervousness/b": (0, 128, 0),
        "Restlessness/a": (255, 0, 0),
        "Impending Doom/c": (51, 51, 51),
    }.items():
        (tmp_path / "memes" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (64, 64), colour).save(tmp_path / "memes" / f"{name}.png")
    assert m3h("inspect", tmp_path / "memes", "--task", "anxiety", "--report", tmp_path / "p.html").code == 0
    page.goto((tmp_path / "p.html").as_uri())
    assert cells(page, "#counts")["Nervousness"] == ["2", "50.0", "2"]
    assert cells(page, "#means")["Nervousness"] == ["2", "60", "100.0", "75.1"]
    assert cells(page, "#means")["Impending Doom"] == ["1", "none", "0.0", "20.0"]
    assert page.locator("article dd").all_inner_texts() == ["Nervousness/a.png", "Restlessness/a.png"]
    assert page.locator("article dt").all_inner_texts() == ["Nervousness", "Restlessness"]
    assert page.locator("article img").count() == 2


@pytest.mark.slow
def test_the_evaluation_page_names_no_folder_of_this_machine(run, settings, memes, tmp_path):
    rows = [{"image": str(path), "text": "awake", "label": "Nervousness"} for path in memes.rglob("*.*")]
    m3h_local.evaluate(rows, run=run, settings=settings, report=tmp_path / "page.html")
    assert "deep/b.jpg" in (text := (tmp_path / "page.html").read_text()) and str(tmp_path) not in text


def test_an_unlabelled_folder_has_a_dataset_page(memes, settings, page, tmp_path):
    m3h_local.inspect(memes, task="anxiety", settings=settings, report=tmp_path / "page.html")
    page.goto((tmp_path / "page.html").as_uri())
    assert list(cells(page, "#means")) == ["(all)"]


def test_hues_either_side_of_red_average_to_red():
    reds = [colour_of(Image.new("RGB", (8, 8), colour)) for colour in ((255, 40, 0), (255, 0, 40))]
    assert (mean_colour(reds).hue + 180) % 360 == pytest.approx(180, abs=2)
