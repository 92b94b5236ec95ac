"""A run from a stranger executes nothing, whatever its files hold and whichever models it names."""

import json
import pickle
import shutil
from pathlib import Path

import pytest
import torch

from m3h_local import M3HError, load_settings, predict


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.fixture
def theirs(run, tmp_path):
    return shutil.copytree(run, tmp_path / "theirs")


@pytest.fixture
def mark(tmp_path):
    return tmp_path / "executed"


@pytest.fixture
def label(theirs, table, tmp_path):
    settings = load_settings("cpu", overrides={"cache": tmp_path / "cache", "device": "cpu"})
    return lambda: predict(table, run=theirs, settings=settings)


def edit(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


@pytest.fixture
def their_model(theirs, tiny):
    def point_at_copy(role):
        folder = shutil.copytree(tiny[f"{role}.model"], theirs / role)
        edit(theirs / "manifest.json", lambda manifest: manifest["models"][role].update(name=str(folder)))
        return folder

    return point_at_copy


def test_no_file_of_a_run_is_unpickled(theirs, label, mark):
    unread = ("adapter_config.json", "MODEL_CARD.md")
    files = [path for path in theirs.rglob("*") if path.is_file() and path.name not in unread]
    assert len(files) == 17
    for path in files:
        content = path.read_bytes()
        path.write_bytes(pickle.dumps(Touches(mark)))
        with pytest.raises(M3HError):
            label()
        path.write_bytes(content)
    assert not mark.exists()


@pytest.mark.parametrize("role", ["embedder", "classifier"])
def test_a_model_that_it_names_is_not_unpickled(their_model, label, mark, role):
    folder = their_model(role)
    (folder / "model.safetensors").unlink()
    torch.save({"weight": Touches(mark)}, folder / "pytorch_model.bin")
    with pytest.raises(M3HError, match="does not load"):
        label()
    assert not mark.exists()


@pytest.mark.parametrize("role", ["embedder", "classifier"])
def test_a_model_that_it_names_runs_no_code_of_its_own(their_model, label, mark, role):
    folder = their_model(role)
    (folder / "own.py").write_text(f"open({str(mark)!r}, 'w').close()\nclass Own: ...\n")
    classes = {"AutoConfig": "own.Own", "AutoModel": "own.Own"}
    edit(folder / "config.json", lambda config: config.update(model_type="own", auto_map=classes))
    with pytest.raises(M3HError, match="does not load"):
        label()
    assert not mark.exists()


def test_an_embedder_that_it_names_imports_no_module_of_its_own(their_model, label, mark):
    folder = their_model("embedder")
    (folder / "own.py").write_text(f"open({str(mark)!r}, 'w').close()\nclass Own: ...\n")
    (folder / "modules.json").write_text(json.dumps([{"idx": 0, "name": "0", "path": "", "type": "own.Own"}]))
    with pytest.raises(M3HError, match="does not load"):
        label()
    assert not mark.exists()


@pytest.mark.slow
def test_its_settings_do_not_reach_this_machine(theirs, label, tmp_path):
    foreign = {"cache": str(tmp_path / "elsewhere"), "device": "cuda:7", "models": "absent"}
    edit(theirs / "manifest.json", lambda manifest: manifest["settings"].update(foreign))
    assert label()[0].status == "ok"
    assert not (tmp_path / "elsewhere").exists()
