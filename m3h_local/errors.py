"""The errors that a user can mend."""

import difflib
from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class M3HError(Exception):
    """Bad input or set-up. The message names the cause and the fix; commands exit with 2."""


class ModelUnavailableError(M3HError):
    """A model is neither on disk nor downloadable, or does not load."""


class ModelAbsentError(ModelUnavailableError):
    """A model cannot be had here at all, as opposed to not just now."""


class RowError(Exception):
    """One meme cannot be processed. Its row records the message and the others go on."""


class Miss(RowError):
    """A result was only looked up, and the cache lacks it."""


class Refusal(RowError):
    """A reasoner declined to answer for one meme."""


def suggestion(found: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(found, list(known), n=1)
    return f" Did you mean '{close[0]}'?" if close else ""


def first_line(error: BaseException) -> str:
    return next(iter(str(error).strip().splitlines()), type(error).__name__).rstrip(".")


def describe_invalid(error: "ValidationError") -> str:
    problems = []
    for problem in error.errors():
        place = ".".join(map(str, problem["loc"]))
        message = problem["msg"].removeprefix("Value error, ")
        problems.append(f"{place}: {message}" if place else message)
    return "; ".join(problems)
