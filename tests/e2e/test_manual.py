"""The manual's commands and Python run as printed, on invented data and with presets of tiny models."""

import json
import re
import shlex
import shutil
from dataclasses import fields
from itertools import pairwise
from pathlib import Path

import pandas
import pytest
import typer

from m3h_local import Evaluation, Prediction, load_run, load_settings
from m3h_local import settings as settings_module
from m3h_local.cli import app, main
from m3h_local.data.exports import write_predictions
from m3h_local.data.predictions import parse_predictions, read_predictions_table
from m3h_local.data.task_files import load_task
from m3h_local.label_space import LabelSpace
from tests.support import invented, tiny_models
from tests.support.processes import ROOT
from tests.support.reporting import prediction

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
STORED = ROOT / "tests" / "stored" / "v1"
# The launcher passes on the same arguments; test_deepspeed.py starts it.
PROGRAMS = {
    r"m3h|deepspeed --module m3h_local": "",
    r"deepspeed scripts/train\.py": "train",
    r"python scripts/reproduce\.py": "reproduce",
}
# They take dozens of fits, or wait for a person. Their own tests run them, so here they are only parsed.
ONLY_PARSED = ("ablate", "reproduce", "label")


def blocks(page):
    return re.findall(r"^ *```(\w+)\n(.*?)^ *```", page.read_text(), re.DOTALL | re.MULTILINE)


def commands(block):
    for line in block.replace("\\\n", " ").splitlines():
        for program, start in PROGRAMS.items():
            if (found := re.match(rf" *(?:{program}) (.*)", line)) and "..." not in line:
                words = shlex.split(f"{start} {found[1]}", comments=True)
                yield [str(name) for word in words for name in (Path().glob(word) if "*" in word else [word])]


@pytest.fixture
def desk(tiny, run, memes, teacher, tmp_path, monkeypatch):
    """A folder that holds every file that the manual takes for granted."""
    monkeypatch.chdir(tmp_path)
    Path("presets").mkdir()
    for preset in settings_module.PRESETS:
        values = {**tiny, "training.epochs": 1, "cache": str(tmp_path / "cache")}
        tiny_models.write_config(Path("presets", f"{preset}.toml"), values)
    monkeypatch.setattr(settings_module, "RESOURCES", tmp_path)

    rows = pandas.DataFrame(invented.anxiety_rows(6))
    rows["image"] = [invented.draw_caption(memes / "more" / f"{r.id}.png", r.text) for r in rows.itertuples()]
    for name in (
        "train",
        "test",
        "first",
        "second",
        "third",
        "anxiety_train_gpt_new",
        "anxiety_test_gpt_new",
    ):
        rows.to_csv(f"{name}.csv", index=False)
    rows.drop(columns="reasoning").to_csv("labelled.csv", index=False)
    rows[["id", "text"]].to_json("other-ocr.json", orient="records")
    own = dict(zip(invented.TOPICS, ("Exhaustion", "Cynicism", "Inefficacy"), strict=True))
    rows.replace(own).drop(columns=["id", "reasoning"]).to_excel("burnout.xlsx", index=False)
    ids = [path.relative_to(memes).as_posix() for path in memes.rglob("*.*")]
    posts = pandas.DataFrame({"id": ids, "image": ids, "score": range(len(ids))})
    posts = posts.assign(subreddit=posts.score % 3 > 0, created_utc=1.7e9 + 5e5 * posts.score)
    posts.to_csv("posts.csv", index=False)
    posts = posts.assign(label=[("Nervousness", "Restlessness")[at % 2] for at in posts.score])
    posts[["id", "label"]].to_csv("sample.csv", index=False)
    predicted = [prediction(own["id"], own["label"], post=own) for own in posts.to_dict("records")]
    write_predictions(Path("posts.jsonl"), predicted, [])
    Path("train.json").write_text(json.dumps(invented.depression_rows()[:36]))
    Path("val.json").write_text(json.dumps(invented.depression_rows()[36:]))
    shutil.copy(STORED / "ratings.json", "ratings-first.json")
    shutil.copy(STORED / "corrections.jsonl", ".")
    shutil.copy(STORED / "corrections.jsonl", "decisions.jsonl")
    invented.write_rows(
        Path("sample.jsonl"),
        [{"id": own.id, "image": f"memes/{own.id}", "label": own.label} for own in posts.itertuples()],
    )
    for name in ("first", "second", "agreed"):
        shutil.copy("sample.jsonl", f"{name}.jsonl")


def shape(line):
    """What is left of a line of output without what depends on the data and the models."""
    line = re.sub("|".join(LabelSpace.with_none(load_task("anxiety")).outputs.labels), "LABEL", line)
    return re.sub(r"\s*\d[\d,]*(\.\d+)?", " N", line).strip()


def head_of(folder):
    return load_run(folder).manifest.settings["classifier.head"]


def check_what_it_wrote(arguments, printed):
    values = dict(pairwise(arguments))
    for path in (Path(values[flag]) for flag in ("--out", "--report", "--figures") if flag in values):
        assert any(path.iterdir()) if path.is_dir() else path.stat().st_size, path
        assert arguments[0] != "report" or str(path) in printed
    if arguments[0] == "predict":
        rows, _ = parse_predictions(read_predictions_table(Path(values["--out"])), None)
        assert len(rows) == len(list(Path(values.get("--images", arguments[1])).rglob("*.*")))
        assert all(row.status == "ok" and row.labels for row in rows)
    if arguments[0] == "train":
        usual = head_of(values["--from"]) if "--from" in values else "linear"
        assert head_of(values["--out"]) == values.get("--head", usual)
    assert json.loads(printed) if "--json" in arguments else printed


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
@pytest.mark.slow
def test_a_page_works_from_top_to_bottom_and_prints_what_it_shows(page, desk, run, capsys):
    if not re.search(r"--out runs/anxiety\s", page.read_text()):
        shutil.copytree(run, "runs/anxiety")
    names, printed = {}, ""
    for language, block in blocks(page):
        if language == "toml":
            Path(re.search(r'name = "(\w+)"', block)[1] + ".toml").write_text(block)
        elif language == "python":
            exec(block, names)
            assert bool(capsys.readouterr().out) == ("print(" in block)
        elif language == "console":
            assert set(map(shape, block.splitlines())) <= set(map(shape, printed.splitlines())), printed
        for arguments in commands(block) if language == "sh" else ():
            if arguments[0] in ONLY_PARSED or page.name == "results.md":
                typer.main.get_command(app).commands[arguments[0]].make_context("m3h", arguments[1:])
                continue
            with pytest.raises(SystemExit) as exit_:
                main(arguments)
            printed, notices = capsys.readouterr()
            assert exit_.value.code == 0, (arguments, printed, notices)
            check_what_it_wrote(arguments, printed)


@pytest.mark.parametrize(("page", "record"), [("prediction.md", Prediction), ("training.md", Evaluation)])
def test_a_table_of_fields_has_exactly_those_of_the_output(page, record):
    table = re.search(r"^\| Field \|.*?\n\n", (ROOT / "docs" / page).read_text(), re.DOTALL | re.MULTILINE)[0]
    listed = re.findall(r"`(\w+)`", " ".join(row.split("|")[1] for row in table.strip().splitlines()))
    assert sorted(listed) == sorted(field.name for field in fields(record))


def test_the_code_that_the_architecture_names_is_there():
    paths = re.findall(r"`([\w/]+(?:/|\.py))`", (ROOT / "docs" / "architecture.md").read_text())
    assert paths and [path for path in paths if not (ROOT / "m3h_local" / path).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]


def test_every_setting_is_documented():
    documented = (ROOT / "docs" / "settings.md").read_text()
    assert [key for key in load_settings("cpu").flat() if f"`{key}`" not in documented] == ["preset"]
