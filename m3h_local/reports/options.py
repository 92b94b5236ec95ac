"""What a user can ask of a report."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import get_args

from m3h_local.data.dates import Period
from m3h_local.data.loaded import Data, Source
from m3h_local.errors import M3HError
from m3h_local.runtime.storage.atomic import check_writable, sweep

TABLE_FORMATS = (".csv", ".tex", ".dta")
_OF_ANY_PAGE = ("out", "no_images", "figures")


@dataclass(frozen=True)
class Report:
    """A page to write to `out`. The fields are the flags of `m3h report`, which alone needs no page.

    `no_images` leaves memes, captions and reasoning out. `figures` is a folder for SVG and PDF copies.
    Shares of predictions are split `by` columns and `over` a period, and corrected with a `labelled` sample.
    """

    out: str | Path | None = None
    no_images: bool = False
    figures: str | Path | None = None
    by: str | Sequence[str] | None = None
    labelled: Data | Source | None = None
    over: Period | None = None
    date: str | None = None
    day_first: bool | None = None
    regress: str | None = None
    linear: bool = False
    cluster: str | None = None
    width: float | None = None
    table: str | Path | None = None

    @property
    def path(self) -> Path:
        return Path(self.out or "").expanduser()

    @property
    def figure_folder(self) -> Path | None:
        return None if self.figures is None else Path(self.figures).expanduser()

    @property
    def split_by(self) -> str | None:
        return self.by if self.by is None or isinstance(self.by, str) else ",".join(self.by)

    @property
    def width_as_fraction(self) -> float | None:
        return self.width and (self.width if self.width < 1 else self.width / 100)


def checked(report: str | Path | Report, flag: str = "--report", *, has_shares: bool = False) -> Report:
    """Fail now, and not after the long work."""
    report = report if isinstance(report, Report) else Report(report)
    if report.out is not None or not has_shares:
        if report.path.suffix.lower() not in (".html", ".htm") or report.path.is_dir():
            raise M3HError(f"Cannot write a report to {report.path}. Give {flag} an .html file.")
        check_writable(report.path.resolve().parent, flag)
        sweep(report.path.resolve().parent)
    asked = [own.name for own in fields(Report) if getattr(report, own.name) is not own.default]
    if not has_shares and (extra := [name for name in asked if name not in _OF_ANY_PAGE]):
        raise M3HError(f"Only a report of predictions can be split or corrected. Drop `{extra[0]}`.")
    for name, needed in {"linear": "regress", "cluster": "regress", "width": "labelled"}.items():
        if name in asked and needed not in asked:
            raise M3HError(f"--{name} goes with --{needed}. Add that, or drop it.")
    if report.over not in (None, *get_args(Period)):
        raise M3HError(f"--over takes one of {', '.join(get_args(Period))}.")
    if report.width is not None and not 0 < report.width < 100:
        raise M3HError(
            "--width is an interval's whole width. Give it in points, as 10, or as a fraction, as 0.1."
        )
    if report.figure_folder:
        check_writable(report.figure_folder, "--figures")
    if report.table is not None:
        _check_table(Path(report.table).expanduser())
    return report


def _check_table(path: Path) -> None:
    if path.suffix.lower() not in TABLE_FORMATS or path.is_dir():
        raise M3HError(
            f"Cannot write the estimates to {path}. Give --table a {', '.join(TABLE_FORMATS)} file."
        )
    if path.suffix.lower() == ".csv" and path.is_file():
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            if (header := file.readline(1000)) and "estimator" not in header:
                raise M3HError(f"{path} holds another table, which would be lost. Choose another --table.")
    check_writable(path.resolve().parent, "--table")
