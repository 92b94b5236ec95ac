"""Results go to stdout; progress and notices go to stderr."""

import io
import json
import logging
import os
import sys
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import typer

from m3h_local.notices import count, log

FAILURES_LISTED = 20


def is_launched() -> bool:
    return "LOCAL_RANK" in os.environ


def is_first_rank() -> bool:
    return os.environ.get("RANK", "0") == "0"


def route_notices() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # An ASCII terminal must not stop a command.
    log.handlers = [logging.StreamHandler(sys.stderr)]
    log.setLevel(logging.INFO if is_first_rank() else logging.ERROR)
    # Libraries read these on import, which comes later.
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    if not is_first_rank():
        os.environ.setdefault("HF_DATASETS_DISABLE_PROGRESS_BARS", "1")
    if not sys.warnoptions:  # PYTHONWARNINGS=default shows them again.
        logging.captureWarnings(True)
        logging.getLogger("py.warnings").disabled = True


def route_progress() -> None:
    """Every library draws tqdm's bars. Those of quick steps are noise, and a log file cannot redraw any."""
    is_logged = not sys.stderr.isatty()
    os.environ.setdefault("TQDM_DELAY", "30" if is_logged else "2")
    if is_logged:
        os.environ.setdefault("TQDM_MININTERVAL", "30")
        os.environ.setdefault("TQDM_MAXINTERVAL", "30")
        from tqdm import tqdm

        tqdm.display = _as_line


def _as_line(bar: Any, msg: str | None = None, pos: int | None = None) -> bool:
    # A closed bar is disabled, and ends its own line. A full one is about to be closed.
    if msg is None and (bar.disable or bar.n != bar.total):
        bar.fp.write(bar.format_meter(**bar.format_dict | {"ncols": 0}) + ("" if bar.disable else "\n"))
        bar.fp.flush()
    return False


def print_json(result: object) -> None:
    print(json.dumps(result, indent=2, default=asdict))


def print_counts(counts: Mapping[str, int]) -> None:
    for name, number in counts.items():
        print(f"  {number:>7,}  {name}")


def exit_if_failed(failed: Mapping[str, str]) -> None:
    if not failed:
        return
    log.error(f"{count(len(failed), 'row')} failed:")
    for name, cause in list(failed.items())[:FAILURES_LISTED]:
        log.error(f"  {name}: {cause}")
    if len(failed) > FAILURES_LISTED:
        log.error(f"  and {len(failed) - FAILURES_LISTED:,} more")
    raise typer.Exit(3)
