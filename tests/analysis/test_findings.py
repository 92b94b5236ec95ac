import json
import random
from dataclasses import asdict, replace
from datetime import date

import numpy as np
import pandas
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import m3h_local
from m3h_local import M3HError, Report
from m3h_local.cli import main
from m3h_local.data.dates import days_of, period_of
from m3h_local.data.exports import write_predictions
from m3h_local.tasks import Task
from tests.support.invented import write_rows
from tests.support.reporting import ANXIETY, cells, failure, prediction

NERVOUS, DOOM = "Nervousness", "Impending Doom"


@pytest.fixture(scope="module")
def study():
    """Nervousness is 20 points commoner in forum b, and adds 10 upvotes. One label in four is wrong."""
    draws, rows, truth = random.Random(0), [], []
    for number in range(2400):
        forum = "ab"[number % 2]
        is_true = draws.random() < {"a": 0.2, "b": 0.4}[forum]
        post = {
            "forum": forum,
            "score": round(10 * is_true + draws.gauss(50, 8)),
            "author": f"secret{number // 8}",
        }
        post |= {"created_utc": 1_704_100_000 + 86_400 * (number % 121), "url": "https://secret.example"}
        label = NERVOUS if is_true == (draws.random() < 0.75) else DOOM
        rows.append(prediction(f"p{number}", label, post=post))
        truth.append({"id": f"p{number}", "label": NERVOUS if is_true else DOOM})
    return rows, truth, draws.sample(truth, 400)


def terms(result):
    return {own.term: own for own in result.regression}


def holds(interval, value):
    return interval[0] < value < interval[1]


def test_a_sample_undoes_the_shrinking_of_an_effect_and_of_a_difference(study):
    rows, _, sample = study
    asked = Report(by="forum", regress="score ~ nervousness + forum")
    raw, corrected = m3h_local.report(rows, asked), m3h_local.report(rows, replace(asked, labelled=sample))
    assert terms(raw)["nervousness"].interval[1] < 6 and all(own.p is None for own in raw.regression)
    assert holds(terms(corrected)["nervousness"].interval, 10) and terms(corrected)["nervousness"].p < 0.001
    gap = corrected.differences[0]
    assert (gap.split, gap.versus, gap.label) == ("b", "a", NERVOUS)
    assert holds(gap.corrected_interval, 0.2) and not holds(gap.interval, 0.2)
    assert "Egami" in corrected.methods and "uncorrected" in raw.methods
    assert not any(word in raw.methods for word in ("Egami", "Angelopoulos", "macro-F1"))
    assert "without seeing" not in corrected.methods and "On 400 posts" in corrected.methods


def test_with_every_post_labelled_a_regression_is_the_ordinary_one(study):
    rows, truth, _ = study
    table = pandas.DataFrame([row.post for row in rows]).assign(y=[own["label"] == NERVOUS for own in truth])
    a, b = table.groupby("forum").y.mean()
    fits = (Report(regress="Nervousness ~ C(forum)", labelled=truth, linear=own) for own in (False, True))
    logistic, linear = (m3h_local.report(rows, own).regression[1].estimate for own in fits)
    assert (logistic, linear) == pytest.approx((np.log(b / (1 - b) / (a / (1 - a))), b - a))


def test_reposts_and_authors_are_no_new_evidence(study):
    def width(rows, **more):
        return np.ptp(m3h_local.report(rows, Report(regress="score ~ forum", **more)).regression[1].interval)

    rows = study[0][:400]
    assert width(rows * 4) == pytest.approx(width(rows), rel=0.01)
    spammed = [
        replace(row, group=f"{row.id}-{at}", post=row.post | {"author": row.id})
        for row in rows
        for at in range(4)
    ]
    assert width(spammed, cluster="author") == pytest.approx(width(rows), rel=0.01)
    assert width(spammed) == pytest.approx(width(rows) / 2, rel=0.03)
    assert (
        m3h_local.report(rows, Report(regress="score ~ Nervousness", cluster="forum")).regression[1].interval
        is None
    )


def test_too_small_a_sample_gets_no_interval(study):
    rows, _, sample = study
    assert [
        own.interval
        for own in m3h_local.report(
            rows, Report(regress="score ~ Nervousness", labelled=sample[:15])
        ).regression
    ] == [None] * 2
    named = {own["id"] for own in sample}
    moved = [
        replace(row, post=row.post | {"forum": "c"}) if row.id not in named and at % 9 == 0 else row
        for at, row in enumerate(rows)
    ]
    result = m3h_local.report(moved, Report(by="forum", regress="Nervousness ~ forum", labelled=sample))
    assert [own.interval is None for own in result.regression] == [False, False, True]
    shares = {own.split: own for own in result.shares if own.label == NERVOUS and own.is_main}
    assert (
        shares["c"].corrected and shares["c"].corrected_interval is None and "no interval" in result.methods
    )


def test_a_sample_that_would_mislead_is_refused_or_named(study, caplog):
    rows, truth, sample = study
    given = {row.id: row.labels[0] for row in rows}
    mistakes = {own["id"]: [own["label"]] for own in sample if given[own["id"]] != own["label"]}
    with pytest.raises(M3HError, match="far more than chance"):
        m3h_local.report(
            [replace(row, training_labels=mistakes.get(row.id)) for row in rows], Report(labelled=sample)
        )
    task = Task(name="t", labels={NERVOUS: "", "none": ""})
    plain = [prediction(row.id, row.labels[0].replace(DOOM, "none"), task=task) for row in rows]
    with pytest.raises(M3HError, match="Write none where you meant it"):
        m3h_local.report(
            plain,
            Report(labelled=[own | {"label": own["label"].replace(DOOM, "")} for own in sample]),
            task=task,
        )
    m3h_local.report(rows, Report(labelled=sample, by="forum", over="day"))
    assert "random sample" not in caplog.text
    m3h_local.report(rows, Report(labelled=truth[:200:2], by="forum"))
    assert "crowd into some parts of --by" in caplog.text


def test_a_lone_category_is_no_reference_and_a_stray_word_no_category(study):
    rows, _, sample = study
    odd = [replace(rows[0], post=rows[0].post | {"forum": "A", "created_utc": "unknown"}), *rows[1:]]
    fits = [m3h_local.report(odd, Report(regress="score ~ forum", no_images=own)) for own in (False, True)]
    assert [(own.term, own.interval is None) for own in fits[0].regression[1:]] == [
        ("forum[T.A]", True),
        ("forum[T.a]", False),
    ]
    assert [own.estimate for own in fits[0].regression] == [own.estimate for own in fits[1].regression]
    assert "T.A" not in str(fits[1].regression) and "reference for forum is b" in fits[0].methods
    with pytest.raises(M3HError, match="has 'unknown'"):
        m3h_local.report(odd, Report(regress="score ~ created_utc"))
    with pytest.raises(M3HError, match="follow from the others"):
        m3h_local.report(rows, Report(regress="score ~ Nervousness + Impending_Doom", labelled=sample))
    assert "secret" not in str(m3h_local.report(rows, Report(by="author", no_images=True)))


def test_each_post_has_the_date_of_its_own_scraper(study):
    rows = [*study[0][:3], prediction("other", post={"taken_at_timestamp": 1_500_000_000})]
    assert {own.period for own in m3h_local.report(rows, Report(over="year")).trend} == {"2017", "2024"}


def test_one_sample_serves_every_period(study):
    rows, _, sample = study
    undated = replace(rows[0], id="undated", post={"forum": "a"})
    result = m3h_local.report(
        [*rows, undated, failure("x")], Report(over="month", by="forum", labelled=sample[:80])
    )
    trend = [own for own in result.trend if own.label == NERVOUS]
    assert [own.period for own in trend if not own.split] == ["2024-01", "2024-02", "2024-03", "2024-04"]
    assert (sum(own.n for own in trend), result.undated, result.failed) == (2 * 2400, 1, 1)
    assert any(own.labelled < 10 and own.corrected_interval for own in trend)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("score ~ open('ran','w')", "runs no code"),
        ("score ~ {open('ran','w')}", "runs no code"),
        ("score ~ log(open('ran','w'))", "runs no code"),
        ("score ~ `open('ran','w')`", "no column"),
        ("score + forum", "needs one ~"),
        ("score ~ forum +", "cannot be read"),
        ("score ~ forun", "Did you mean 'forum'"),
        ("forum ~ score", "not a number"),
        ("score ~ author", "300 categories"),
        ("score ~ Nervousness + Impending_Doom", "follow from the others"),
        ("log(Nervousness) ~ score", "is a label"),
        ("score ~ log(time)", "asinh"),
    ],
)
def test_a_formula_runs_no_code_and_its_faults_are_named(study, formula, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(M3HError, match=message):
        m3h_local.report(study[0], Report(regress=formula))
    assert not list(tmp_path.iterdir())


def test_every_format_of_predictions_and_of_the_table_gives_the_same(study, tmp_path, capsys):
    rows, sample = study[0], write_rows(tmp_path / "sample.jsonl", study[2])
    asked = {"by": "forum", "over": "month", "regress": "log(score) ~ Nervousness * forum + time", "width": 5}
    expected = m3h_local.report(rows, Report(labelled=sample, **asked))
    for source, table in (("jsonl", "csv"), ("csv", "dta"), ("parquet", "tex")):
        write_predictions(path := tmp_path / f"p.{source}", rows, list(ANXIETY.labels))
        flags = [word for name, own in asked.items() for word in (f"--{name}", own)]
        with pytest.raises(SystemExit):
            main(
                map(
                    str,
                    (
                        "report",
                        path,
                        "--labelled",
                        sample,
                        "--json",
                        "--table",
                        tmp_path / f"t.{table}",
                        *flags,
                    ),
                )
            )
        assert json.loads(capsys.readouterr().out) == json.loads(json.dumps(asdict(expected)))
    for table in (pandas.read_csv(tmp_path / "t.csv"), pandas.read_stata(tmp_path / "t.dta")):
        for name in ("estimate", "low", "p", "more_labels"):
            np.testing.assert_allclose(table[name], expected.estimates()[name].astype(float))
    assert "Nervousness:forum{[}T.b{]}" in (tmp_path / "t.tex").read_text()
    with pytest.raises(M3HError, match="would be lost"):
        m3h_local.report(rows, Report(table=tmp_path / "p.csv"))


def test_the_page_shows_the_findings_and_no_column_that_was_not_asked_for(study, page, tmp_path):
    rows, _, sample = study
    rows = [replace(rows[0], post=rows[0].post | {"forum": "tiny-forum"}), *rows[1:600]]
    asked = Report(
        tmp_path / "r.html",
        by="forum",
        over="week",
        regress="score ~ Nervousness",
        cluster="author",
        labelled=sample,
    )
    result = m3h_local.report(rows, asked)
    page.goto(asked.path.as_uri())
    assert float(cells(page, "#coefficient-table")[NERVOUS][0]) == pytest.approx(
        result.regression[1].estimate, rel=0.01
    )
    assert page.locator(
        "svg[aria-label*='over time']"
    ).count() == 1 and "clustered by author" in page.inner_text("#methods-text")
    assert "secret" not in asked.path.read_text() and "tiny-forum" in asked.path.read_text()
    m3h_local.report(rows, replace(asked, no_images=True, table=tmp_path / "t.csv"))
    assert "tiny-forum" not in asked.path.read_text() + (tmp_path / "t.csv").read_text()


@pytest.mark.parametrize(
    "cell",
    [
        1717200000,
        "1717200000.0",
        1717200000123,
        "2024-06-01",
        "2024-06-01 13:00:00",
        "2024-05-31T22:00:00-04:00",
        "2024-06-01T00:00:00.000Z",
        "2024-06-01 00:10:00 UTC",
        45444,
        "45444,5",
        "20240601",
        "2024/6/1",
        "Sat Jun 01 20:19:24 +0000 2024",
        "1-Jun-24",
    ],
)
def test_dates_are_read_as_they_are_written(cell):
    assert days_of([cell, "", "NA"], "date") == [date(2024, 6, 1), None, None]


def test_day_and_month_are_never_guessed():
    assert (
        days_of(["01/06/2024", "13/06/2024 10:00"], "d")[0]
        == days_of(["6/1/24", "6/13/24"], "d")[0]
        == date(2024, 6, 1)
    )
    assert days_of(["01.06.2024"], "d", day_first=True) == [date(2024, 6, 1)]
    for cells_, message in [
        (["01/06/2024"], "--day-first"),
        (["13/01/2024", "01/13/2024"], "no one order"),
        (["1.72E+09"], "not read"),
        (["soon"], "not read"),
    ]:
        with pytest.raises(M3HError, match=message):
            days_of(cells_, "d")


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.dates(date(2001, 1, 1), date(2090, 1, 1)), st.text("0129/-:.T+e ", max_size=14))
def test_a_date_survives_every_form_and_other_text_is_a_date_or_an_error(day, text):
    seconds = (day - date(1970, 1, 1)).days * 86_400 + 5
    assert (
        days_of([seconds, 1000 * seconds, day.isoformat(), (day - date(1899, 12, 30)).days], "d") == [day] * 4
    )
    assert date.fromisoformat(period_of(day, "week")).weekday() == 0
    try:
        assert isinstance(days_of([text], "d")[0], date | None)
    except M3HError as error:
        assert "column d" in str(error)
