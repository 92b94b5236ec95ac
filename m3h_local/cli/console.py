"""Results go to stdout; progress and notices go to stderr."""

import io
import logging
import os
import sys
from collections.abc import Mapping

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
    if not sys.stderr.isatty():
        os.environ.setdefault("TQDM_MININTERVAL", "30")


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
