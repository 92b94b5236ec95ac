import csv
import io
import json

import datasets
import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import HealthCheck, given
from hypothesis import settings as property_settings
from hypothesis import strategies as st
from PIL import Image

from m3h_local import M3HError, Source, inspect, load_run
from m3h_local.data.labels import LeftOut, resolve_labels
from m3h_local.data.sources import load
from m3h_local.data.task_files import load_task
from tests.support.invented import anxiety_rows, draw_caption, write_rows

HEADER = ["id", "text", "label"]
ROWS = [["0012", "None", "Nervousness"], ["7", 'so, "fine"; naïve\nreally', "Impending Doom"]]
EXPECTED = [(identifier, text, (label,)) for identifier, text, label in ROWS]


def delimited(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


@pytest.fixture
def read(settings, tmp_path):
    def run(content, name="table.csv", task="anxiety", **options):
        path = tmp_path / name
        if content is not None:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        task = load_task(task)
        memes = resolve_labels(load(Source(path, **options), task, settings).memes, task, name, LeftOut())
        return [(meme.id, meme.ocr_text, meme.labels) for meme in memes]

    return run


SAVED_FORMS = {
    "clean": delimited([HEADER, *ROWS], lineterminator="\n"),
    "crlf": delimited([HEADER, *ROWS], lineterminator="\n").replace("\n", "\r\n"),
    "semicolons": delimited([HEADER, *ROWS], delimiter=";"),
    "tabs": delimited([HEADER, *ROWS], delimiter="\t"),
    "byte-order mark": "\ufeff" + delimited([HEADER, *ROWS]),
    "title": delimited([["Memes, batch 2"], [], HEADER, *ROWS], delimiter=";"),
    "empty rows and columns": delimited([[*row, "", ""] for row in (HEADER, ROWS[0], [""] * 3, ROWS[1])]),
    "pandas index": delimited([["", *HEADER], [0, *ROWS[0]], [1, *ROWS[1]]]),
    "macOS accents and web spaces": delimited([HEADER, *ROWS]).replace("ï", "i\u0308").replace(" ", "\xa0"),
    "repeated header": delimited([HEADER, ROWS[0], HEADER, ROWS[1]]),
    "loose spelling": delimited(
        [[" Sample ID", "CAPTION ", "Label"], [*ROWS[0][:2], " nv"], [*ROWS[1][:2], "impending  DOOM "]]
    ),
}


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_every_saved_form_of_a_csv_reads_alike(read, form):
    assert read(SAVED_FORMS[form]) == EXPECTED


def test_every_format_reads_alike(read, tmp_path):
    records = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), tmp_path / "t.parquet")
    workbook = openpyxl.Workbook()
    for row in (["A title"], HEADER, ROWS[0], [7, *ROWS[1][1:]]):
        workbook.active.append(row)
    workbook.create_sheet("Notes", 0).append(["Collected in spring"])
    workbook.save(tmp_path / "t.xlsx")
    assert read(json.dumps(records), "t.json") == EXPECTED
    assert read("\n\n".join(map(json.dumps, records)), "t.jsonl") == EXPECTED
    assert read(None, "t.parquet") == EXPECTED
    assert read(None, "t.xlsx") == EXPECTED


@property_settings(
    derandomize=True, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture]
)
@given(st.text(alphabet="ab,;\t\"'\n =é😀", min_size=1).filter(str.strip), st.sampled_from(",;\t"))
def test_any_caption_survives_any_separator(read, caption, delimiter):
    content = delimited([HEADER, ["1", caption, "NV"]], delimiter=delimiter)
    assert read(content) == [("1", caption.strip(), ("Nervousness",))]


captions = st.text(alphabet="ab0 ,;\t\"'=é", min_size=1).map(str.strip).filter(bool) | st.just("None")
labels = st.sampled_from([("NV", "Nervousness"), (" impending doom", "Impending Doom")])


@property_settings(
    derandomize=True, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture]
)
@given(
    st.lists(st.tuples(captions, labels), min_size=1, max_size=5),
    st.permutations(range(3)),
    st.sampled_from(",;\t"),
    st.sets(st.sampled_from(["mark", "crlf", "title", "gaps", "index", "margin", "capitals", "quotes"])),
)
def test_any_mix_of_saved_forms_reads_alike(read, memes, order, delimiter, habits):
    expected = [(f"{number:04}", text, (label,)) for number, (text, (_, label)) in enumerate(memes)]
    header = [f" {name.upper()} " for name in HEADER] if "capitals" in habits else HEADER
    grid = [header, *([f"{n:04}", text, spelling] for n, (text, (spelling, _)) in enumerate(memes))]
    grid = [[row[column] for column in order] for row in grid]
    if "index" in habits:
        grid = [[number - 1 if number else "", *row] for number, row in enumerate(grid)]
    if "margin" in habits:
        grid = [[*row, "", ""] for row in grid]
    if "gaps" in habits:
        grid = [own for row in grid for own in (row, [""] * len(row), [])]
    content = delimited(
        [["Memes; batch 2, final"]] * ("title" in habits) + grid,
        delimiter=delimiter,
        lineterminator="\r\n" if "crlf" in habits else "\n",
        quoting=csv.QUOTE_ALL if "quotes" in habits else csv.QUOTE_MINIMAL,
    )
    assert read("\ufeff" * ("mark" in habits) + content) == expected


def test_excel_shows_the_zeros_of_a_formatted_id(read, tmp_path):
    workbook = openpyxl.Workbook()
    for row in (HEADER, [12, "None", "NV"]):
        workbook.active.append(row)
    workbook.active["A2"].number_format = "0000"
    workbook.save(tmp_path / "t.xlsx")
    assert read(None, "t.xlsx") == EXPECTED[:1]


def test_training_reports_blank_labels_repeated_ids_rare_labels_and_bad_rows_by_row(m3h, tmp_path):
    rows = [[row["id"], row["text"], row["label"]] for row in anxiety_rows(4)]
    rows += [
        ["blank", "a", " "],
        ["N0", rows[0][1] + " again", "NV"],
        ["rare", "c", "RST"],
        ["empty", "", "NV"],
    ]
    (tmp_path / "t.csv").write_text(delimited([HEADER, *rows]))
    data = ["--train", tmp_path / "t.csv", "--head", "linear"]
    result = m3h("train", "--task", "anxiety", *data, "--out", tmp_path / "run")
    assert result.code == 0
    for notice in (
        "no label: blank (line 14)",
        "'N0' (line 2 and line 15)",
        "Never predicted while the run was tuned: Restlessness",
        "no text or reasoning to classify: empty (line 17)",
    ):
        assert notice in result.err
    assert [row.id for row in load_run(tmp_path / "run").manifest.left_out_rows] == ["blank", "empty"]


@pytest.mark.parametrize(
    "cell",
    [
        "Feeling Down; Self-Harm",
        "SH,FD",
        "['Self-Harm', 'Feeling Down']",
        "['FD' 'SH']",
        '["FD","SH"]',
        "fd|sh",
    ],
)
def test_several_labels_in_one_cell(read, cell):
    assert read(delimited([HEADER, ["1", "x", cell]]), task="depression")[0][2] == (
        "Feeling Down",
        "Self-Harm",
    )


def test_one_column_a_label(read):
    content = "id,text,Feeling Down,SH\n1,a,1,0\n2,b,1.0,TRUE\n"
    assert [row[2] for row in read(content, task="depression")] == [
        ("Feeling Down",),
        ("Feeling Down", "Self-Harm"),
    ]


def test_a_column_can_be_named(read):
    content = "key,words,text,verdict\n1,hello,other,NV\n"
    columns = {"id": "KEY", "text": "words", "labels": "verdict"}
    assert read(content, columns=columns) == [("1", "hello", ("Nervousness",))]


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("id,text,label\n1,café,NV\n".encode("cp1252"), "t.csv", "not UTF-8"),
        ('id,text,label\n1,"open,NV\n2,b,NV\n', "t.csv", "line 2; check its quotation"),
        ("id,text,label\n1,a,b,NV\n", "t.csv", "line 2: there are more cells"),
        ("id,text,text\n1,a,b\n", "t.csv", "two columns named 'text'"),
        ("id,text,label\n1,a,NV;ID\n", "t.csv", "takes one label"),
        ("id,text,label\n", "t.csv", "holds no memes"),
        ("id,text,NV\n1,a,maybe\n", "t.csv", "expected 0 or 1"),
        ('{"text": "a"}\n{"text": \n', "t.jsonl", "on line 2"),
        ('{"text": {"0": "a"}}', "t.json", "must hold a list"),
        ("[" * 100_000, "t.json", "64 levels of nesting"),
        ("not a workbook", "t.xlsx", "cannot be read as xlsx"),
        ("not a table", "t.parquet", "cannot be read as parquet"),
        ("a", "t.docx", "neither an image nor a table"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_table_names_its_fault(read, content, name, message):
    with pytest.raises(M3HError, match=message):
        read(content, name)


def test_inspect_counts_what_is_left_out_and_reposted(settings, tmp_path):
    rows = [
        {"id": "a", "text": "One two three four five!", "label": "NV"},
        {"id": "b", "text": "one, two\nTHREE four five", "label": "ID"},
        {"id": "c", "text": "x", "label": "Irritatbily"},
        {"id": "d", "text": "x", "label": " "},
        {"id": "e", "text": "", "label": "NV"},
    ]
    found = inspect(write_rows(tmp_path / "t.jsonl", rows), task="anxiety", settings=settings)
    assert (found.n, found.groups, found.reposts, found.reposts_with_conflicting_labels) == (
        2,
        1,
        [["a", "b"]],
        1,
    )
    assert found.labels == dict.fromkeys(load_task("anxiety").labels, 0) | {
        "Nervousness": 1,
        "Impending Doom": 1,
    }
    assert found.left_out == {
        "ignored label Irritatbily": 1,
        "no label": 1,
        "no text or reasoning to classify": 1,
    }


def test_limit_takes_the_first_rows_and_sample_a_seeded_draw(configure, table):
    def ids(seed=0, **options):
        loaded = load(Source(table, **options), load_task("anxiety"), configure({"seed": seed}))
        return [meme.id for meme in loaded.memes]

    everything = [row["id"] for row in anxiety_rows()]
    assert ids(limit=4) == everything[:4]
    assert ids(sample=9) == ids(sample=9) != ids(1, sample=9)
    assert ids(sample=9) == sorted(ids(sample=9), key=everything.index)


def test_images_are_found_by_id_at_any_depth(settings, tmp_path):
    path = draw_caption(tmp_path / "images" / "x" / "y" / "TR-1.JPG", "a")
    draw_caption(tmp_path / "images" / "__MACOSX" / "TR-1.jpg", "a")
    source = Source(write_rows(tmp_path / "t.jsonl", [{"id": "TR-1"}, {"id": "TR-2"}]), tmp_path / "images")
    found, missing = load(source, load_task("anxiety"), settings).memes
    assert (found.image, missing.image) == (str(path), None)
    assert "--images" in missing.image_error
    draw_caption(tmp_path / "images" / "TR-1.png", "b")
    with pytest.raises(M3HError, match="matches both"):
        load(source, load_task("anxiety"), settings)


def test_a_dataset_gives_its_images_and_class_names(settings):
    features = datasets.Features(
        {"image": datasets.Image(), "label": datasets.ClassLabel(names=["NV", "ID"])}
    )
    dataset = datasets.Dataset.from_dict({"image": [Image.new("RGB", (9, 9))] * 2, "label": [0, 1]}, features)
    found = inspect(dataset.select([1]), task="anxiety", settings=settings)
    assert (found.n, found.with_image, found.labels["Impending Doom"]) == (1, 1, 1)


def test_joined_json_files_may_name_their_columns_differently(read):
    rows = [{"id": "1", "text": "a", "label": "NV"}, {"sample_id": "2", "ocr_text": "b", "labels": ["ID"]}]
    assert read(json.dumps(rows), "t.json") == [("1", "a", ("Nervousness",)), ("2", "b", ("Impending Doom",))]


@pytest.mark.parametrize("captions", [['"I am fine', "foo", 'he said no"'], ['"fine" she said', "b", "c"]])
def test_quotation_marks_in_plain_tsv_are_text(read, captions):
    content = "text\tlabel\n" + "".join(f"{caption}\tNV\n" for caption in captions)
    assert [row[1] for row in read(content, "t.tsv")] == captions
