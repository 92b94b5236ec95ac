"""What a user can ask of a report."""

from dataclasses import dataclass
from pathlib import Path

from m3h_local.data.loaded import Data, Source
from m3h_local.errors import M3HError
from m3h_local.runtime.storage.atomic import check_writable, sweep


@dataclass(frozen=True)
class Report:
    """A page to write to `out`.

    `no_images` leaves memes, captions and reasoning out. `figures` is a folder for SVG and PDF copies.
    Shares of predictions are split `by` a column or "subfolder", and corrected with a `labelled` sample.
    """

    out: str | Path
    no_images: bool = False
    figures: str | Path | None = None
    by: str | None = None
    labelled: Data | Source | None = None

    @property
    def path(self) -> Path:
        return Path(self.out).expanduser()

    @property
    def figure_folder(self) -> Path | None:
        return None if self.figures is None else Path(self.figures).expanduser()


def checked(report: str | Path | Report, flag: str = "--report", *, has_shares: bool = False) -> Report:
    """Fail now, and not after the long work."""
    report = report if isinstance(report, Report) else Report(report)
    if report.path.suffix.lower() not in (".html", ".htm") or report.path.is_dir():
        raise M3HError(f"Cannot write a report to {report.path}. Give {flag} an .html file.")
    if not has_shares and (report.by is not None or report.labelled is not None):
        raise M3HError("Only a report of predictions can be split or corrected. Drop `by` and `labelled`.")
    check_writable(report.path.resolve().parent, flag)
    sweep(report.path.resolve().parent)
    if report.figure_folder:
        check_writable(report.figure_folder, "--figures")
    return report
