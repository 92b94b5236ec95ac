"""Notices go through the `m3h` logger, which commands print to stderr."""

import logging
from collections.abc import Sequence

log = logging.getLogger("m3h")


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some(names: Sequence[str], most: int = 5) -> str:
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
