"""Gives a rank of `mpirun` or `srun` the variables of DeepSpeed's launcher, and its share of the cores."""

import os
import re
import sys
import zlib

import psutil

from m3h_local.errors import M3HError

# Slurm numbers its batch and interactive steps from here.
SPECIAL_STEPS = 2**32 - 16
LOWEST_PORT, PORTS = 20_000, 10_000


def adopt_launch() -> None:
    """It may be called again, and changes nothing for a process that is alone."""
    given = os.environ
    if "LOCAL_RANK" not in given and (found := _from_open_mpi() or _from_slurm()):
        rank, size, local_rank, local_size, job = found
        if size > 1:
            given["MASTER_ADDR"] = given.get("MASTER_ADDR") or _first_host(is_one_machine=local_size == size)
            given.setdefault("MASTER_PORT", str(LOWEST_PORT + zlib.crc32(job.encode()) % PORTS))
            # With --gpus-per-task=1, each rank sees only its own.
            sees_one = re.fullmatch(r"[^,]+", given.get("CUDA_VISIBLE_DEVICES", ""))
            numbers = {"RANK": rank, "WORLD_SIZE": size, "LOCAL_RANK": 0 if sees_one else local_rank}
            given.update({name: str(own) for name, own in (numbers | {"LOCAL_SIZE": local_size}).items()})
    neighbours = int(given.get("LOCAL_SIZE") or given.get("LOCAL_WORLD_SIZE") or 1)
    if "LOCAL_RANK" in given and neighbours > 1 and "OMP_NUM_THREADS" not in given:
        given["OMP_NUM_THREADS"] = str(threads := _share_of_cores(neighbours))
        if "torch" in sys.modules:
            sys.modules["torch"].set_num_threads(threads)


def _from_open_mpi() -> tuple[int, int, int, int, str] | None:
    if "OMPI_COMM_WORLD_SIZE" not in os.environ:
        return None
    rank, size, local_rank, local_size = (
        int(os.environ[f"OMPI_COMM_WORLD_{name}"]) for name in ("RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE")
    )
    return rank, size, local_rank, local_size, os.environ.get("PMIX_NAMESPACE", "")


def _from_slurm() -> tuple[int, int, int, int, str] | None:
    """A batch script is told how many tasks its job may have, but is itself no step of them."""
    given = os.environ
    step = given.get("SLURM_STEP_ID") or given.get("SLURM_STEPID") or "0" * ("SLURM_STEP_NUM_TASKS" in given)
    if not (step.isdecimal() and int(step) < SPECIAL_STEPS and "SLURM_PROCID" in given):
        return None
    size = int(given.get("SLURM_STEP_NUM_TASKS") or given.get("SLURM_NTASKS") or 1)
    # As in 4(x2),3.
    on_first = re.match(
        r"\d+", given.get("SLURM_STEP_TASKS_PER_NODE") or given.get("SLURM_TASKS_PER_NODE", "")
    )
    job = f"{given.get('SLURM_JOB_ID')}.{step}"
    return (
        int(given["SLURM_PROCID"]),
        size,
        int(given.get("SLURM_LOCALID", 0)),
        int(on_first[0]) if on_first else size,
        job,
    )


def _first_host(*, is_one_machine: bool) -> str:
    if is_one_machine:
        return "127.0.0.1"
    # As in gpu[03-05,09],other.
    hosts = os.environ.get("SLURM_STEP_NODELIST") or os.environ.get("SLURM_JOB_NODELIST", "")
    if not (first := re.sub(r"\[(\d+)[^\]]*\]", r"\1", hosts).partition(",")[0]):
        raise M3HError("The ranks are on several machines. Name the first, as in mpirun -x MASTER_ADDR=HOST.")
    return first


def _share_of_cores(neighbours: int) -> int:
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    # srun has already shared them out.
    if (own := os.environ.get("SLURM_CPUS_PER_TASK")) and os.environ.get("SLURM_STEP_NUM_TASKS", "1") != "1":
        return min(usable, int(own))
    return max(1, min(usable, psutil.cpu_count(logical=False) or usable) // neighbours)
