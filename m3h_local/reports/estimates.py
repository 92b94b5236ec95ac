"""The estimates of a report as a table: CSV and Stata for a program, LaTeX and plain text for a reader."""

from collections.abc import Sequence
from dataclasses import astuple
from datetime import datetime
from pathlib import Path
from typing import Any

from m3h_local.analysis.findings import Finding, Prevalence
from m3h_local.files import printable
from m3h_local.reports.tables import TextTable, as_csv, as_latex
from m3h_local.runtime.storage.atomic import staged

UNCORRECTED = (
    "These estimates are uncorrected: they describe the classifier's labels, with its errors, and not the "
    "true ones. To correct them, label a blind sample and pass it as --labelled."
)
NO_INTERVAL = "too few for an interval"
_HEADINGS = ("Estimate of", "Label or term", "Part", "Period", "Estimate", "95% interval", "p", "n")


def write_estimates(path: Path, result: Prevalence, notice: str) -> None:
    with staged(path) as draft:
        if path.suffix.lower() == ".dta":
            _write_stata(draft, result.estimates())
        elif path.suffix.lower() == ".tex":
            findings = sorted(
                result.main_findings(), key=lambda own: (own.kind != "coefficient", bool(own.period))
            )
            estimators = "; ".join(dict.fromkeys(own.estimator for own in findings))
            caption = f"Shares and differences are in percent. Estimators: {estimators}. {notice}".strip()
            draft.write_text(
                as_latex(caption, readable(findings), "ll", is_long=True), encoding="utf-8", errors="replace"
            )
        else:
            rows: list[Any] = [list(Finding.__annotations__), *map(astuple, result.findings())]
            draft.write_text(as_csv(rows), encoding="utf-8-sig", errors="replace")


def readable(findings: Sequence[Finding]) -> TextTable:
    """Without the columns that are empty."""
    columns = zip(_HEADINGS, *map(_cells, findings), strict=True)
    return list(zip(*(own for own in columns if any(own[1:]) or not findings), strict=True))


def number(value: float, kind: str) -> str:
    if kind == "coefficient":
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:#.3g}".rstrip(".")
    return f"{100 * value:{'+' * (kind == 'difference')}.1f}"


def p_value(p: float | None) -> str:
    return "" if p is None else "<0.001" if p < 0.001 else f"{p:.3f}"


def _cells(own: Finding) -> tuple[str, ...]:
    bounds = NO_INTERVAL
    if own.low is not None and own.high is not None:
        bounds = f"[{number(own.low, own.kind)}, {number(own.high, own.kind)}]"
    part, size = (
        f"{own.part} vs {own.versus}" if own.versus else own.part or "",
        f"{own.n:,}" if own.n else "",
    )
    return (
        own.kind,
        own.name,
        part,
        own.period or "",
        number(own.estimate, own.kind),
        bounds,
        p_value(own.p),
        size,
    )


def _write_stata(path: Path, table: Any) -> None:
    """Stata has an empty text for a missing one, and no such thing as true or false."""
    for name, kind in Finding.__annotations__.items():
        is_text = name == "unit" or kind in (str, str | None)
        table[name] = table[name].fillna("").map(printable) if is_text else table[name].astype(float)
    table.to_stata(path, write_index=False, version=118, time_stamp=datetime(2000, 1, 1))
