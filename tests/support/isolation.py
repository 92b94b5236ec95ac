"""Runs commands in namespaces of their own: with no network but loopback, and a disk that can fill up."""

import fcntl
import json
import socket
import struct
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.processes import RANK_ENVIRONMENT, ROOT

UNSHARE = ["unshare", "--map-root-user", "--net", "--mount"]
SET_INTERFACE_FLAGS, UP = 0x8914, 1


def in_namespaces(function, *arguments, home):
    """Call a module's function there, with a bare environment, and return its result."""
    if sys.platform != "linux" or subprocess.run([*UNSHARE, "true"], capture_output=True).returncode:
        pytest.skip("this system gives a user no namespaces")
    home.mkdir()
    call = json.dumps([function.__module__, function.__name__, arguments], default=str)
    finished = subprocess.run(
        [*UNSHARE, sys.executable, "-m", __name__, call],
        cwd=ROOT,
        env={"HOME": str(home), **RANK_ENVIRONMENT},
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return json.loads(finished.stdout.splitlines()[-1])


def attempts():
    """The kernel's own counts, which native libraries and child processes cannot evade."""
    lines = [line.split() for line in Path("/proc/net/snmp").read_text().splitlines()]
    counts = {
        names[0][:-1] + name: int(value)
        for names, values in zip(lines[::2], lines[1::2], strict=True)
        for name, value in zip(names[1:], values[1:], strict=True)
    }
    for file in Path("/proc/net").glob("snmp6"):
        counts |= {name: int(value) for name, value in map(str.split, file.read_text().splitlines())}
    kinds = {
        "outside": ("IpOutNoRoutes", "Ip6OutNoRoutes"),
        "datagrams": ("UdpOutDatagrams", "Udp6OutDatagrams"),
        "loopback": ("TcpActiveOpens",),
    }
    return {kind: sum(counts.get(name, 0) for name in names) for kind, names in kinds.items()}


if __name__ == "__main__":
    import importlib

    with socket.socket() as control:
        fcntl.ioctl(control, SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", UP))
    module, name, given = json.loads(sys.argv[1])
    print(json.dumps(getattr(importlib.import_module(module), name)(*given)))
