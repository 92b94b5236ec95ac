import json
import shutil
from types import SimpleNamespace

import pytest

from m3h_local import doctor, fetch_models


def by_subject(settings, **options):
    return {check.subject: check for check in doctor(settings=settings, **options)}


def test_a_ready_machine_passes(m3h):
    result = m3h("doctor", "--json")
    checks = {check["subject"]: check for check in json.loads(result.out)["checks"]}
    assert result.code == 0
    assert {
        "CPU",
        "DeepSpeed",
        "reasoner.model",
        "embedder.model",
        "classifier.model",
        "Disk",
    } <= checks.keys()
    assert "native precision" in checks["CPU"]["finding"]


@pytest.mark.parametrize(("oldest", "code", "line"), [("sm_70", 0, "ok "), ("sm_75", 2, "fault ")])
def test_a_v100_needs_a_torch_built_for_it(m3h, gpu, oldest, code, line):
    gpu((7, 0), [oldest, "sm_90"])
    result = m3h("doctor", "--set", "device=auto")
    (found,) = (own for own in result.out.splitlines() if "GPU 0" in own)
    assert found.startswith(line) and "native precision fp16" in found
    assert result.code == code
    assert ("Fix: This torch build has no kernels" in result.out) == bool(code)


def test_cpu_ranks_need_a_compiler(settings, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CXX", raising=False)
    check = by_subject(settings)["DeepSpeed"]
    assert (check.status, "lack a C++ compiler and ninja" in check.finding) == ("warning", True)
    assert "Install g++" in check.fix


def test_a_missing_model_is_a_fault_only_where_it_cannot_be_downloaded(configure, no_hub, tmp_path):
    absent = {"embedder.model": "tiny/absent"}
    assert by_subject(configure(absent))["embedder.model"].status == "warning"
    fetch_models(tmp_path / "models", settings=configure())
    check = by_subject(configure(absent | {"models": tmp_path / "models"}))["embedder.model"]
    assert (check.status, "--add tiny/absent" in check.fix) == ("fault", True)


def test_a_runs_own_models_are_checked(configure, run, tiny):
    settings = configure().model_copy(update={"chosen": frozenset()}).updated({"embedder.model": "./other"})
    assert tiny["embedder.model"] in by_subject(settings, run=run)["embedder.model"].finding


@pytest.mark.parametrize(("free", "status"), [(10**7, "fault"), (10**9, "warning"), (10**11, "ok")])
def test_free_disk(settings, monkeypatch, free, status):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=free))
    check = by_subject(settings)["Disk"]
    assert (check.status, bool(check.fix)) == (status, status != "ok")
