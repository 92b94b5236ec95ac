"""Real processes: for ranks, and for commands that are killed or run side by side."""

import multiprocessing
import os
import pkgutil
import signal
import socket
import subprocess
import sys
import time
from itertools import count
from pathlib import Path

ROOT = Path(__file__).parents[2]
PROGRAMS = Path(sys.executable).parent
RANK_ENVIRONMENT = {
    "DS_ACCELERATOR": "cpu",
    "OMP_NUM_THREADS": "1",
    # Whatever HOME is, so that DeepSpeed compiles its operator once.
    "TORCH_EXTENSIONS_DIR": str(ROOT / "cache" / "test-extensions"),
    "PATH": f"{PROGRAMS}:{os.environ['PATH']}",
}

# Forked from a server that has imported the libraries, a command starts in a fraction of a second.
forks = multiprocessing.get_context("forkserver")
forks.set_forkserver_preload(
    ["m3h_local.api.predict", "m3h_local.classifier.bart.learner", "sentence_transformers", __name__]
)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def launcher():
    return [
        PROGRAMS / "deepspeed",
        "--num_accelerators",
        2,
        "--master_addr",
        "127.0.0.1",
        "--master_port",
        free_port(),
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


def start(*arguments, dying_at=None, tallying=None):
    process = forks.Process(target=_command, args=(list(map(str, arguments)), dying_at, tallying))
    process.start()
    return process


def apart(function, *arguments):
    with forks.Pool(1) as pool:
        return pool.apply(function, arguments)


def exit_code(process):
    process.join(300)
    process.kill()
    return process.exitcode


def kill(*arguments, at, call=1):
    """Run a command until SIGKILL ends it, on entering the function `at` for the given time."""
    assert exit_code(start(*arguments, dying_at=(at, call))) == -signal.SIGKILL


def die_at(name, call):
    calls = count(1)
    _before(name, lambda: next(calls) == call and os.kill(os.getpid(), signal.SIGKILL))


def tally(name, file):
    """Add a dot to the file at each call, and linger so that a rival process has time to make one too."""

    def mark():
        with file.open("a") as opened:
            opened.write(".")
        time.sleep(2)

    _before(name, mark)


def _before(name, action):
    home, _, attribute = name.rpartition(".")
    owner = pkgutil.resolve_name(home)
    function = getattr(owner, attribute)

    def preceded(*arguments, **options):
        action()
        return function(*arguments, **options)

    setattr(owner, attribute, preceded)


def _command(arguments, dying_at, tallying):
    from m3h_local.cli import main

    if dying_at:
        die_at(*dying_at)
    if tallying:
        tally(*tallying)
    main(arguments)
