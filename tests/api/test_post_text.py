"""Posts go through the commands, and the classifier reads their titles on request."""

import pytest

from m3h_local import M3HError, evaluate, predict, prepare, train
from tests.support import codebook
from tests.support.invented import TOPICS, anxiety_rows, read_rows
from tests.support.labelling import session_for
from tests.support.reporting import saved

pytestmark = [
    pytest.mark.slow,
    pytest.mark.overrides({"classifier.head": "linear", "encoder.model": "", "reasoner.engine": "none"}),
]
TITLES = {"post_text": "title"}


def posts(per_label=8):
    """Only their titles tell their labels."""
    return [
        {"id": row["id"], "text": "me", "title": row["text"], "author": "someone_real", "label": row["label"]}
        for row in anxiety_rows(per_label)
    ]


def files_with(text, folder):
    return [path.name for path in folder.rglob("*") if path.is_file() and text.encode() in path.read_bytes()]


@pytest.fixture
def titled(configure, tmp_path):
    return train(posts(), task="anxiety", out=tmp_path / "run", settings=configure(TITLES))


def test_titles_are_read_only_on_request_and_a_run_keeps_to_its_choice(titled, configure, tmp_path, caplog):
    rows = predict(posts(1), run=titled, settings=configure())
    assert [(row.labels, row.ocr_text, row.post_text) for row in rows] == [
        ([post["label"]], "me", post["title"]) for post in posts(1)
    ]
    assert rows[0].post["author"] == "someone_real" and not files_with("someone_real", titled.folder)
    plain = train(posts(), task="anxiety", out=tmp_path / "plain", settings=configure())
    unread = predict(posts(1), run=plain, settings=configure(TITLES))
    assert unread[0].scores == unread[1].scores and unread[0].post_text is None
    assert "is not used" in caplog.text and not files_with(TOPICS["Nervousness"], plain.folder)
    assert [row.group for row in rows] == [row.group for row in unread]


def test_an_input_without_the_field_is_refused(titled, configure, tmp_path):
    rows = [{"text": "me", "Title": "a", "label": "NV"}]
    with pytest.raises(M3HError, match=r"each post's 'title'.*Did you mean 'Title'"):
        predict(rows, run=titled, settings=configure())
    with pytest.raises(M3HError, match="each post's 'title'"):
        train(from_run=titled, add=[rows], out=tmp_path / "next", settings=configure())
    assert predict([{"text": "me", "title": ""}], run=titled, settings=configure())[0].status == "ok"


def test_a_run_goes_on_with_the_titles_of_its_rows_decisions_and_corrections(
    titled, configure, out, page, tmp_path
):
    new = [{"id": name, "text": "me", "title": f"title {name}", "author": "someone_real"} for name in "ab"]
    with session_for(new[:1], out, configure(), run=titled) as session:
        session.decisions.decide(0, ("Nervousness",), "changed")
    predict(new[1:], run=titled, settings=configure(), report=tmp_path / "page.html")
    page.goto((tmp_path / "page.html").as_uri())
    page.locator("#cards form input").last.check()
    corrections = saved(page, tmp_path / "corrections.jsonl")
    assert "someone_real" not in out.read_text() + corrections.read_text()
    other = configure({"post_text": "author"})
    run = train(from_run=titled, add=[out, corrections], out=tmp_path / "next", settings=other)
    assert sorted(meme.post_text for meme in run.labelled) == sorted(row["title"] for row in posts() + new)
    assert evaluate(posts(2), run=run, settings=configure()).per_label["Impending Doom"].f1 == 1


def test_definitions_read_titles_and_prepared_data_keeps_its_posts(knowing_settings, tmp_path):
    rows = [{"text": "me", "title": row["text"], "label": row["label"]} for row in codebook.rows(1)]
    settings = knowing_settings.updated(TITLES | {"reasoner.engine": "none"})
    prepare(rows, task=codebook.TASK, out=tmp_path / "prepared", settings=settings)
    predict(tmp_path / "prepared", task=codebook.TASK, out=tmp_path / "p.jsonl", settings=settings)
    assert [(row["labels"], row["post"]) for row in read_rows(tmp_path / "p.jsonl")] == [
        ([row["label"]], {"title": row["title"], "label": row["label"]}) for row in rows
    ]
