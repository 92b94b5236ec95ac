"""Without a GPU, BART is trained only if something asks for it."""

import logging
from types import SimpleNamespace

import pytest

from m3h_local import load_settings, train
from m3h_local.api.training.head import with_head

V100 = ((7, 0), ["sm_70"])


def head_of(overrides=None, preset="cpu", *, is_launched=False):
    settings = load_settings(preset, overrides={"device": "cpu"} | (overrides or {}))
    return with_head(settings, settings, None, is_launched=is_launched).classifier.head


@pytest.mark.parametrize(
    ("overrides", "head"),
    [
        ({}, "linear"),
        ({"training.balanced": False, "training.linear_penalty": 1, "seed": 3}, "linear"),
        ({"classifier.head": "blend"}, "blend"),
        ({"classifier.head": "bart"}, "bart"),
        ({"classifier.model": "facebook/bart-large"}, "blend"),
        ({"training.epochs": 1}, "blend"),
        ({"tensorboard": "logs"}, "blend"),
    ],
)
def test_a_cpu_trains_bart_only_for_a_command_that_speaks_of_it(overrides, head):
    assert head_of(overrides) == head


def test_other_presets_a_gpu_and_a_launch_train_bart(gpu):
    assert (head_of(preset="paper"), head_of(preset="gpu"), head_of(is_launched=True)) == (
        "bart",
        "blend",
        "blend",
    )
    assert head_of({"classifier.head": "linear"}, is_launched=True) == "linear"
    gpu(*V100)
    assert head_of({"device": "cuda"}) == "blend"


@pytest.mark.parametrize(
    ("then", "is_launched", "now"),
    [
        ("blend", False, "blend"),
        ("linear", False, "linear"),
        ("linear", True, "blend"),
        ("bart", True, "bart"),
    ],
)
def test_going_on_keeps_the_head_unless_a_launch_would_have_no_bart(then, is_launched, now):
    given = load_settings("cpu", overrides={"device": "cpu"})
    earlier = SimpleNamespace(manifest=SimpleNamespace(settings={"preset": "cpu"}))
    kept = given.updated({"classifier.head": then})
    assert with_head(kept, given, earlier, is_launched=is_launched).classifier.head == now


def test_going_on_with_a_setting_of_bart_adds_it():
    given = load_settings("cpu", overrides={"device": "cpu", "training.epochs": 1})
    earlier = SimpleNamespace(manifest=SimpleNamespace(settings={"preset": "cpu"}))
    kept = given.updated({"classifier.head": "linear"})
    assert with_head(kept, given, earlier, is_launched=False).classifier.head == "blend"


def test_the_default_run_has_only_the_linear_head_and_says_so(own_values, table, tmp_path, caplog, no_hub):
    values = {key: own for key, own in own_values.items() if not key.startswith(("classifier.", "training."))}
    with caplog.at_level(logging.INFO, "m3h"):
        run = train(
            table, task="anxiety", out=tmp_path / "run", settings=load_settings("cpu", overrides=values)
        )
    assert list(run.classifier.heads) == ["linear"] and "classifier" not in run.manifest.models
    assert "--head blend adds BART" in caplog.text
