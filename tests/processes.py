"""Real processes: for ranks, and for commands that are killed or run side by side."""

import multiprocessing
import os
import pkgutil
import signal
import socket
import subprocess
import sys
from itertools import count
from pathlib import Path

ROOT = Path(__file__).parents[1]
PROGRAMS = Path(sys.executable).parent
RANK_ENVIRONMENT = {
    "DS_ACCELERATOR": "cpu",
    "OMP_NUM_THREADS": "1",
    "PATH": f"{PROGRAMS}:{os.environ['PATH']}",
}

# Forked from a server that has imported the libraries, a command starts in a fraction of a second.
_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload(
    ["m3h_local.api.prediction", "m3h_local.classifier.bart_head", "sentence_transformers", __name__]
)


def launcher():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    return [
        PROGRAMS / "deepspeed",
        "--num_accelerators",
        2,
        "--master_addr",
        "127.0.0.1",
        "--master_port",
        port,
    ]


def launch(target, *arguments, overrides=None, environment=None, succeeds=True, stream="stderr"):
    """Run on two CPU ranks, and return their notices."""
    flags = [f"--set={key}={value}" for key, value in (overrides or {}).items()]
    finished = subprocess.run(
        list(map(str, [*launcher(), *target, *arguments, *flags])),
        cwd=ROOT,
        env=os.environ | RANK_ENVIRONMENT | (environment or {}),
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert (finished.returncode == 0) == succeeds, finished.stdout + finished.stderr
    return getattr(finished, stream)


def start(*arguments, dying_at=None):
    process = _forks.Process(target=_command, args=(list(map(str, arguments)), dying_at))
    process.start()
    return process


def apart(function, *arguments):
    with _forks.Pool(1) as pool:
        return pool.apply(function, arguments)


def exit_code(process):
    process.join(300)
    process.kill()
    return process.exitcode


def kill(*arguments, at, call=1):
    """Run a command until SIGKILL ends it, on entering the function `at` for the given time."""
    assert exit_code(start(*arguments, dying_at=(at, call))) == -signal.SIGKILL


def die_at(name, call):
    home, _, attribute = name.rpartition(".")
    owner, calls = pkgutil.resolve_name(home), count(1)
    function = getattr(owner, attribute)

    def fatal(*arguments, **options):
        if next(calls) == call:
            os.kill(os.getpid(), signal.SIGKILL)
        return function(*arguments, **options)

    setattr(owner, attribute, fatal)


def _command(arguments, dying_at):
    from m3h_local.cli import main

    if dying_at:
        die_at(*dying_at)
    main(arguments)
