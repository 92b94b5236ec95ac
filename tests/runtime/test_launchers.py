import os
import shutil
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file

from m3h_local import M3HError, load_run
from m3h_local.runtime import launchers
from tests.support.invented import anxiety_rows, write_rows
from tests.support.overrides import FP32
from tests.support.processes import RANK_ENVIRONMENT, ROOT, launch

JOB = {"SLURM_JOB_ID": str(os.getpid()), "SLURM_NTASKS": "2", "SLURM_PROCID": "0", "SLURM_LOCALID": "0"}
STEP = JOB | {"SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "2", "SLURM_STEP_TASKS_PER_NODE": "2"}


@pytest.fixture
def adopted(monkeypatch):
    """What is added to some variables, on a machine of sixteen cores."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16))
    monkeypatch.setattr(launchers.psutil, "cpu_count", lambda **_: 16)
    monkeypatch.setattr(torch, "set_num_threads", lambda _: None)

    def added(given):
        with monkeypatch.context() as patch:
            patch.setattr(os, "environ", found := dict(given))
            launchers.adopt_launch()
        return {name: own for name, own in found.items() if name not in given}

    return added


def test_a_batch_script_an_interactive_shell_and_a_single_task_stay_alone(adopted):
    for given in ({}, JOB, JOB | {"SLURM_STEP_ID": "4294967290"}, STEP | {"SLURM_STEP_NUM_TASKS": "1"}):
        assert adopted(given) == {}


def test_ranks_on_several_machines_meet_at_the_first(adopted):
    spread = {
        "SLURM_STEP_NUM_TASKS": "8",
        "SLURM_STEP_TASKS_PER_NODE": "4(x2)",
        "SLURM_PROCID": "6",
        "SLURM_LOCALID": "2",
    }
    found = adopted(STEP | spread | {"SLURM_STEP_NODELIST": "gpu[03-04,09],other"})
    assert [found[name] for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK", "MASTER_ADDR")] == [
        "6",
        "8",
        "2",
        "gpu03",
    ]
    assert adopted(STEP | {"SLURM_LOCALID": "1", "CUDA_VISIBLE_DEVICES": "5"})["LOCAL_RANK"] == "0"
    numbers = {"RANK": "0", "SIZE": "4", "LOCAL_RANK": "0", "LOCAL_SIZE": "2"}
    with pytest.raises(M3HError, match="MASTER_ADDR"):
        adopted({f"OMPI_COMM_WORLD_{name}": own for name, own in numbers.items()})


def test_ranks_share_the_cores_unless_that_has_been_done(adopted):
    launched = {"LOCAL_RANK": "0", "LOCAL_SIZE": "4"}
    cases = (launched, STEP, STEP | {"SLURM_CPUS_PER_TASK": "6"}, launched | {"OMP_NUM_THREADS": "3"})
    assert [adopted(own).get("OMP_NUM_THREADS") for own in cases] == ["4", "8", "6", None]


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("mpirun"), reason="Open MPI is not installed")
@pytest.mark.overrides(FP32)
def test_mpirun_and_slurms_variables_give_the_run_of_deepspeeds_launcher(config_file, own_cache, tmp_path):
    table = write_rows(tmp_path / "training.jsonl", anxiety_rows(8))

    def flags(name):
        cache = shutil.copytree(own_cache, tmp_path / f"{name}-cache")
        return [
            "--task",
            "anxiety",
            "--train",
            table,
            "--config",
            config_file,
            "--cache",
            cache,
            "--out",
            tmp_path / name,
        ]

    def started(command, **variables):
        environment = os.environ | RANK_ENVIRONMENT | {"PYTHONPATH": str(ROOT)} | variables
        return subprocess.Popen(
            list(map(str, command)),
            cwd=ROOT,
            env=environment,
            stderr=subprocess.STDOUT,
            stdout=subprocess.PIPE,
            text=True,
        )

    def finish(processes):
        try:
            said = "".join(own.communicate(timeout=400)[0] for own in processes)
        finally:
            for own in processes:
                own.kill()
        assert not any(own.returncode for own in processes), said
        assert "ZeRO stage 2 on 2 ranks" in said and said.count("Wrote ") == 1, said
        assert said.count("Training on ") == 1, said

    script = [sys.executable, "scripts/train.py"]
    launch(["scripts/train.py"], *flags("deepspeed"))
    mpirun = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n", 2]
    finish([started([*mpirun, *script, *flags("mpi")])])
    command = [*script, *flags("slurm")]
    finish([started(command, **STEP | {"SLURM_PROCID": rank, "SLURM_LOCALID": rank}) for rank in "01"])
    first, *others = (
        load_file(tmp_path / name / "bart" / "adapter_model.safetensors")
        for name in ("deepspeed", "mpi", "slurm")
    )
    assert all(torch.equal(own[key], first[key]) for own in others for key in first)
    assert len({own.read_bytes() for own in tmp_path.glob("*/bart/adapter_config.json")}) == 1
    assert load_run(tmp_path / "mpi").manifest.decision == load_run(tmp_path / "deepspeed").manifest.decision
