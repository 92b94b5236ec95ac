import json
import re

import pytest

from m3h_local import M3HError, compare, prepare
from m3h_local.classifier.classifier import Classifier
from m3h_local.experiments.results import Difference
from m3h_local.experiments.verdicts import Judgement
from tests.support.invented import anxiety_rows, depression_rows, draw_caption, source_rows, write_rows
from tests.support.reporting import cells
from tests.support.teacher_server import completion


@pytest.fixture
def compared(configure, tmp_path):
    def run(sources, *, head="linear", task="anxiety", test=None, **options):
        def tables(named, split):
            return {
                name: write_rows(tmp_path / f"{split}-{name}.jsonl", rows) if isinstance(rows, list) else rows
                for name, rows in named.items()
            }

        return compare(
            tables(sources, "training"),
            task=task,
            test=test and tables(test, "test"),
            settings=configure({"classifier.head": head}),
            **{"out": tmp_path / "out", "seeds": 1, "folds": 3} | options,
        )

    return run


@pytest.mark.slow
def test_the_command_tells_a_worse_source_from_one_that_can_replace_the_first(m3h, tmp_path):
    kinds = {"teacher": "telling", "small": "vague", "twin": "telling"}
    rows = {name: source_rows(kind)[:: 1 if name == "teacher" else -1] for name, kind in kinds.items()}
    sources = [f"--source={name}={write_rows(tmp_path / f'{name}.jsonl', rows[name])}" for name in rows]
    result = m3h(
        "compare", "--task=anxiety", "--head=linear", "--seeds=1", *sources, "--out", tmp_path / "out"
    )
    found = json.loads((tmp_path / "out" / "comparison.json").read_text())
    assert (result.code, found["n"], found["verdict"]) == (0, 36, "worse")
    assert found["scores"]["teacher"] == found["scores"]["twin"] == 1
    assert max(found["scores"]["small"], found["scores"]["none"]) < 0.5
    assert found["differences"]["twin"]["interval"] == [0, 0]
    assert "Replaceable. With twin in place of teacher" in result.out
    assert found["gains"]["teacher"]["macro_f1"] == pytest.approx(1 - found["scores"]["none"])
    assert found["matrix"]["teacher"]["none"] == found["scores"]["none"]
    assert found["matrix"]["teacher"]["small"] < 0.5 < found["matrix"]["teacher"]["twin"]
    assert len(found["disagreements"]) > 18


@pytest.mark.parametrize("head", ["linear", "blend"])
@pytest.mark.slow
def test_arms_differ_in_their_reasoning_alone(compared, monkeypatch, head):
    fits, fit = [], Classifier.fit

    def watched(rows, settings, *rest, **more):
        training, validation = rows.training, rows.validation
        seen = [
            [(meme.id, meme.ocr_text, meme.labels) for meme in part.memes] for part in (training, validation)
        ]
        fits.append((settings.seed, seen, training.memes[0].reasoning_source))
        return fit(rows, settings, *rest, **more)

    monkeypatch.setattr(Classifier, "fit", watched)
    sources = {"a": source_rows("telling", 6), "b": anxiety_rows(6)[::-1]}
    for _ in range(2):
        compared(sources, head=head, text_from="b", folds=2)
    assert [source for *_, source in fits] == ["a", "a", "b", "b", "", ""]
    assert [own[:2] for own in fits[:2]] * 3 == [own[:2] for own in fits]
    assert {text for _, text, _ in fits[0][1][0]} <= {row["text"] for row in sources["b"]}


def test_a_comparison_converts_to_pandas(compared):
    result = compared({"a": source_rows("telling"), "b": source_rows("vague")})
    frame = result.to_pandas().set_index("source")
    assert frame["macro_f1"].to_dict() == result.scores
    assert frame["difference.verdict"]["b"] == result.verdict


def test_a_given_test_split_fills_the_matrix(compared):
    result = compared(
        {"a": source_rows("telling"), "b": source_rows("misleading")},
        test={"b": source_rows("misleading", 14)[36:], "a": source_rows("telling", 14)[36:]},
    )
    assert (result.n, result.protocol.partition(",")[0]) == (6, "the linear head on the test set")
    assert [result.matrix[one][other] for one in "ab" for other in "ab"] == [1, 0, 0, 1]


def test_rows_that_do_not_match_are_reported(compared, caplog):
    first, second = source_rows("telling"), source_rows("vague")
    first[0]["label"], second[1]["label"], second[2]["id"] = "Unknown", "Nervousness", "stray"
    result = compared({"a": first, "b": second})
    assert result.n == 33
    assert {row.id: row.reason for row in result.left_out_rows} == {
        "N0": "ignored label Unknown",
        "D0": "labelled otherwise in b",
        "I0": "not in b",
        "stray": "not in a",
    }
    assert "not in a: stray" in caplog.text


def test_a_profile_counts_sections_refusals_and_the_topic(compared):
    rows = source_rows("vague", 4)
    rows[0]["reasoning"], rows[1]["reasoning"] = "I’m sorry, I can’t help with this.", ""
    rows[2]["reasoning"] = "Mental State: Anxiety, and unable to rest."
    result = compared({"a": rows})
    profile = result.sources["a"]
    assert (result.n, result.verdict) == (12, result.differences["none"].verdict)
    assert (profile.complete, profile.sections["mental_state"]) == (9 / 12, 10 / 12)
    assert (profile.words, profile.names_topic, profile.seconds) == ((9 * 4 + 5) / 10, 1 / 10, None)
    assert {label for label, number in profile.refusals.items() if number} == {"Nervousness"}
    assert {label for label, number in profile.missing.items() if number} == {"Difficulty Relaxing"}


@pytest.mark.slow
def test_prepared_data_brings_its_costs_refusals_and_pictures(compared, configure, teacher, tmp_path):
    rows = anxiety_rows(4)
    for width, row in enumerate(rows, start=200):
        row["image"] = draw_caption(tmp_path / f"{width}.png", "", (width, 50)).name
    table, teacher.script[202] = write_rows(tmp_path / "t.jsonl", rows), [completion(None, refusal="No.")]
    folders = {
        engine: prepare(
            table,
            task="anxiety",
            out=tmp_path / engine,
            settings=configure({"reasoner.engine": engine, "redo": "reasoning"}),
        ).folder
        for engine in ("openai", "local")
    }
    result = compared(folders)
    remote, local = result.sources.values()
    assert (result.n, remote.tokens, remote.refusals["Impending Doom"]) == (12, 120, 1)
    assert (local.tokens, local.seconds is None, sum(local.refusals.values())) == (None, False, 0)
    assert (tmp_path / "out" / "ratings.html").read_text().count("data:image/jpeg") == 11


@pytest.mark.slow
def test_several_labels_a_meme_are_compared_and_self_harm_stays_closed(compared, page, tmp_path):
    rows = [row | {"reasoning": "Mental State: Low."} for row in depression_rows(4)]
    for row in rows[::2]:
        row["meme_depressive_categories"].append("Self-Harm")
    assert compared({"a": rows}, task="depression", rated=24).scores["a"] > 0.6
    page.goto((tmp_path / "out" / "ratings.html").as_uri())
    assert (page.locator("blockquote").count(), page.locator("[inert] blockquote").count()) == (24, 12)
    page.check("#unblur")
    assert page.locator("[inert]").count() == 0


@pytest.mark.slow
def test_the_page_shows_disagreements_side_by_side_and_text_as_text(compared, page, tmp_path):
    markup = '</script><img src="x" onerror="alert(1)">{{ 7 }}'
    first = [row | {"text": f"{row['text']} {markup} {n}"} for n, row in enumerate(source_rows("telling"))]
    result = compared({"<b>a": first, "b": source_rows("vague")})
    page.goto((tmp_path / "out" / "comparison.html").as_uri())
    assert page.locator("article").count() == len(result.disagreements) > 0
    assert sum(int(memes) for memes, _ in cells(page, "#tally").values()) == len(result.disagreements)
    assert page.evaluate("document.documentElement.scrollHeight") < 3000
    page.set_viewport_size({"width": 800, "height": 800})
    page.locator("#tally a").first.click()
    headings = page.locator("article").first.locator("h3")
    labels = result.disagreements[key := headings.first.inner_text()]
    assert [re.sub(r" \((right|wrong)\)", "", text) for text in headings.all_inner_texts()] == [
        key,
        *(f"{name}: {own[0]}" for name, own in labels.items()),
    ]
    assert len({heading.bounding_box()["y"] for heading in headings.all()[1:]}) == 1
    assert markup in page.locator("blockquote").first.inner_text()
    assert page.locator("img, b").count() == 0


@pytest.mark.parametrize(
    ("change", "interval", "verdict", "rows"),
    [
        (0.0, (-0.019, 0.02), "replaceable", None),
        (-0.05, (-0.08, -0.021), "worse", None),
        # Surely lower, but perhaps by less than the margin.
        (-0.03, (-0.05, -0.01), "inconclusive", 8200),
        (0.0, (-0.04, 0.04), "inconclusive", 8200),
        (-0.02, (-0.04, 0.0), "inconclusive", None),
    ],
)
def test_a_verdict_rests_on_the_whole_interval(change, interval, verdict, rows):
    judged = Judgement.of(Difference("a", change, interval), margin=0.02, rows=1000)
    assert (judged.verdict, judged.rows_needed) == (verdict, rows)


def without(rows, column):
    return [{name: cell for name, cell in row.items() if name != column} for row in rows]


ROWS = source_rows("telling", 4)


@pytest.mark.parametrize(
    ("sources", "options", "message"),
    [
        ({"none": ROWS}, {}, "added for you"),
        ({"a": ROWS, "b": ROWS}, {"test": {"a": ROWS}}, "once for each of a, b"),
        ({"llava": ROWS}, {"text_from": "lava"}, "Did you mean 'llava'"),
        ({"a": ROWS}, {"margin": 2}, "give 0.02"),
        ({"a": ROWS, "b": ROWS + ROWS[:1]}, {}, "The source b repeats the ids N0"),
        ({"a": ROWS, "b": [row | {"id": f"x{row['id']}"} for row in ROWS]}, {}, "share no labelled meme"),
        ({"a": ROWS, "b": without(ROWS, "id")}, {}, "has no id column"),
        ({"a": ROWS, "b": without(ROWS, "reasoning")}, {}, "m3h prepare"),
        ({"a": without(ROWS, "text"), "b": ROWS}, {}, "--text-from"),
    ],
)
def test_bad_input_is_named(compared, sources, options, message):
    with pytest.raises(M3HError, match=message):
        compared(sources, **options)


def test_another_comparison_is_not_overwritten_but_a_margin_may_change(compared):
    compared({"a": ROWS})
    assert compared({"a": ROWS}, margin=0.5).margin == 0.5
    with pytest.raises(M3HError, match="--force"):
        compared({"b": source_rows("vague", 4)})


@pytest.mark.slow
def test_both_pages_show_the_memes_pictures(compared, page, tmp_path):
    def pictured(rows):
        return [row | {"image": str(draw_caption(tmp_path / f"{row['id']}.png", row["id"]))} for row in rows]

    compared({"a": pictured(source_rows("telling")), "b": pictured(source_rows("vague"))})
    for name in ("comparison", "ratings"):
        page.goto((tmp_path / "out" / f"{name}.html").as_uri())
        widths = page.locator("img").evaluate_all(
            "all => Promise.all(all.map(own => own.decode().then(() => own.naturalWidth)))"
        )
        assert widths == [360] * page.locator("article").count() != []
