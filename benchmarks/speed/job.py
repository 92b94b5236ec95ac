"""The whole of `m3h predict` from an empty cache, with each way of reasoning, and then once more."""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.commands import seconds_of_m3h
from m3h_local.api.prediction.triage import SKIPPED
from m3h_local.settings import Settings


def compare(images: Path, run: Path | None, settings: Settings) -> Iterator[str]:
    flags = [f"--set={key}={_as_flag(settings.flat()[key])}" for key in settings.chosen - {"cache"}]
    flags += [f"--preset={settings.preset}", f"--run={run}" if run else "--task=anxiety"]
    seconds, labels = {}, {}
    with tempfile.TemporaryDirectory() as folder:
        for choice in ("all", "relevant"):
            out = Path(folder, f"{choice}.jsonl")
            command = ["predict", images, *flags, f"--reason-for={choice}", f"--cache={folder}/{choice}"]
            first, written = seconds_of_m3h(*command, "--out", out), out.read_bytes()
            rows = list(map(json.loads, written.splitlines()))
            seconds[choice], labels[choice] = first, [row["labels"] for row in rows]
            reasoned = sum(row["reasoning_source"] not in (None, SKIPPED) for row in rows)
            yield (
                f"{choice}: {3600 * len(rows) / first:,.0f} memes an hour; "
                f"{len(rows):,} in {first:.1f} s, with reasoning for {reasoned:,}"
            )
            again = seconds_of_m3h(*command, "--out", out)
            yield f"again: {again:.1f} s; identical output: {out.read_bytes() == written}"
    same = sum(one == other for one, other in zip(*labels.values(), strict=True))
    ratio = seconds["all"] / seconds["relevant"]
    yield f"relevant is {ratio:.2f} times as fast, with {same:,} labels the same"


def _as_flag(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, list) else json.dumps(value).strip('"')
