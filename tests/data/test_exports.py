"""What labelling tools, scrapers and Hugging Face really write."""

import base64
import json
import re
import shlex
from pathlib import Path
from urllib.parse import quote

import datasets
import openpyxl
import pandas
import pytest
from hypothesis import given
from hypothesis import settings as trials
from hypothesis import strategies as st

from m3h_local import M3HError, Source, inspect, predict
from m3h_local.data.images.links import loose_name, spellings
from m3h_local.data.sources import load
from m3h_local.data.task_files import load_task
from tests.support.invented import draw_caption, write_rows

LABELS = ["Nervousness", "Impending Doom"]


@pytest.fixture
def read(settings):
    def memes(data, task="anxiety", **options):
        loaded = load(Source(data, **options), load_task(task), settings)
        loaded.require_labels()
        return loaded.memes

    return memes


def drawn(folder, *names):
    return [draw_caption(folder / name, name) for name in names]


def save(rows, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    frame = pandas.DataFrame(rows)
    write = {".csv": lambda: frame.to_csv(path, index=False), ".parquet": lambda: frame.to_parquet(path)}
    write.get(path.suffix, lambda: write_rows(path, rows))()
    return path


@pytest.mark.parametrize("name", ["metadata.csv", "metadata.jsonl", "train/metadata.parquet"])
def test_an_image_folder_takes_its_labels_and_text_from_its_metadata(read, tmp_path, caplog, name):
    home = (tmp_path / "set" / name).parent
    drawn(home, "a.png", "deep/b.png", "c.png")
    save(
        [
            {"file_name": own, "label": label, "text": own}
            for own, label in zip(("deep/b.png", "a.png"), LABELS, strict=True)
        ],
        tmp_path / "set" / name,
    )
    found = [(meme.id.removeprefix("train/"), meme.labels, meme.ocr_text) for meme in read(tmp_path / "set")]
    assert found == [
        ("deep/b.png", ("Nervousness",), "deep/b.png"),
        ("a.png", ("Impending Doom",), "a.png"),
        ("c.png", (), ""),
    ]
    assert "leaves out" in caplog.text and "Skipped" not in caplog.text


@pytest.mark.parametrize("with_metadata", [False, True])
def test_a_folder_of_splits_can_be_labelled_and_only_one_split_learnt(
    read, settings, tmp_path, with_metadata
):
    for split in ("test", "train"):
        drawn(tmp_path / "set" / split, "a.png" if with_metadata else "Nervousness/a.png")
        if with_metadata:
            save([{"file_name": "a.png", "label": "NV"}], tmp_path / "set" / split / "metadata.csv")
    with pytest.raises(M3HError, match=re.escape(f"such as {tmp_path}/set/train.")):
        read(tmp_path / "set")
    assert len(read(tmp_path / "set" / "train")) == 1
    assert (
        len(
            {
                meme.id
                for meme in load(tmp_path / "set", load_task("anxiety"), settings, with_labels=False).memes
            }
        )
        == 2
    )


@pytest.mark.parametrize("form", ["file", "shards", "pattern", "saved"])
def test_class_labels_and_pictures_come_from_the_datasets_own_schema(read, tmp_path, form):
    names = ["Feeling Down", "Self-Harm"]
    features = datasets.Features(
        {"img": datasets.Image(), "labels": datasets.List(datasets.ClassLabel(names=names))}
    )
    pictures = [
        {"bytes": path.read_bytes(), "path": path.name} for path in drawn(tmp_path, "a.png", "b.png", "c.png")
    ]
    dataset, home = (
        datasets.Dataset.from_dict({"img": pictures, "labels": [[1], [0, 1], []]}, features),
        tmp_path / "set",
    )
    if form == "saved":
        dataset.save_to_disk(home)
    for number in range(parts := {"file": 1, "saved": 0}.get(form, 2)):
        dataset.shard(parts, number).to_parquet(home / "data" / f"train-0000{number}-of-0000{parts}.parquet")
    if form == "pattern":
        dataset.to_parquet(home / "data" / "test-00000-of-00001.parquet")
        with pytest.raises(M3HError, match=r"several tables.*data/train-\*\.parquet"):
            read(home)
    memes = read(
        {
            "file": home / "data" / "train-00000-of-00001.parquet",
            "pattern": home / "data" / "train-*.parquet",
        }.get(form, home),
        "depression",
    )
    assert [(meme.id, meme.labels) for meme in memes] == [
        ("a.png", ("Self-Harm",)),
        ("b.png", tuple(names)),
        ("c.png", ("none",)),
    ]
    assert len({meme.image_hash for meme in memes} - {""}) == 3


def test_a_class_of_minus_one_is_no_label(read, tmp_path):
    features = datasets.Features(
        {"text": datasets.Value("string"), "label": datasets.ClassLabel(names=LABELS)}
    )
    datasets.Dataset.from_dict({"text": ["a", "b"], "label": [1, -1]}, features).to_parquet(
        tmp_path / "t.parquet"
    )
    assert [meme.labels for meme in read(tmp_path / "t.parquet")] == [("Impending Doom",), ()]


@pytest.mark.parametrize("suffix", [".csv", ".jsonl"])
def test_label_studios_choices(read, tmp_path, suffix):
    cells = ["FD", {"choices": ["FD", "SD"]}, [{"choices": ["FD"]}], [{"taxonomy": [["Mood", "FD"], ["SD"]]}]]
    rows = [
        {"text": "a", "choice": json.dumps(own) if suffix == ".csv" and own != "FD" else own} for own in cells
    ]
    found = read(save(rows, tmp_path / f"t{suffix}"), "depression", columns={"labels": "choice"})
    assert [meme.labels for meme in found] == [("FD",), ("FD", "SD")] * 2


def test_label_studios_full_export_gives_what_people_chose_and_not_what_was_predicted(read, tmp_path):
    def answer(label, **more):
        return {
            "result": [{"from_name": "symptom", "type": "choices", "value": {"choices": [label]}}],
            **more,
        }

    annotations = [[answer("NV")], [answer("ID", was_cancelled=True)], []]
    tasks = [
        {"id": n, "data": {"text": "a"}, "annotations": own, "predictions": [answer("EW")]}
        for n, own in enumerate(annotations)
    ]
    (tmp_path / "t.json").write_text(json.dumps(tasks))
    for columns in ({}, {"labels": "symptom"}):
        assert [(own.id, own.labels) for own in read(tmp_path / "t.json", columns=columns)] == [
            ("0", ("NV",)),
            ("1", ()),
            ("2", ()),
        ]


@pytest.mark.parametrize(
    ("cell", "name"),
    [
        ("/data/upload/3/9f2c41a0-late_night_1.png", "deep/late night (1).png"),
        ("/data/upload/3/9f2c41a0-caf%C3%A9.png", "café.png"),
        ("http://localhost:8080/data/upload/3/9f2c41a0-one.png", "9f2c41a0-one.png"),
        (f"/data/local-files/?d={quote('memes/a b+c.png', safe='')}", "a b+c.png"),
        ("https://pictures.test/abc.jpg?width=640&s=1#top", "deep/abc.jpg"),
        ("https://pictures.test/media/Abc?format=jpg&name=small", "Abc.jpg"),
        ("https://pictures.test/abc.png?width=640", "abc.png?width=640"),
        (
            "/tasks/1/presign/?fileuri=" + base64.urlsafe_b64encode(b"s3://bucket/cats/1.png").decode(),
            "cats/1.png",
        ),
        ("late%20night.png", "late night.png"),
        ("100%25.png", "100%25.png"),
        ("why? #1.png", "why? #1.png"),
        ("...and then.png", "...and then.png"),
        ("thumbnails/a.png", "thumbnails/a.png"),
    ],
)
def test_a_link_finds_its_picture_on_disk(read, tmp_path, cell, name):
    wanted = tmp_path / "memes" / name
    draw_caption(tmp_path / "memes" / "dogs" / "1.png", "another")
    wanted.parent.mkdir(exist_ok=True)
    draw_caption(tmp_path / "wanted.png", "a").rename(wanted)
    assert Path(read([{"image": cell, "label": "NV"}], images=tmp_path / "memes")[0].image) == wanted


@trials(max_examples=200, derandomize=True, deadline=None)
@given(st.text() | st.text("/?#%=&:[]d.fileuri").map("http://".__add__))
def test_any_cell_has_itself_as_its_first_spelling(cell):
    assert spellings(cell)[:1] == [cell] * bool(cell)
    assert "/" not in (loose_name(cell) or "")


def test_a_picture_that_is_not_found_is_named_by_its_cell(settings, run, memes, caplog):
    rows = [{"id": n, "image": f"https://pictures.test/cats/{n}.png", "label": "NV"} for n in range(3)]
    draw_caption(memes / "dogs" / "1.png", "another")
    assert list(inspect(Source(rows, memes), task="anxiety", settings=settings).left_out.values()) == [3]
    assert "as 'https://pictures.test/cats/1.png'" in caplog.text and "nothing is downloaded" in caplog.text
    assert predict(Source(rows, memes), run=run, settings=settings)[2].error.endswith("cats/2.png")


def test_titles_with_dots_are_memes_and_what_systems_leave_is_counted(settings, tmp_path, caplog):
    kept = ["...album/a.png", ".so anyway.png", "a.png", "rule of thumb.png", "sore_thumb.png"]
    left = [
        "$RECYCLE.BIN/S-1/$R1.png",
        "#recycle/a.png",
        "x/@eaDir/a.png/THUMB.jpg",
        ".thumbnails/a.png",
        ".Trash-1000/a.png",
    ]
    drawn(tmp_path / "scrape", *kept, *left, "Thumbs/a.png", "a_thumb.png", "._a.png", ".trashed-17-a.png")
    assert sorted(meme.id for meme in load(tmp_path / "scrape", load_task("anxiety"), settings).memes) == kept
    assert "Skipped 9 files" in caplog.text


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
@pytest.mark.parametrize("column", ["Sleep Disorder", "sleeping disorders", "is_Sleeping_Disorder"])
def test_a_near_miss_of_a_labels_name_is_reported(read, tmp_path, suffix, column):
    with pytest.raises(M3HError, match=f"'{column}'.*Did you mean 'Sleeping Disorder'"):
        read(save([{"text": "a", "Feeling Down": 1, column: 1}], tmp_path / f"t{suffix}"), "depression")


def test_other_columns_beside_the_labels_are_let_be_and_a_missing_label_is_named(read, caplog):
    (meme,) = read([{"text": "a", "Feeling Down": 1, "nsfw": 1, "Self-Harm notes": "seen"}], "depression")
    assert meme.labels == ("Feeling Down",) and "no column for Lack of Interest" in caplog.text


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_one_message_proposes_every_flag_that_a_table_needs(m3h, tmp_path, suffix):
    drawn(tmp_path / "set" / "My Images", "a.png")
    row = {"n": 1, "image_name": "a.png", "sentence": "when the phone rings twice", "kind": "Nervousness"}
    command = ("inspect", save([row], tmp_path / "set" / f"t{suffix}"), "--task", "anxiety", "--json")
    refused = m3h(*command)
    found = json.loads(m3h(*command, *shlex.split(re.search(r"seems to need (.*)\.", refused.err)[1])).out)
    assert (refused.code, found["with_text"], found["with_image"], found["labels"]["Nervousness"]) == (
        2,
        1,
        1,
        1,
    )


def test_excels_escapes_are_undone(read, tmp_path):
    workbook = openpyxl.Workbook()
    for row in (["text", "label"], ["first_x000D_\nsecond_x0009_third", "NV"]):
        workbook.active.append(row)
    workbook.save(tmp_path / "t.xlsx")
    assert read(tmp_path / "t.xlsx")[0].ocr_text == "first\nsecond\tthird"
