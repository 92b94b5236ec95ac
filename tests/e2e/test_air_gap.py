import shutil
import subprocess
from pathlib import Path

import pytest

from m3h_local import fetch_models
from tests.runtime.test_models import ROLES
from tests.support.invented import read_rows
from tests.support.isolation import attempts, in_namespaces
from tests.support.processes import exit_code, launcher, start

NOTHING = {"outside": 0, "datagrams": 0, "loopback": 0}


def work_offline(flags, table, memes, folder):
    plain = ["train", "--task", "anxiety", "--train", table, *flags[:2], "--out", Path(folder) / "plain"]
    flags, folder = [*flags, "--set", "reasoner.quantization=nf4"], Path(folder)
    training = ["train", "--task", "anxiety", "--train", table, *flags, "--out"]
    commands = [
        plain,  # Models that are folders need no network even without --models.
        ["doctor", *flags],
        ["demo", "--out", folder / "demo", *flags],
        [*training, folder / "run"],
        ["predict", memes, "--run", folder / "run", "--out", folder / "p.jsonl", *flags],
        [
            "predict",
            memes,
            "--task",
            "anxiety",
            "--out",
            folder / "a.jsonl",
            *flags,
            "--set=answers.ask=always",
        ],
        [*training, folder / "none", "--set", "embedder.model=tiny/absent"],
    ]
    report = {"codes": [exit_code(start(*command)) for command in commands], "alone": attempts()}
    subprocess.run(
        list(map(str, [*launcher(), "--module", "m3h_local", *training, folder / "zero"])), check=True
    )
    report["launched"] = attempts()
    exit_code(start("predict", table, "--task", "anxiety", "--out", folder / "online.jsonl"))
    return report | {"without the folder": attempts()}


@pytest.mark.downloads
def test_with_a_folder_of_models_no_connection_is_attempted(
    configure, config_file, downloaded, paddle, table, memes, tmp_path
):
    names = paddle | {setting: name for role in ROLES for setting, name in downloaded(role).items()}
    fetch_models(tmp_path / "fetched", settings=configure(names))
    carried = shutil.move(tmp_path / "fetched", tmp_path / "carried")
    shutil.rmtree(tmp_path / "hub")
    flags = ["--config", config_file, "--models", carried, *(f"--set={k}={v}" for k, v in names.items())]

    report = in_namespaces(work_offline, flags, table, memes, tmp_path, home=tmp_path / "home")

    assert report["codes"] == [0, 0, 0, 0, 0, 0, 2]
    assert report["alone"] == NOTHING
    assert read_rows(tmp_path / "p.jsonl")[0]["ocr_text"] == "awake all night"
    assert all(0 < own < 1 for own in read_rows(tmp_path / "a.jsonl")[0]["answers"].values())
    # Ranks connect to each other, and to nothing else.
    assert report["launched"]["loopback"] > 0
    assert report["launched"] | {"loopback": 0} == NOTHING
    # The same counts do show an attempt.
    assert report["without the folder"] != report["launched"]
