import json
import re
import shutil
import sqlite3
from types import SimpleNamespace

import pytest
import torch
import transformers

from m3h_local import doctor, fetch_models
from tests.support.overrides import FP32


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
    settings = (
        configure()
        .model_copy(update={"chosen": frozenset()})
        .updated({"embedder.model": "./other"}, chosen=False)
    )
    assert tiny["embedder.model"] in by_subject(settings, run=run)["embedder.model"].finding


@pytest.mark.parametrize(("free", "status"), [(10**7, "fault"), (10**9, "warning"), (10**11, "ok")])
def test_free_disk(settings, monkeypatch, free, status):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=free))
    check = by_subject(settings)["Disk"]
    assert (check.status, bool(check.fix)) == (status, status != "ok")


STAGES = [
    "OCR",
    "reasoning",
    "embedding and retrieval",
    "encoding",
    "picture-features",
    "BART loading",
    "BART training",
]


@pytest.mark.overrides(FP32)
@pytest.mark.slow
def test_each_stage_is_tried_afresh_and_measured(m3h, settings, asked):
    shutil.rmtree(settings.cache)
    for _ in range(2):
        tried = {check.subject: check for check in doctor(settings=settings, try_stages=True) if check.device}
    assert list(tried) == STAGES
    assert [len(contexts) for contexts in asked] == [2] * 2
    for check in tried.values():
        assert (check.status, check.device, check.precision) == ("ok", "cpu", "fp32")
        assert check.seconds >= 0 and check.peak_bytes > 10**8
    assert "2 steps of 8 rows and 216 tokens" in tried["BART training"].finding
    assert [path.name for path in settings.cache.iterdir()] == ["revisions"]
    assert re.search(
        r"ok +reasoning: cpu, fp32, [\d.]+ s, peak memory [\d.]+ [MG]B", m3h("doctor", "--try").out
    )


@pytest.mark.slow
def test_a_run_is_tried_too(settings, run):
    assert by_subject(settings, run=run, try_stages=True)["the run"].status == "ok"


@pytest.mark.parametrize(
    ("error", "fix"),
    [
        (torch.OutOfMemoryError("CUDA out of memory"), "reasoner.quantization=nf4"),
        (RuntimeError("CUDA error: no kernel image is available"), "a torch that suits this GPU"),
    ],
)
@pytest.mark.slow
def test_a_stage_that_fails_gets_its_error_and_fix_and_stops_no_other(m3h, monkeypatch, error, fix):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr(transformers.LlavaForConditionalGeneration, "forward", fail)
    result = m3h("doctor", "--try", "--json")
    checks = {check["subject"]: check for check in json.loads(result.out)["checks"]}
    assert (result.code, [checks[stage]["status"] for stage in STAGES]) == (2, ["ok", "fault"] + ["ok"] * 5)
    assert str(error) in checks["reasoning"]["finding"] and fix in checks["reasoning"]["fix"]


def test_a_cache_without_file_locks_is_a_fault(settings, monkeypatch):
    def refuse(*_, **__):
        raise sqlite3.OperationalError("disk I/O error")

    monkeypatch.setattr(sqlite3, "connect", refuse)
    check = by_subject(settings)["Disk"]
    assert (check.status, "file locks" in check.fix) == ("fault", True)
