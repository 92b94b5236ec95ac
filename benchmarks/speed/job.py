"""The whole of `m3h predict` from an empty cache, with each way of reasoning, and then once more."""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.commands import bytes_in, cost_of_m3h
from m3h_local.api.prediction.triage import SKIPPED
from m3h_local.settings import Settings

CHOICES = {"none": "--reasoner=none", "relevant": "--reason-for=relevant", "all": "--reason-for=all"}


def compare(images: Path, run: Path | None, settings: Settings) -> Iterator[str]:
    flags = [f"--set={key}={_as_flag(settings.flat()[key])}" for key in settings.chosen - {"cache"}]
    flags += [f"--preset={settings.preset}", f"--run={run}" if run else "--task=anxiety"]
    labels = {}
    with tempfile.TemporaryDirectory() as folder:
        for name, choice in CHOICES.items():
            out, cache = Path(folder, f"{name}.jsonl"), Path(folder, name)
            command = ["predict", images, *flags, choice, f"--cache={cache}", "--out", out]
            first, written = cost_of_m3h(*command), out.read_bytes()
            rows = list(map(json.loads, written.splitlines()))
            labels[name] = [row["labels"] for row in rows]
            same = sum(one == other for one, other in zip(labels[name], labels["none"], strict=True))
            reasoned = sum(row["reasoning_source"] not in (None, SKIPPED) for row in rows)
            yield (
                f"{choice}: {3600 * len(rows) / first.seconds:,.0f} memes an hour; {len(rows):,} in "
                f"{first.seconds:.1f} s and {first.gigabytes:.1f} GB, with reasoning for {reasoned:,}; "
                f"{same:,} labels as with no reasoner; {bytes_in(cache) / len(rows):,.0f} bytes of cache each"
            )
            again = cost_of_m3h(*command)
            yield f"again: {again.seconds:.1f} s; identical output: {out.read_bytes() == written}"


def _as_flag(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, list) else json.dumps(value).strip('"')
