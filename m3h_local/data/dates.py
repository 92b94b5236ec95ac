"""Reads a column of dates, as scrapers and spreadsheets write them."""

import re
from collections.abc import Sequence
from datetime import UTC, date, datetime, timedelta
from email.utils import parsedate_to_datetime
from functools import cache
from typing import Literal

from m3h_local.data.tables.cells import as_text, is_missing
from m3h_local.errors import M3HError

Period = Literal["day", "week", "month", "year"]
# Where a post has several, the earliest here wins.
DATE_NAMES = (
    "created_utc", "taken_at_timestamp", "unix_timestamp", "timestamp", "post_date", "created_at", "date",
    "datetime", "created", "time",
)  # fmt: skip
_EXCELS_START = datetime(1899, 12, 30)
_NUMBERED = re.compile(r"(\d{1,2})[/.-] ?(\d{1,2})[/.-] ?(\d{4}|\d\d)(?:,? .*)?")
_YEAR_FIRST = re.compile(r"(\d{4})[/._-](\d{1,2})[/._-](\d{1,2})(?:[ _].*)?")


def days_of(cells: Sequence[object], column: str, day_first: bool | None = None) -> list[date | None]:
    """In UTC, where the zone is known. A blank cell has none."""
    texts = [
        str(cell) if isinstance(cell, int) else "" if is_missing(cell) else as_text(cell) for cell in cells
    ]
    if day_first is None:
        day_first = _is_day_first(texts, column)

    @cache
    def day(text: str) -> date | None:
        try:
            moment = _moment(text, bool(day_first))
            found = (moment.astimezone(UTC) if moment.tzinfo else moment).date()
            if 1980 <= found.year <= 2100:
                return found
        except (ValueError, OverflowError, OSError):
            pass
        raise M3HError(
            f"The column {column} holds '{text[:60]}', which is not read as a date. Write it as 2024-05-31, "
            "leave it blank, or name another column with --date."
        )

    return [day(text) if text else None for text in texts]


def period_of(day: date, period: Period) -> str:
    """A week is named by its Monday."""
    start = day - timedelta(day.weekday()) if period == "week" else day
    return start.isoformat()[: {"year": 4, "month": 7}.get(period)]


def _moment(text: str, day_first: bool) -> datetime:
    if re.fullmatch(r"\d{5}([.,]\d+)?", text):
        return _EXCELS_START + timedelta(float(text.replace(",", ".")))
    # A spreadsheet's 1.7E+09 has lost the day, and is not taken.
    if re.fullmatch(r"\d{9,13}([.,]\d+)?", text):
        number = float(text.replace(",", "."))
        return datetime.fromtimestamp(number / 1000 if number > 1e11 else number, UTC)
    if found := _NUMBERED.fullmatch(text):
        first, second, year = map(int, found.groups())
        return datetime(year + 2000 * (year < 100), *((second, first) if day_first else (first, second)))
    try:
        return datetime.fromisoformat(re.sub(r" ?UTC$", "Z", text))
    except ValueError:
        if found := _YEAR_FIRST.fullmatch(text):
            return datetime(int(found[1]), int(found[2]), int(found[3]))
        # The month has a name, as in Twitter's dates and in Excel's 5-Jan-24.
        return parsedate_to_datetime(text if ":" in text else f"{text.replace('-', ' ')} 00:00")


def _is_day_first(texts: Sequence[str], column: str) -> bool:
    found = [(int(own[1]), int(own[2]), own[0]) for own in map(_NUMBERED.fullmatch, set(texts)) if own]
    days, months = (sorted(text for *numbers, text in found if numbers[at] > 12) for at in (0, 1))
    if days and months:
        raise M3HError(
            f"The column {column} has both '{days[0]}' and '{months[0]}', so its days and months stand in "
            "no one order. Go back to the original file, or write the dates as 2024-05-31."
        )
    if not (days or months) and (unclear := sorted(text for first, second, text in found if first != second)):
        raise M3HError(
            f"In the column {column}, '{unclear[0]}' may have the day first or the month first. "
            "Pass --day-first or --month-first."
        )
    return bool(days)
