"""Writes an ablation as Markdown, LaTeX and JSON."""

import json
from dataclasses import asdict
from pathlib import Path

from m3h_local.experiments.results import Ablation, AblationRow
from m3h_local.reports.tables import TextTable, as_latex, as_markdown, percent
from m3h_local.runtime.storage.atomic import staged

HEADINGS = (
    "Row", "Macro-F1", "Seed s.d.", "Weighted F1", "Micro-F1", "Difference", "Against", "Paper macro-F1",
    "Paper weighted F1",
)  # fmt: skip


def write_tables(folder: Path, ablation: Ablation) -> None:
    # The JSON comes first, since it marks the others as ours.
    texts = {
        "json": json.dumps(asdict(ablation), indent=2) + "\n",
        "md": markdown(ablation),
        "tex": latex(ablation),
    }
    for suffix, text in texts.items():
        with staged(folder / f"{ablation.grid}.{suffix}") as draft:
            draft.write_text(text, encoding="utf-8")


def markdown(ablation: Ablation) -> str:
    notes = [f"{row.name} was not run: {row.not_run}" for row in ablation.rows if row.not_run]
    return as_markdown(_caption(ablation), _rows(ablation), notes)


def latex(ablation: Ablation) -> str:
    return as_latex(_caption(ablation), _rows(ablation), "lrrrrrl")


def _has_paper(ablation: Ablation) -> bool:
    return any(row.paper_macro_f1 is not None for row in ablation.rows)


def _rows(ablation: Ablation) -> TextTable:
    return [row if _has_paper(ablation) else row[:-2] for row in (HEADINGS, *map(_cells, ablation.rows))]


def _caption(ablation: Ablation) -> str:
    seeds = "the mean of seeds" if len(ablation.seeds) > 1 else "seed"
    return (
        f"The {ablation.grid} grid for {ablation.task}: {ablation.protocol}, {ablation.n:,} rows, "
        f"{seeds} {', '.join(map(str, ablation.seeds))}. Brackets hold 95% bootstrap intervals over groups."
    ) + " The paper's figures are from its own models and test sets." * _has_paper(ablation)


def _cells(row: AblationRow) -> list[str]:
    difference = row.difference
    return [
        row.name,
        "not run" if row.not_run else percent(row.macro_f1, row.interval),
        *map(percent, (row.seed_deviation, row.weighted_f1, row.micro_f1)),
        percent(difference.macro_f1, difference.interval, sign="+") if difference else "",
        difference.against if difference else "",
        *map(percent, (row.paper_macro_f1, row.paper_weighted_f1)),
    ]
