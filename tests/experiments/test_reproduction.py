import csv
import json
import runpy
import shutil
import sys

import pytest

from tests.e2e.test_errors import assert_refused
from tests.support import tiny_models
from tests.support.invented import anxiety_rows, depression_rows, draw_caption
from tests.support.processes import ROOT


@pytest.fixture
def release(tmp_path):
    """Invented rows in the layout of the authors' release."""
    root, rows = tmp_path / "release" / "M3H-Dataset", anxiety_rows(6)
    for split, part in (("train", rows[:12]), ("test", rows[12:])):
        for row in part:
            draw_caption(root / "anxiety_final" / f"anxiety_{split}_image" / f"{row['id']}.jpg", row["text"])
        with (root / "anxiety_final" / f"anxiety_{split}_gpt_new.csv").open("w", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(["sample_id", "ocr_text", "triples", "meme_anxiety_categories"])
            writer.writerows(row.values() for row in part)
    rows, folder = depression_rows(3), root / "Depressive_Data"
    for split, part in (("train", rows[:12]), ("val", rows[12:])):
        for row in part:
            draw_caption(
                folder / "Images" / "depressive_image" / split / f"{row['sample_id']}.jpeg", row["ocr_text"]
            )
        (folder / f"{split}.json").write_text(json.dumps(part))
    debris = root.parent / "__MACOSX" / "M3H-Dataset" / "anxiety_final"
    debris.mkdir(parents=True)
    (debris / "._anxiety_train_gpt_new.csv").write_bytes(b"\0\5")
    return root


def rows_of(path):
    return {row["name"]: row for row in json.loads(path.read_text())["rows"]}


@pytest.mark.slow
def test_the_script_goes_from_a_release_to_all_four_tables(release, config_file, tiny, tmp_path, monkeypatch):
    out, siglip = tmp_path / "out", tiny_models.save_siglip(tmp_path / "siglip")
    arguments = [release.parent, "--out", out, "--config", config_file, "--seeds", 1]
    arguments += ["--backbone", tiny["classifier.model"], f"--set=baseline.image_model={siglip}"]
    arguments += [
        "--set=training.epochs=1",
        "--set=classifier.meme_tokens=64",
        "--set=classifier.max_tokens=160",
    ]
    monkeypatch.setattr(sys, "argv", ["reproduce.py", *map(str, arguments)])
    with pytest.raises(SystemExit, match="0"):
        runpy.run_path(str(ROOT / "scripts" / "reproduce.py"), run_name="__main__")

    tables = {path.relative_to(out).as_posix(): rows_of(path) for path in out.glob("*/*.json")}
    assert list(tables["anxiety/backbones.json"]) == [
        "ocr: bart",
        "ocr+gpt-4o: bart",
        "ocr+llava: bart",
        "ocr+image",
    ]
    assert list(tables["depression/backbones.json"]) == ["ocr: bart", "ocr+llava: bart", "ocr+image"]
    assert len(tables["anxiety/components.json"]) == 8
    assert tables["depression/components.json"]["ocr+ocr-rag+fcs+fcs-rag"]["paper_macro_f1"] == 0.6752
    assert not any(row["not_run"] for rows in tables.values() for row in rows.values())
    summary = (out / "reproduction.md").read_text()
    assert "training.epochs is 1, where the paper preset has 10." in summary
    assert "classifier.layout" not in summary
    assert summary.count("## Table") == 4


def test_a_partial_release_gives_what_it_can_and_says_what_it_cannot(m3h, release, tiny, no_hub, tmp_path):
    shutil.rmtree(release / "anxiety_final")
    flags = ["--out", tmp_path / "out", "--seeds", 1, "--backbone", "nobody/nothing", "--preset", "cpu"]
    result = m3h(
        "reproduce", release, *flags, "--set=reasoner.model=nobody/vision", "--set=classifier.head=linear"
    )
    assert result.code == 0
    assert "The anxiety tables are not run: the release lacks anxiety_final/" in result.out
    assert "reasoning are not run for depression: The model 'nobody/vision'" in result.out
    rows = rows_of(tmp_path / "out" / "depression" / "components.json")
    assert [name for name, row in rows.items() if not row["not_run"]] == ["ocr", "ocr+ocr-rag"]


def test_a_folder_that_is_no_release_is_refused(m3h, tmp_path):
    assert_refused(m3h("reproduce", tmp_path, "--out", tmp_path / "out"), "holds neither", "M3H-Dataset")
