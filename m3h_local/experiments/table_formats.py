"""Writes an ablation as Markdown, LaTeX and JSON."""

import json
import re
from dataclasses import asdict
from pathlib import Path

from m3h_local.experiments.results import Ablation, AblationRow
from m3h_local.metrics import Interval
from m3h_local.storage.atomic import staged

HEADINGS = (
    "Row", "Macro-F1", "Seed s.d.", "Weighted F1", "Micro-F1", "Difference", "Against", "Paper macro-F1",
    "Paper weighted F1",
)  # fmt: skip
_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "|": r"\textbar{}",
}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}"}
_LATEX |= {character: f"\\{character}" for character in "&%$#_{}"}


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
    def escape(text: str) -> str:
        return re.sub(r"([\\|*_<`])", r"\\\1", text)

    rows = [HEADINGS, ["---"] * len(HEADINGS), *map(_cells, ablation.rows)]
    table = "\n".join(f"| {' | '.join(map(escape, row))} |" for row in rows)
    notes = "".join(
        f"\n- {escape(row.name)} was not run: {escape(row.not_run)}" for row in ablation.rows if row.not_run
    )
    return f"{escape(_caption(ablation))}\n\n{table}\n{notes}".rstrip() + "\n"


def latex(ablation: Ablation) -> str:
    def escape(text: str) -> str:
        return text.translate(str.maketrans(_LATEX))

    header, *rows = (" & ".join(map(escape, row)) + r" \\" for row in (HEADINGS, *map(_cells, ablation.rows)))
    lines = [
        r"% Needs \usepackage{booktabs,graphicx}.",
        r"\begin{table*}",
        rf"\caption{{{escape(_caption(ablation))}}}",
        r"\resizebox{\textwidth}{!}{\begin{tabular}{lrrrrrlrr}",
        *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
        r"\end{tabular}}",
        r"\end{table*}",
    ]
    return "\n".join(lines) + "\n"


def _caption(ablation: Ablation) -> str:
    seeds = "the mean of seeds" if len(ablation.seeds) > 1 else "seed"
    return (
        f"The {ablation.grid} grid for {ablation.task}: {ablation.protocol}, {ablation.n:,} rows, "
        f"{seeds} {', '.join(map(str, ablation.seeds))}. Brackets hold 95% bootstrap intervals over groups. "
        "The paper's figures are from its own models and test sets."
    )


def _cells(row: AblationRow) -> list[str]:
    difference = row.difference
    return [
        row.name,
        "not run" if row.not_run else _percent(row.macro_f1, row.interval),
        *map(_percent, (row.seed_deviation, row.weighted_f1, row.micro_f1)),
        _percent(difference.macro_f1, difference.interval, sign="+") if difference else "",
        difference.against if difference else "",
        *map(_percent, (row.paper_macro_f1, row.paper_weighted_f1)),
    ]


def _percent(value: float | None, interval: Interval | None = None, sign: str = "") -> str:
    if value is None:
        return ""
    bounds = f" [{100 * interval[0]:{sign}.1f}, {100 * interval[1]:{sign}.1f}]" if interval else ""
    return f"{100 * value:{sign}.1f}{bounds}"
