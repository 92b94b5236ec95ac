"""Tables and pictures as statistics packages, labelling tools, phones and other systems save them."""

import base64
import bz2
import gzip
import json
import lzma
import random
import re
import shlex
import unicodedata
from pathlib import Path

import pandas
import pyarrow
import pytest
from hypothesis import given
from hypothesis import settings as trials
from hypothesis import strategies as st
from PIL import Image

from m3h_local import M3HError, Source, inspect, limits, load_run
from m3h_local.data.images.decode import decode
from m3h_local.data.labels import split_label_cell
from m3h_local.data.sources import load
from m3h_local.tasks import Task
from tests.support.invented import anxiety_rows, draw_caption, write_rows

PETS = Task(name="pets", labels=dict.fromkeys(("cat", "dog"), ""), aliases={"1": "cat", "2": "dog"})
SEVERAL = Task(
    name="several",
    multi_label=True,
    labels=dict.fromkeys(("cat", "food", "food, drink", "C#", "hot dog", "a/b; c"), ""),
    aliases={"1": "cat", "0": "food"},
)
MARKERS = ["NA", "n/a", " NaN", "NULL", "<NA>", "\\N", ".", "#N/A", "#REF!", "#NAME?", "#DIV/0!", "Err:502"]
COMPRESSORS = {
    ".gz": gzip.compress,
    ".bz2": bz2.compress,
    ".xz": lzma.compress,
    ".zst": lambda content: pyarrow.compress(content, "zstd", asbytes=True),
}


@pytest.fixture
def read(settings):
    return lambda data, task=PETS, **options: load(Source(data, **options), task, settings).memes


@pytest.fixture
def inspected(settings):
    return lambda data, task=PETS, **options: inspect(Source(data, **options), task=task, settings=settings)


def saved(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize("marker", MARKERS)
def test_a_marker_of_no_value_reads_as_a_blank_does(read, tmp_path, marker):
    picture = str(draw_caption(tmp_path / "a.png", "a"))

    def rows(blank):
        return [
            dict.fromkeys(("id", "text", "label", "reasoning", "ocr_source"), blank) | {"image": picture},
            {"image": blank, "text": "a", "label": "cat", "mental_state": blank},
        ]

    assert read(rows(marker)) == read(rows(""))
    marks = [{"text": "a", "cat": cat, "food": marker} for cat in (marker, "0", "1,0")]
    assert [meme.labels for meme in read(marks, SEVERAL)] == [(), (), ("cat",)]


def test_a_word_for_no_value_can_be_a_caption_or_a_label(read):
    task = Task(name="regions", labels={"NA": "North America", "EU": "Europe"})
    rows = [
        {"text": "NA", "label": "na"},
        {"text": "None", "label": "None"},
        {"text": "#REF!", "label": "NaN"},
    ]
    found = [(meme.ocr_text, meme.labels) for meme in read(rows, task)]
    assert found == [("NA", ("na",)), ("None", ("None",)), ("", ())]


def test_a_caption_that_a_spreadsheet_destroyed_is_read_again(read, tmp_path):
    row = {"image": str(draw_caption(tmp_path / "a.png", "a")), "ocr_text": "#NAME?", "ocr_source": "paddle"}
    assert [(meme.ocr_text, meme.ocr_source) for meme in read([row])] == [("", "")]


@pytest.mark.parametrize(
    ("cell", "task", "names"),
    [
        ("1.0", PETS, ("1",)),
        ("2,00", PETS, ("2",)),
        ("1.5", PETS, ("1.5",)),
        ("1,0", SEVERAL, ("1", "0")),
        ("[1.0, 0.0]", SEVERAL, ("1", "0")),
        ("[nan]", SEVERAL, ()),
        ("cat/food", SEVERAL, ("cat", "food")),
        ("hot dog cat", SEVERAL, ("hot dog", "cat")),
        ("cat/fod", SEVERAL, ("cat/fod",)),
    ],
)
def test_codes_and_loose_separators(cell, task, names):
    assert split_label_cell(cell, task) == names


@trials(max_examples=200, derandomize=True, deadline=None)
@given(
    st.lists(st.sampled_from(list(SEVERAL.labels)), min_size=1, unique=True),
    st.sampled_from([",", ", ", ";", " ; ", "|", "#", "\n", "\t"]),
)
def test_any_labels_survive_any_separator(labels, separator):
    assert split_label_cell(separator.join(labels), SEVERAL) == tuple(labels)


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
@pytest.mark.parametrize(
    ("column", "kept", "refused"),
    [
        ("answer", "accept", "reject"),
        ("answer", "accept", "ignore"),
        ("AssignmentStatus", "Submitted", "Rejected"),
        ("Reject", None, "careless"),
        ("ASSIGNMENT:status", "APPROVED", "EXPIRED"),
        ("Status", "AWAITING REVIEW", "TIMED-OUT"),
        ("pet.responses.status", "['submitted']", "['discarded']"),
        ("was_cancelled", False, True),
        ("Skipped", 0, 1),
        ("_tainted", "false", "true"),
    ],
)
def test_refused_work_is_left_out_and_counted(inspected, tmp_path, suffix, column, kept, refused):
    frame = pandas.DataFrame({"text": ["a", "b"], "label": ["cat", "dog"], column: [kept, refused]})
    (frame.to_csv if suffix == ".csv" else frame.to_parquet)(tmp_path / f"t{suffix}")
    found = inspected(tmp_path / f"t{suffix}")
    assert found.labels == {"cat": 1, "dog": 0}
    assert [(row.id, column in row.reason) for row in found.left_out_rows] == [("2", True)]


def test_a_label_may_be_named_like_a_verdict(read):
    task = Task(name="replies", labels={"accepted": "", "rejected": ""})
    assert read([{"text": "a", "accepted": 0, "rejected": 1}], task)[0].labels == ("rejected",)
    by_answer = read([{"text": "a", "answer": "rejected"}], task, columns={"labels": "answer"})
    assert by_answer[0].labels == ("rejected",)


@pytest.mark.slow
def test_a_run_records_the_refused_work_that_it_did_not_learn(m3h, tmp_path):
    rows = [row | {"answer": "accept"} for row in anxiety_rows(4)]
    table = write_rows(tmp_path / "t.jsonl", [*rows, rows[0] | {"id": "no", "answer": "reject"}])
    assert not m3h(
        "train", "--task", "anxiety", "--train", table, "--head", "linear", "--out", tmp_path / "r"
    ).code
    assert load_run(tmp_path / "r").manifest.left_out == {"its answer is reject": 1}


def test_label_studio_s_skipped_tasks_are_counted_and_imported_labels_are_no_answers(inspected, tmp_path):
    answer = {"result": [{"from_name": "pet", "type": "choices", "value": {"choices": ["dog"]}}]}
    given = [[answer], [answer | {"was_cancelled": True}], [answer | {"last_action": "rejected"}], []]
    tasks = [
        {"id": n, "data": {"text": "a", "labels": "cat"}, "annotations": own} for n, own in enumerate(given)
    ]
    found = inspected(saved(tmp_path / "t.json", json.dumps(tasks)))
    assert (found.labels, list(found.left_out.values())) == ({"cat": 0, "dog": 1}, [1, 1, 1])


@pytest.mark.parametrize(
    ("mark", "imported", "answer"),
    [
        ("annotation_id", "labels", "my choice"),
        ("lead_time", "labels", "label"),
        ("unfamiliar", "labels", "fixed"),
    ],
)
def test_imported_labels_never_beat_a_person_s_answers(read, mark, imported, answer):
    rows = [{"text": "a", imported: "cat", mark: 2, "annotator": 2} for _ in range(60)]
    assert len(read([row | {answer: "Cat"} for row in rows])) == 60
    rows[-1][answer] = "dog"
    with pytest.raises(M3HError, match="has labels in both") as refusal:
        read(rows)
    flag = shlex.split(re.search(r"Pass (.*?) or ", str(refusal.value))[1])[1]
    assert read(rows, columns=dict([flag.split("=")]))[-1].labels == ("dog",)


def test_a_table_of_one_s_own_may_keep_each_coder_s_labels_beside_the_final_one(read):
    assert read([{"text": "a", "first coder": "dog", "label": "cat"}])[0].labels == ("cat",)


@pytest.mark.parametrize(
    "headers",
    [
        'ResponseId,text,Q1\nResponse ID,Words,Which pet?\n"{""ImportId"":""_recordId""}",x,y\n',
        "ResponseId,text,Q1\nResponse ID,Words,Which pet?\n",
        'Q0,text,Q1\nWho?,Words,Which pet?\n"{""ImportId"":""QID0""}",x,y\n',
        "Respondent ID,text,Q1\n,Open-Ended Response,Response\n",
    ],
)
def test_a_survey_s_further_headers_are_no_memes(read, tmp_path, headers):
    found = read(saved(tmp_path / "t.csv", headers + "7,a,cat\n8,b,dog\n"), columns={"labels": "Q1"})
    assert [(meme.ocr_text, meme.labels) for meme in found] == [("a", ("cat",)), ("b", ("dog",))]


def test_prodigy_s_pictures_are_read_and_their_names_are_no_captions(read, inspected, tmp_path):
    Image.frombytes("L", (400, 400), random.Random(0).randbytes(160_000)).save(tmp_path / "a.png")
    content = (tmp_path / "a.png").read_bytes()
    address = "data:image/png;base64," + base64.b64encode(content).decode()
    assert len(address) > limits.CELL_CHARACTERS
    rows = [{"image": address, "text": "a", "meta": {"file": "a.png"}}, {"image": address[:23]}]
    whole, damaged = read(write_rows(tmp_path / "t.jsonl", rows))
    assert (whole.id, whole.ocr_text, Path(whole.image).read_bytes(), damaged.id) == (
        "a.png",
        "",
        content,
        "2",
    )
    assert inspected(tmp_path / "t.jsonl").left_out == {"the file is empty or not an image": 1}


@pytest.mark.parametrize("column", ["title", "selftext", "headline"])
@pytest.mark.parametrize("name", ["xyz.png", "p1.png"])
def test_a_scraper_s_table_needs_only_its_pictures(m3h, tmp_path, column, name):
    draw_caption(tmp_path / "scrape" / "pics" / name, "a")
    row = {"id": "p1", column: "this is so me today", "url": "https://pictures.test/xyz.png"}
    command = ("inspect", write_rows(tmp_path / "scrape" / "t.jsonl", [row]), "--task", "anxiety", "--json")
    flags = shlex.split(re.search(r"seems to need (.*)\.", m3h(*command).err)[1])
    folder = str(tmp_path / "scrape" / "pics")
    assert flags == ["--images", folder if name == "xyz.png" else "DIR"]
    found = json.loads(m3h(*command, "--images", folder).out)
    assert (found["with_text"], found["with_image"]) == (0, 1)


def test_a_post_s_title_is_not_proposed_as_the_text_of_a_table_with_ids(read):
    with pytest.raises(M3HError, match="or with ids and --images"):
        read([{"post_id": "p1", "title": "this is so me today"}])


@pytest.mark.parametrize("rounded", ["1.23457E+18", "1,23457E+18", 1.2345678901234568e18])
def test_rounded_ids_find_no_picture_and_join_no_table(read, settings, tmp_path, rounded):
    draw_caption(tmp_path / "pics" / "1234567890123456789.png", "a")
    with pytest.raises(M3HError, match="row 1: a spreadsheet has rounded the ids"):
        read([{"id": rounded}], images=tmp_path / "pics")
    loaded = load([{"id": rounded, "text": "a"}], PETS, settings)
    with pytest.raises(M3HError, match="rounded the ids"):
        loaded.require_ids()
    assert "rounded" in read([{"id": "1234567890123450000"}], images=tmp_path / "pics")[0].image_error


def test_an_id_that_pandas_wrote_with_a_point_finds_its_picture(read, tmp_path):
    picture = draw_caption(tmp_path / "pics" / "12.png", "a")
    assert read([{"id": "12.0"}], images=picture.parent)[0].image == str(picture)


@pytest.mark.parametrize("with_folder", [False, True])
def test_case_and_accents_count_only_where_they_tell_files_apart(read, tmp_path, with_folder):
    names = [unicodedata.normalize("NFD", "Pics/Café.PNG"), "Pics/ab.png", "Pics/AB.png"]
    pictures = [str(draw_caption(tmp_path / "set" / name, "a")) for name in names]
    if Path(pictures[1]).samefile(pictures[2]):
        pytest.skip("This file system ignores case.")

    def found(*cells):
        table = write_rows(tmp_path / "set" / "t.jsonl", [{"image": cell} for cell in cells])
        return [meme.image for meme in read(table, images=tmp_path if with_folder else None)]

    assert found("pics\\café.png", *names[1:], "Pics/cafe.png") == [*pictures, None]
    with pytest.raises(M3HError, match="matches both"):
        found("Pics/Ab.png")


def test_a_phone_s_picture_is_read_whatever_its_name(read, tmp_path):
    red, blue = (Image.new("RGB", (64, 32), colour) for colour in ("red", "blue"))
    for name in ("a.HEIC", "b.jpg", "c"):
        red.save(tmp_path / name, "HEIF", save_all=True, append_images=[blue], primary_index=1)
    pictures = [decode(Path(meme.image).read_bytes()) for meme in read(tmp_path)]
    assert [own.getpixel((9, 9)) for own in pictures] == [pytest.approx((0, 0, 255), abs=8)] * 3


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.jxl", b"\xff\x0a\0\0", "JPEG XL"),
        ("a.mp4", b"\0\0\0\x20ftypisom", "a video"),
        ("a.svg", b"<svg/>", "SVG"),
        ("a.xcf", b"gimp", "not an image"),
    ],
)
def test_a_file_that_is_there_is_never_called_missing(inspected, tmp_path, name, content, cause):
    draw_caption(tmp_path / "pics" / "b.png", "b")
    for own in (name, "b" + name[1:]):
        saved(tmp_path / "pics" / own, content)
    found = inspected([{"image": name}, {"id": "a"}, {"id": "b"}], images=tmp_path / "pics")
    assert (found.with_image, [cause in row.reason for row in found.left_out_rows]) == (1, [True, True])


TEXT_TABLES = {
    "t.csv": "text|label\r\ncafé ☕|cat\r\nb|dog\r\n",
    "t.txt": "text\tlabel\ncafé ☕\tcat\nb\tdog\n",
    "t.ndjson": '{"text": "café ☕", "label": "cat"}\n{"text": "b", "label": "dog"}\n',
    "lines.json": '{"text": "café ☕", "label": "cat"}\n{"text": "b", "label": "dog"}\n',
    "t.json": '[{"text": "café ☕", "label": "cat"},\n{"text": "b", "label": "dog"}]',
}


@pytest.mark.parametrize("name", TEXT_TABLES)
def test_compression_and_a_byte_order_mark_change_nothing(read, tmp_path, name):
    for encoding in ("utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"):
        for suffix, compress in {"": bytes, **COMPRESSORS}.items():
            path = saved(tmp_path / (name + suffix), compress(f"\ufeff{TEXT_TABLES[name]}".encode(encoding)))
            assert [(own.ocr_text, *own.labels) for own in read(path)] == [("café ☕", "cat"), ("b", "dog")]


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_a_compressed_table_is_held_to_the_limits_and_must_be_whole(read, tmp_path, monkeypatch, suffix):
    content, path = COMPRESSORS[suffix](b"text\n" + b"a\n" * 5000), tmp_path / f"t.csv{suffix}"
    for damaged in (content[:-9], b"text\nnot compressed at all\n"):
        with pytest.raises(M3HError, match="cannot be read"):
            read(saved(path, damaged))
    for limit, unit in (("TABLE_ROWS", "lines"), ("TABLE_BYTES", "bytes unpacked")):
        monkeypatch.setattr(limits, limit, 1000)
        with pytest.raises(M3HError, match=f"limit of 1,000 {unit}"):
            read(saved(path, content))


@pytest.mark.parametrize(
    ("name", "advice"), [("a.zip", "Unpack it"), ("a.tar.gz", "Unpack it"), ("a.xml", "ImageNet 1.0")]
)
def test_a_file_that_is_not_read_says_what_to_give_instead(read, tmp_path, name, advice):
    with pytest.raises(M3HError, match=advice):
        read(saved(tmp_path / name, "x"))
    with pytest.raises(M3HError, match="unpack it"):
        read([{"id": "a"}], images=tmp_path / name)
