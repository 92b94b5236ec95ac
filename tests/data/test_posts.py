"""What comes with a meme goes through to its prediction."""

import csv
import json
import lzma
from datetime import datetime

import datasets
import pandas
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import settings as trials
from hypothesis import strategies as st
from PIL import Image

from m3h_local import M3HError, Predictions, Source, limits, load_settings
from m3h_local.data.exports import as_written, check_output_file, inert, write_predictions
from m3h_local.data.posts import PostFields
from m3h_local.data.sources import load
from m3h_local.data.tables.read import zstd
from tests.support.invented import read_rows, write_rows
from tests.support.reporting import ANXIETY, prediction

SETTINGS = load_settings("cpu")


def read(data, settings=SETTINGS, **options):
    return load(Source(data, **options), ANXIETY, settings).memes


def saved(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (4, 4)).save(folder / name)
    return folder


@pytest.mark.parametrize("form", ["dicts", "frame", "dataset", "parquet"])
def test_every_other_column_is_carried_as_a_plain_value(tmp_path, caplog, form):
    plain = {"label": "NV", "caption": "so me", "status": "live", "score": -5, "ratio": 0.5, "nsfw": False}
    odd = {"user": 2**53 + 1, "tags": ["a", "b"], "gap": float("nan"), "at": datetime(2024, 1, 2, 3, 4)}
    rows = [{"id": "a", "ocr_text": "b", "reasoning": "c", **plain, **odd, "media": {"x": 1}, "raw": b"\0"}]
    pandas.DataFrame(rows).to_parquet(tmp_path / "t.parquet")
    forms = {"frame": pandas.DataFrame, "dataset": datasets.Dataset.from_list, "dicts": list}
    (meme,) = read(forms[form](rows) if form in forms else tmp_path / "t.parquet")
    assert meme.post == plain | {
        "user": "9007199254740993",
        "tags": "a; b",
        "gap": None,
        "at": "2024-01-02T03:04:00",
    }
    assert len(caplog.records) == 1 and "(media, raw)" in caplog.text


def test_a_csv_s_cells_stay_the_text_that_they_were(tmp_path):
    (tmp_path / "t.csv").write_text(",text,user,score,flair\n0,a,0012,1.50,NA\n")
    assert read(tmp_path / "t.csv")[0].post == {"user": "0012", "score": "1.50", "flair": "NA"}


def test_text_that_is_read_again_belongs_to_the_post():
    assert read([{"caption": "a"}], SETTINGS.updated({"redo": "ocr"}))[0].post == {"caption": "a"}


def test_posts_keep_to_their_limits(monkeypatch, caplog):
    monkeypatch.setattr(limits, "POST_FIELDS", 2)
    rows = [
        {"text": "a", "page": "x" * limits.POST_CHARACTERS, "b": 1},
        {"text": "a", "c": 2, "d": 3, "b": 4},
    ]
    assert [meme.post for meme in read(rows)] == [{"b": 1}, {"c": 2, "b": 4}]
    assert "over 32,000 characters (page) or come after the first 2 fields (d)" in caplog.text


LETTERS = st.sampled_from("a é😀\ud83d\n")
scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(LETTERS) | st.binary()


@trials(max_examples=50, derandomize=True, deadline=None)
@given(st.dictionaries(st.text(LETTERS), st.recursive(scalars, st.lists, max_leaves=3), max_size=3))
def test_any_post_can_be_written_as_json_and_is_plain_for_good(fields):
    post = PostFields().plain(fields)
    assert (
        PostFields().plain(json.loads(json.dumps(post, allow_nan=False, ensure_ascii=False).encode())) == post
    )


@trials(derandomize=True, deadline=None)
@given(st.text("'=-+@ 5.a\t"))
def test_any_cell_comes_back_as_it_was_and_none_is_a_formula(cell):
    assert as_written(written := inert(cell)) == cell
    assert not written.lstrip(" ").startswith(tuple("=+-@\t")) or float(written) <= 0


POSTS = [
    {"status": "rejected", "label": "ID", "score_x": "-5", "=sum": "=1+1", "post": "'-1", "post.id": "007"},
    {"status": "live", "label": "EW", "score_x": "3", "=sum": "b", "post": "猫", "post.id": "8"},
]


@pytest.mark.parametrize("suffix", [".jsonl", ".csv", ".parquet", "frame"])
def test_predictions_come_back_with_the_posts_that_they_carried(tmp_path, caplog, suffix):
    rows = Predictions(prediction(at, post=post, post_text="a title") for at, post in enumerate(POSTS))
    if suffix != "frame":
        write_predictions(tmp_path / f"p{suffix}", rows, list(ANXIETY.labels))
        check_output_file(tmp_path / f"p{suffix}", None)
    memes = read(rows.to_pandas() if suffix == "frame" else tmp_path / f"p{suffix}")
    assert [(own.post, own.post_text, own.labels) for own in memes] == [
        (post, "a title", ("Nervousness",)) for post in POSTS
    ]
    assert not caplog.records


def test_each_field_is_a_column_after_ours(tmp_path):
    posts = [
        {"status": "live", "=n": "-5", "up": 1, "ratio": 1, "edited": False},
        {"ratio": 0.5, "edited": 7},
    ]
    rows = Predictions(prediction(at, post=post) for at, post in enumerate([*posts, None]))
    for suffix in ("csv", "parquet", "jsonl"):
        write_predictions(tmp_path / f"p.{suffix}", rows, list(ANXIETY.labels))
    header, first, *_ = csv.reader((tmp_path / "p.csv").read_text("utf-8-sig").splitlines())
    assert (header[-5:], first[-5:-3]) == (["post.status", "'=n", "up", "ratio", "edited"], ["live", "-5"])
    table, frame = pyarrow.parquet.read_table(tmp_path / "p.parquet"), rows.to_pandas()
    assert list(map(str, table.schema.types[-5:])) == ["string", "string", "int64", "double", "string"]
    assert table.column_names[-5:] == list(frame)[-5:] == ["post.status", "=n", "up", "ratio", "edited"]
    assert "post" not in (*header, *table.column_names, *frame) and frame["status"][0] == "ok"
    assert [row["post"] for row in read_rows(tmp_path / "p.jsonl")] == [*posts, None]


def test_corrections_have_no_post():
    row = {"id": "a", "labels": ["NV"], "review": "changed", "decided_at": "2024", "format_version": 3}
    assert read([row | {"ocr_text": "a", "image_hash": None}])[0].post == {}


def test_each_scraper_s_sidecars_are_read(tmp_path, caplog):
    day = "2024-01-02_03-04-05_UTC"
    saved(tmp_path, "a.png", f"i/{day}_1.jpg", f"i/{day}_2.jpg", "k/b.png", "m/c.png")
    (tmp_path / "a.png.json").write_text('{"id": "p1", "text": "posted", "caption": "too", "num": 0}')
    node = {
        "id": "31",
        "shortcode": "Cx",
        "taken_at_timestamp": 1704164645,
        "owner": {"username": "someone"},
        "edge_media_to_caption": {"edges": [{"node": {"text": "so me"}}]},
        "edge_media_preview_like": {"count": 7},
        "edge_media_to_comment": {"count": 0},
    }
    (tmp_path / "i" / f"{day}.json.xz").write_bytes(
        lzma.compress(json.dumps({"node": node}).encode(), preset=0)
    )
    index = {"https://pictures.test/b": {"filename": "b.png", "success": True, "post_ids": [1, 2]}}
    (tmp_path / "k" / ".metadata.json").write_text(json.dumps(index))
    (tmp_path / "m" / "c.png.json").write_text('{"likes": 1}')
    (tmp_path / "m" / "metadata.csv").write_text("file_name,forum\nc.png,cats\n")
    memes = {meme.id: meme for meme in read(tmp_path)}
    flat = {"id": "31", "shortcode": "Cx", "taken_at_timestamp": 1704164645, "username": "someone"}
    assert {name: meme.post for name, meme in memes.items()} == {
        "a.png": {"id": "p1", "text": "posted", "caption": "too", "num": 0},
        **{f"i/{day}_{n}.jpg": flat | {"caption": "so me", "likes": 7, "comments": 0} for n in (1, 2)},
        "k/b.png": {"url": "https://pictures.test/b", "post_ids": "1; 2"},
        "m/c.png": {"likes": 1, "forum": "cats"},
    }
    assert not any(meme.ocr_text or meme.ocr_source for meme in memes.values())
    assert "Skipped" not in caplog.text


def test_a_damaged_sidecar_costs_only_its_post(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(limits, "SIDECAR_BYTES", 5000)
    sidecars = {
        "a.png.json": b'{"likes": 1}',
        "b.png.json": b'{"likes": ',
        "c.png.json": b"[" * 4000,
        "d.json.xz": lzma.compress(b'{"likes": 1}' + b" " * 5000, preset=0),
        "e.json.xz": lzma.compress(b'{"likes": 1}', preset=0)[:-20],
        ".metadata.json": b'{"link": 5}',
    }
    saved(tmp_path, *(f"{name}.png" for name in "abcde"))
    for name, content in sidecars.items():
        (tmp_path / name).write_bytes(content)
    assert [meme.post for meme in read(tmp_path)] == [{"likes": 1}, {}, {}, {}, {}]
    assert len(caplog.records) == 1 and "Could not read 5 sidecars" in caplog.text


def reddit(name, url=None, **more):
    link = url or f"https://forum.test/r/x/comments/{name}/so_me/"
    return {"id": name, "title": "this is so me today", "thumbnail": "self", "url": link, **more}


@pytest.mark.parametrize("name", ["posts.jsonl", "r_x_posts.jsonl.zst", "x_submissions.zst"])
@pytest.mark.parametrize("text_posts", [1, 9])
def test_a_reddit_dump_joins_its_downloads(tmp_path, caplog, name, text_posts):
    rows = [
        reddit("p1", "https://pictures.test/xyz.png"),
        reddit("p2", "https://pictures.test/p2s.png"),
        reddit("p3"),
        reddit("p4", "https://pictures.test/p4s.png"),
        reddit("p5", media_metadata={"m1": {}, "m2": {}}),
        *(reddit(f"gone{n}", f"https://pictures.test/gone{n}.png") for n in range(3)),
        *(reddit(f"text{n}") for n in range(text_posts)),
    ]
    files = ["xyz.png", "p2 So me. Really.jpg", "p3 01 Us.jpg", "p3 02 Us.png", "p4.png", "m1.png", "m2.png"]
    folder = saved(tmp_path / "downloads", *(f"reddit/{own}" for own in (*files, "p33 Stray.png")))
    path = write_rows(tmp_path / name, rows)
    if name.endswith(".zst"):
        packer = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 28})
        path.write_bytes(packer.compress(path.read_bytes()) + packer.flush())
    memes = read(path, images=folder)
    assert [meme.id for meme in memes] == ["p1", "p2", "p3_1", "p3_2", "p4", "p5_1", "p5_2"]
    assert [meme.image for meme in memes] == [str(folder / "reddit" / own) for own in files]
    assert memes[3].post == rows[2] and not any(meme.ocr_source or meme.image_error for meme in memes)
    assert f"Left out {3 + text_posts} posts with no picture" in caplog.text
    assert "Left out 1 picture that no post" in caplog.text


def test_a_4cat_export_joins_by_its_index(tmp_path):
    folder = saved(tmp_path / "downloads", "f1.png", "f2.png")
    index = {
        "https://pictures.test/1": {"filename": "f1.png", "success": True, "post_ids": [11, 12]},
        "https://pictures.test/2": {"files": [{"filename": "f2.png"}], "post_ids": ["12"]},
        "https://pictures.test/3": {"filename": None, "success": False, "post_ids": ["13"]},
    }
    (folder / ".metadata.json").write_text(json.dumps(index))
    (tmp_path / "t.csv").write_text(
        "id,body,image_file\n" + "".join(f"{n},this is so me today,IMG_{n}.png\n" for n in (11, 12, 13))
    )
    assert [(own.id, own.image[-6:], own.ocr_text) for own in read(tmp_path / "t.csv", images=folder)] == [
        ("11", "f1.png", ""),
        ("12_1", "f1.png", ""),
        ("12_2", "f2.png", ""),
    ]


@pytest.mark.parametrize("column", ["image", "saved_as"])
def test_a_post_that_names_a_missing_file_still_fails(tmp_path, column):
    rows = [{"id": name, "title": "so me", column: name and f"{name}.png"} for name in ("a", "b", "")]
    found, lost = read(rows, images=saved(tmp_path, "a.png"))
    assert found.image and lost.image_error.endswith("looked for b.png")


def test_a_join_that_finds_no_picture_or_has_rounded_ids_is_refused(tmp_path):
    folder = saved(tmp_path, "xyz.png")
    with pytest.raises(M3HError, match=r"No post of .* has its picture in"):
        read([reddit("p1")], images=folder)
    with pytest.raises(M3HError, match="rounded the ids"):
        read(
            [reddit("p1", "https://a.test/xyz.png"), reddit("1.5E+18", "https://a.test/b.png")], images=folder
        )
