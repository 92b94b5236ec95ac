"""The same `m3h predict` twice, from an empty cache."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.speed.measuring import timed
from m3h_local.settings import Settings


def compare(images: Path, run: Path, settings: Settings) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "labels.jsonl")
        flags = [f"--set={key}={_as_flag(settings.flat()[key])}" for key in settings.chosen]
        command = [sys.executable, "-m", "m3h_local", "predict", str(images), "--run", str(run), *flags]
        command += ["--preset", settings.preset, "--cache", f"{folder}/cache", "--out", str(out)]

        def predict() -> tuple[bytes, bool]:
            said = subprocess.run(command, capture_output=True, text=True)
            if said.returncode:
                raise SystemExit(said.stderr)
            return out.read_bytes(), "Loading " in said.stderr

        first, again = timed(predict, 1, 1), timed(predict, 1)
    yield f"first: {first.typical:.1f} s; again: {min(again.seconds):.1f} to {max(again.seconds):.1f} s"
    yield f"identical output: {first.output[0] == again.output[0]}"
    yield f"loaded the vision model: first {first.output[1]}, again {again.output[1]}"


def _as_flag(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, list) else json.dumps(value).strip('"')
