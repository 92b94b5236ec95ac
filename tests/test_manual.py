"""The manual's commands and Python run as printed, on invented data and with presets of tiny models."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pandas
import pytest
import typer

from m3h_local import load_settings
from m3h_local import settings as settings_module
from m3h_local.cli import app, main
from tests import invented, tiny_models
from tests.processes import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
STORED = ROOT / "tests" / "stored" / "v1"
# The launcher passes on the same arguments; test_deepspeed.py starts it.
PROGRAMS = {
    r"m3h|deepspeed --module m3h_local": "",
    r"deepspeed scripts/train\.py": "train",
    r"python scripts/reproduce\.py": "reproduce",
}
# Dozens of fits each. Their own tests run them, so here their flags are only parsed.
GRIDS = ("ablate", "reproduce")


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
    pandas.DataFrame({"id": ids, "image": ids, "year": 2020}).to_csv("posts.csv", index=False)
    pandas.DataFrame({"id": ids, "label": "Nervousness"}).to_csv("sample.csv", index=False)
    Path("train.json").write_text(json.dumps(invented.depression_rows()[:36]))
    Path("val.json").write_text(json.dumps(invented.depression_rows()[36:]))
    shutil.copy(STORED / "ratings.json", "ratings-first.json")
    shutil.copy(STORED / "corrections.jsonl", ".")


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_a_page_works_from_top_to_bottom(page, desk, run, capsys):
    if not re.search(r"--out runs/anxiety\s", page.read_text()):
        shutil.copytree(run, "runs/anxiety")
    names = {}
    for language, block in blocks(page):
        if language == "toml":
            Path(re.search(r'name = "(\w+)"', block)[1] + ".toml").write_text(block)
        elif language == "python":
            exec(block, names)
        for arguments in commands(block) if language == "sh" else ():
            if arguments[0] in GRIDS or page.name == "results.md":
                typer.main.get_command(app).commands[arguments[0]].make_context("m3h", arguments[1:])
                continue
            with pytest.raises(SystemExit) as exit_:
                main(arguments)
            assert exit_.value.code == 0, (arguments, capsys.readouterr())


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
