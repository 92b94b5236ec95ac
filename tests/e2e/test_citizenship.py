"""What a researcher expects of any installed tool."""

import os
import subprocess
import sys

import pytest
import typer
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import m3h_local
from m3h_local.cli import app
from m3h_local.tasks import Task
from tests.support import invented


def python(program, **environment):
    command = [sys.executable, "-c", program]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, check=False)


def commands(group):
    for command in group.commands.values():
        yield command
        yield from commands(command) if hasattr(command, "commands") else ()


def test_every_command_has_an_example_of_itself():
    for command in commands(typer.main.get_command(app)):
        assert command.name in command.help.partition("Example")[2]


def test_help_imports_no_heavy_library():
    shown = python(
        "import atexit, sys; from m3h_local.cli import main;"
        "atexit.register(lambda: print(*sys.modules, file=sys.stderr)); main(['--help'])"
    )
    assert b"diagnoses no one" in b" ".join(shown.stdout.split())
    assert not {b"numpy", b"pydantic", b"torch", b"tqdm", b"jinja2"} & set(shown.stderr.split())


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("training.epoch", "'training.epochs'"),
        ("trainer.epochs", "'training.epochs'"),
        ("epochs", "'distill.epochs' or 'training.epochs'"),
        ("learning-rate", "'training.learning_rate'"),
        ("sead", "'seed'"),
    ],
)
def test_a_mistyped_setting_suggests_the_right_one(typed, meant):
    with pytest.raises(m3h_local.M3HError, match=f"Did you mean .*{meant}"):
        m3h_local.load_settings("cpu", overrides={typed: 1})


def test_a_log_file_gets_progress_in_lines_and_no_library_warning():
    logged = python(
        "import warnings; from m3h_local.cli import console; console.route_notices();"
        "console.route_progress(); warnings.warn('noise'); from tqdm import tqdm;"
        "list(tqdm(range(3), 'quick', mininterval=99));"
        "list(tqdm(range(2), 'slow', delay=0, mininterval=0))",
        TQDM_DELAY="30",
    ).stderr.decode()
    assert [line.split()[:3] for line in logged.split("\n")[-3:]] == [
        ["slow:", "50%", "1/2"],
        ["slow:", "100%", "2/2"],
        [],
    ]
    assert not any(noise in logged for noise in ("\r", "\x1b", "quick", "noise"))


def test_a_picture_in_memory_is_labelled_and_converts_to_pandas(run, settings, memes):
    rows = m3h_local.predict(Image.open(memes / "a.png"), run=m3h_local.load_run(run), settings=settings)
    frame = rows.to_pandas()
    assert isinstance(rows, list) and frame["labels"].tolist() == [rows[0].labels]
    assert frame["score_Impending Doom"].tolist() == [rows[0].scores["Impending Doom"]]


def test_the_model_card_gives_the_runs_own_figures_and_keeps_labels_as_text(configure, tmp_path):
    names = dict(zip(invented.TOPICS, ("a|b", "<img src=x>", "plain"), strict=True))
    rows = [row | {"label": [names[row["label"]]]} for row in invented.anxiety_rows()]
    run = m3h_local.train(
        invented.write_rows(tmp_path / "rows.jsonl", rows),
        task=Task(name="own", labels=dict.fromkeys(names.values(), "Two\nlines.")),
        out=tmp_path / "run",
        settings=configure({"classifier.head": "linear"}),
    )
    card = (tmp_path / "run" / "MODEL_CARD.md").read_text()
    piped = sum(meme.labels == ("a|b",) for meme in run.examples)
    assert rf"| a\|b | {piped} | Two lines. |" in card and r"\<img src=x\>" in card
    assert f"| linear | {100 * run.manifest.validation_macro_f1['linear']:.1f} |" in card
    assert "diagnoses no one" in card and "contains the captions" in card


def test_tensorboard_holds_the_curves_of_the_manifest(m3h, table, tmp_path):
    flags = ("--task", "anxiety", "--train", table, "--out", tmp_path / "run")
    assert m3h("train", *flags, "--tensorboard", tmp_path / "logs").code == 0
    manifest = m3h_local.load_run(tmp_path / "run").manifest
    (folder,) = (tmp_path / "logs").iterdir()
    events = EventAccumulator(str(folder)).Reload()
    assert [event.value for event in events.Scalars("validation/macro_f1")] == pytest.approx(
        [epoch.validation_macro_f1 for epoch in manifest.bart.epochs]
    )
    assert [event.step for event in events.Scalars("training/loss")] == list(range(1, 9))
    assert "tensorboard" not in manifest.settings
