import json

import pytest

from m3h_local import M3HError, ratings
from m3h_local.cli import main
from m3h_local.records import Meme, Sections
from m3h_local.reports.rating_page import write_rating_page


def saved(path, rater, values, **more):
    items = [
        {"id": str(number), "source": "a", "section": "mental_state", "rating": value}
        for number, value in enumerate(values)
    ]
    header = {"format": "m3h-ratings", "format_version": 1, "comparison": "c", "sample": "s", "rater": rater}
    path.write_text(json.dumps(header | {"ratings": items} | more))
    return path


def labelled(path, cells):
    path.write_text("ID,Label\n" + "".join(f"{key},{cell}\n" for key, cell in cells))
    return path


def printed(capsys, *arguments):
    with pytest.raises(SystemExit) as exit_:
        main(["ratings", *map(str, arguments)])
    assert exit_.value.code == 0
    return capsys.readouterr().out


@pytest.mark.slow
def test_blind_ratings_survive_a_reload_and_come_back_under_their_sources(page, tmp_path, capsys):
    by_source = {
        source: [Meme(f"é{n}", group=str(n), sections=Sections(word, "", "</script>")) for n in range(12)]
        for source, word in (("teacher", "Fine."), ("student", "Poor."))
    }
    write_rating_page(tmp_path / "ratings.html", by_source, size=8, seed=0, comparison="c")
    page.goto((tmp_path / "ratings.html").as_uri())
    assert "teacher" not in page.content()
    assert {card.locator("fieldset p").first.inner_text() for card in page.locator("article").all()} == {
        "Fine.",
        "Poor.",
    }
    for word, rating in (("Fine.", "5"), ("Poor.", "2")):
        for fieldset in page.locator("fieldset", has_text=word).all():
            fieldset.get_by_label(rating).check()
    page.reload()
    assert page.locator("output").inner_text() == "16 of 32 rated"
    page.get_by_label("Your name").fill("first")
    with page.expect_download() as download:
        page.get_by_label("Your name").press("Enter")
    download.value.save_as(tmp_path / "saved.json")
    assert json.loads(printed(capsys, tmp_path / "saved.json", "--json"))["distributions"] == {
        "student": {"cause_effect": {"n": 8, "mean": 2, "counts": [0, 8, 0, 0, 0]}},
        "teacher": {"cause_effect": {"n": 8, "mean": 5, "counts": [0, 0, 0, 0, 8]}},
    }

    page.get_by_text("Next rater").click()
    page.reload()
    assert page.locator("output").inner_text() == "0 of 32 rated"


def test_raters_agree_on_the_sections_that_both_rated(tmp_path, capsys):
    files = saved(tmp_path / "a.json", "A", [1, 3, 5, 5, 2]), saved(tmp_path / "b.json", "B", [1, 4, 5, 3])
    (pair,) = ratings(files).pairs
    # Squared gaps average 5/4; paired at random they would average 5.
    assert (pair.n, pair.exact, pair.within_one, pair.kappa) == (4, 0.5, 0.75, pytest.approx(0.75))
    assert "A and B, 4 sections: 50% the same, 75% within one, weighted kappa 0.75" in printed(capsys, *files)


def test_a_second_save_replaces_the_first_and_other_comparisons_are_not_paired(tmp_path):
    result = ratings(
        [
            saved(tmp_path / "a.json", "A", [1]),
            saved(tmp_path / "a2.json", "A", [4, 4]),
            saved(tmp_path / "b.json", "B", [4, 4]),
            saved(tmp_path / "c.json", "C", [2], comparison="other"),
        ]
    )
    assert result.distributions["a"]["mental_state"].counts == [0, 1, 0, 4, 0]
    assert [(pair.raters, pair.kappa) for pair in result.pairs] == [(("A", "B"), None)]


@pytest.mark.parametrize("version", [1, 2])
def test_the_later_of_two_saves_is_kept_whatever_the_order_of_their_names(tmp_path, version):
    def at(hour):
        return (
            {"format_version": 2, "draft": "d", "saved_at": f"2026-01-01T{hour}:00:00Z"}
            if version == 2
            else {}
        )

    later = saved(tmp_path / "ratings-A (1).json", "A", [5], **at(11))
    earlier = saved(tmp_path / "ratings-A.json", "A", [1, 2], **at(10))
    for files in ([later, earlier], [earlier, later]):
        # From version 2, a rating that the later save lacks is known to have been withdrawn.
        assert ratings(files).distributions["a"]["mental_state"].counts == [0, 2 - version, 0, 0, 1]


def test_label_tables_are_joined_by_id(tmp_path, capsys):
    one = labelled(tmp_path / "a.csv", enumerate(["x", "x", "y", "y", "y", "x"]))
    other = labelled(tmp_path / "b.csv", reversed([*enumerate(["X", "y", "y", "y", ""])]))
    (pair,) = ratings([one, other]).pairs
    assert (pair.n, pair.iou, pair.kappa) == (4, 0.75, 0.5)
    assert "intersection over union 75.0%, kappa 0.50" in printed(capsys, one, other)


def test_a_label_that_one_table_alone_uses_is_named(tmp_path, caplog):
    one = labelled(tmp_path / "a.csv", enumerate(["calm", "tense", "tense"]))
    other = labelled(tmp_path / "b.csv", enumerate(["calm", "tense", "tesne"]))
    ratings([one, other])
    (notice,) = caplog.messages
    assert "b.csv uses tesne" in notice


def test_several_labels_a_meme_overlap_in_part_and_a_task_knows_its_aliases(tmp_path):
    one = labelled(tmp_path / "a.csv", enumerate(["FD; SD", "FD", "SD", "SD"]))
    other = labelled(tmp_path / "b.csv", enumerate(["Feeling Down", "FD", "Sleeping Disorder", "SD"]))
    result = ratings([one, other], task="depression")
    assert (result.iou, result.kappa) == (3.5 / 4, (1 + 0.5) / 2)


def test_bad_files_are_named(tmp_path):
    table = labelled(tmp_path / "a.csv", [(1, "x")])
    for files, message in (
        ([table], "two tables"),
        ([table, table], "two tables"),
        ([table, labelled(tmp_path / "b.csv", [(2, "x")])], "same ids"),
        ([table, labelled(tmp_path / "c.csv", [(1, "x"), (1, "y")])], "'1' two answers"),
        ([table, saved(tmp_path / "a.json", "A", [1])], "not both"),
        ([saved(tmp_path / "b.json", "A", [6])], "damaged"),
        ([saved(tmp_path / "c.json", "A", [])], "no rating"),
        ([saved(tmp_path / "d.json", "A", [1], format_version=3)], "Upgrade m3h"),
        ([tmp_path / "absent.json"], "does not exist"),
    ):
        with pytest.raises(M3HError, match=message):
            ratings(files)
