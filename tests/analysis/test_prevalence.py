import json
import shutil

import pandas
import pytest
from scipy.stats import binomtest

import m3h_local
from m3h_local import M3HError, Report
from m3h_local.cli import main
from m3h_local.data.exports import write_predictions
from m3h_local.data.predictions import parse_predictions, read_predictions_table
from tests.support import invented
from tests.support.reporting import ANXIETY, cells, failure, prediction

DOOM = "Impending Doom"


def nervousness(result, split=None, unit="post", with_unfamiliar=True):
    wanted = ("Nervousness", split, unit, with_unfamiliar)
    return next(s for s in result.shares if (s.label, s.split, s.unit, s.with_unfamiliar) == wanted)


@pytest.fixture
def rows():
    return [
        *(prediction(f"r/x/{number}", group="viral") for number in range(3)),
        prediction("r/x/3", DOOM, group="viral", ocr_text='=1+1, "quoted"\nand 猫'),
        prediction("r/y/4", DOOM),
        prediction("r/y/5", unfamiliar=True, reasoning_weight=0.4),
        failure("r/6"),
    ]


def test_each_share_has_its_own_denominator(rows, page, tmp_path):
    result = m3h_local.report(rows, Report(tmp_path / "page.html", by="subfolder"))
    assert (result.n, result.failed) == (6, 1)
    assert {share.split for share in result.shares} == {None, "x", "y"}
    assert (nervousness(result, "y").count, nervousness(result, "y").n) == (1, 2)
    page.goto((tmp_path / "page.html").as_uri())
    shown = [cell.split()[:2] for cell in cells(page, "#shares")["Nervousness"]]
    assert shown == [["66.7", "(4)"], ["58.3", "(1.8)"], ["60.0", "(3)"], ["37.5", "(0.8)"]]
    assert result.to_pandas().query("split == 'x' and unit == 'post'")["count"].sum() == 8


def test_the_sentences_under_the_shares_stand_apart(rows, page, tmp_path):
    m3h_local.report(rows, Report(tmp_path / "page.html"))
    page.goto((tmp_path / "page.html").as_uri())
    assert "--labelled. Every post gets one label" in page.inner_text("body")


def test_intervals_are_wilsons_and_reposts_do_not_narrow_them():
    single = [prediction(number, DOOM if number % 4 else "Nervousness") for number in range(40)]
    expected = pytest.approx(tuple(binomtest(10, 40).proportion_ci(method="wilson")), abs=1e-6)
    assert nervousness(m3h_local.report(single)).interval == expected
    assert nervousness(m3h_local.report(single * 5)).interval == expected


def test_a_labelled_sample_corrects_the_share(tmp_path, caplog):
    rows = [prediction(number, "Nervousness" if number < 60 else DOOM) for number in range(100)]
    labels = ["Nervousness"] * 3 + [DOOM] * 2 + ["none"] + [DOOM] * 3 + ["Nervousness"]
    sample = [{"id": 10 * number, "label": label} for number, label in enumerate(labels)]
    sample += [{"id": 1, "label": ""}, {"id": "stray", "label": DOOM}]
    report = Report(tmp_path / "page.html", labelled=invented.write_rows(tmp_path / "sample.jsonl", sample))
    share = nervousness(m3h_local.report(rows, report))
    assert (share.labelled, share.corrected) == (10, pytest.approx(0.4, abs=0.02))
    assert "stray" in caplog.text and "1 row, no label" in caplog.text and "random" not in caplog.text


def test_a_sample_of_the_least_certain_draws_a_warning(tmp_path, caplog):
    rows = [prediction(number, score=0.3 + number / 200) for number in range(100)]
    sample = invented.write_rows(tmp_path / "s.jsonl", [{"id": n, "label": DOOM} for n in range(15)])
    m3h_local.report(rows, Report(tmp_path / "page.html", labelled=sample))
    assert "not to be a random sample" in caplog.text
    assert "not to be a random sample" in (tmp_path / "page.html").read_text()


def test_a_sample_sorted_into_folders_is_matched_by_picture(tmp_path):
    paths = [invented.draw_caption(tmp_path / "all" / f"{number}.png", str(number)) for number in range(10)]
    shutil.copytree(tmp_path / "all", tmp_path / "sample" / DOOM)
    rows = [prediction(path.name, image=str(path)) for path in paths]
    report = Report(tmp_path / "page.html", no_images=True, labelled=tmp_path / "sample")
    assert nervousness(m3h_local.report(rows, report)).corrected == 0


@pytest.mark.slow
def test_a_column_of_the_input_splits_fresh_and_saved_predictions(m3h, run, tmp_path, capsys):
    rows = [row | {"Year": 2020.0 + number % 2} for number, row in enumerate(invented.anxiety_rows())]
    rows[0]["Year"] = None
    table, out = invented.write_rows(tmp_path / "in.jsonl", rows), tmp_path / "out.parquet"
    fresh, later = tmp_path / "fresh.html", tmp_path / "later.html"
    assert m3h("predict", table, "--run", run, "--out", out, "--report", fresh, "--by", "year").code == 0
    with pytest.raises(SystemExit):
        main(map(str, ("report", out, "--out", later, "--run", run, "--by", "year", "--json")))
    shares = json.loads(capsys.readouterr().out)["shares"]
    sizes = {s["split"]: s["n"] for s in shares if s["unit"] == "post" and s["with_unfamiliar"]}
    assert sizes == {None: 36, "(blank)": 1, "2020": 17, "2021": 18}
    assert fresh.read_text() == later.read_text()
    more = [{"id": row["id"], "forum": row["id"][-1]} for row in rows[::-1]]
    assert len({own.split for own in m3h_local.report(out, Report(by="forum"), data=more).shares}) > 5
    with pytest.raises(M3HError, match=r"no column 'forum'.*Year"):
        m3h_local.report(out, Report(later, by="forum"))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--report", "page.pdf"), "an .html file"),
        (("--by", "subfolder"), "--by is for a report"),
        (("--report", "page.html", "--by", "year"), "no column 'year'"),
        (("--table", "t.csv", "--over", "month"), "no column of dates"),
        (("--table", "t.csv", "--regress", "likes ~ Nervousness"), "no column 'likes'"),
        (("--report", "page.html", "--labelled", "labelled.jsonl"), "labels 0 of these posts"),
    ],
)
def test_a_wrong_request_fails_before_any_model_runs(
    m3h, run, memes, table, asked, tmp_path, monkeypatch, flags, message
):
    monkeypatch.chdir(tmp_path)
    result = m3h("predict", memes, "--run", run, "--out", "out.jsonl", *flags)
    assert (result.code, asked) == (2, [])
    assert message in result.err


@pytest.mark.parametrize("suffix", [".jsonl", ".csv", ".parquet"])
def test_predictions_read_back_as_they_were_written(rows, tmp_path, suffix):
    write_predictions(path := tmp_path / f"out{suffix}", rows, list(ANXIETY.labels))
    assert parse_predictions(read_predictions_table(path), None) == (rows, ANXIETY)


def test_a_score_missing_from_the_first_row_is_named(rows, tmp_path):
    write_predictions(path := tmp_path / "out.csv", rows, list(ANXIETY.labels))
    frame = pandas.read_csv(path, dtype=str)
    frame.loc[0, "score_Nervousness"] = None
    frame.to_csv(path, index=False)
    with pytest.raises(M3HError, match="line 2: it has no score for Nervousness"):
        parse_predictions(read_predictions_table(path), None)


def test_predictions_that_a_spreadsheet_saved_read_the_same(rows, tmp_path):
    write_predictions(path := tmp_path / "out.csv", rows, list(ANXIETY.labels))
    frame = pandas.read_csv(path, dtype=str)
    frame["status"] = frame["status"].str.upper()
    frame["unfamiliar"] = frame["unfamiliar"].map({"True": "TRUE", "False": "FALSE"})
    numbers = frame.filter(regex="score_|weight").columns
    frame[numbers] = frame[numbers].astype(float)
    frame.to_csv(path, sep=";", decimal=",", index=False)
    assert parse_predictions(read_predictions_table(path), None)[0] == rows
    frame.to_excel(path.with_suffix(".xlsx"), index=False)
    from_workbook = parse_predictions(read_predictions_table(path.with_suffix(".xlsx")), None)[0]
    assert [(row.labels, row.ocr_text) for row in from_workbook] == [(r.labels, r.ocr_text) for r in rows]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"labels": ["Glee"]}, "line 2: 'Glee' is not one of"),
        ({"scores": {"Nervousness": 7}}, "line 2: Nervousness: Input should be less"),
        ({"scores": {}}, "line 2: it has no score"),
        ({"status": "fine"}, "line 2: status"),
    ],
)
def test_a_damaged_prediction_is_named(rows, tmp_path, change, message):
    write_predictions(path := tmp_path / "out.jsonl", rows, [])
    first, second, *_ = invented.read_rows(path)
    with pytest.raises(M3HError, match=message):
        m3h_local.report(invented.write_rows(path, [first, second | change]), tmp_path / "page.html")


def test_other_tables_and_wholly_failed_ones(table, tmp_path):
    with pytest.raises(M3HError, match="has no status"):
        m3h_local.report(table, tmp_path / "page.html")
    assert m3h_local.report([failure("a")], tmp_path / "page.html", task="anxiety").shares == []


def test_moved_pictures_are_found_under_images(memes, tmp_path, caplog):
    rows, out = [prediction("deep/b.jpg", image="/elsewhere/scrape/deep/b.jpg")], tmp_path / "page.html"
    m3h_local.report(rows, out)
    assert "--images" in caplog.text and "base64" not in out.read_text()
    m3h_local.report(rows, out, images=memes)
    assert "base64" in out.read_text()
