"""A table of strings as Markdown, LaTeX or CSV, in which names stay text."""

import csv
import io
import re
from collections.abc import Sequence

from m3h_local.analysis.metrics import Interval
from m3h_local.data.exports import inert

# The headings come first.
TextTable = Sequence[Sequence[str]]
_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "|": r"\textbar{}",
}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "\n": " "}
_LATEX |= {character: f"\\{character}" for character in "&%$#_{}"}


def as_markdown(caption: str, rows: TextTable, notes: Sequence[str] = ()) -> str:
    def escape(text: str) -> str:
        return re.sub(r"([\\|*_<`])", r"\\\1", text.replace("\n", " "))

    lines = (f"| {' | '.join(map(escape, row))} |" for row in (rows[0], ["---"] * len(rows[0]), *rows[1:]))
    return (
        "\n".join([escape(caption), "", *lines, "", *(f"- {escape(note)}" for note in notes)]).rstrip() + "\n"
    )


def as_latex(caption: str, rows: TextTable, alignment: str = "", *, is_long: bool = False) -> str:
    """A long one breaks across pages. Any other is scaled to the page's width."""

    def escape(text: str) -> str:
        return text.translate(str.maketrans(_LATEX))

    header, *body = (" & ".join(map(escape, row)) + r" \\" for row in rows)
    if is_long:
        columns = (alignment or "l").ljust(len(rows[0]), "r")
        top = [
            rf"\begin{{longtable}}{{{columns}}}",
            rf"\caption{{{escape(caption)}}} \\",
            r"\toprule",
            header,
        ]
        rest = [r"\midrule", r"\endhead", *body, r"\bottomrule", r"\end{longtable}}"]
        return "\n".join([r"% Needs \usepackage{booktabs,longtable}.", r"{\scriptsize", *top, *rest]) + "\n"
    lines = [
        r"% Needs \usepackage{booktabs,graphicx}.",
        r"\begin{table*}",
        rf"\caption{{{escape(caption)}}}",
        rf"\resizebox{{\textwidth}}{{!}}{{\begin{{tabular}}{{{(alignment or 'l').ljust(len(rows[0]), 'r')}}}",
        *(r"\toprule", header, r"\midrule", *body, r"\bottomrule"),
        r"\end{tabular}}",
        r"\end{table*}",
    ]
    return "\n".join(lines) + "\n"


def as_csv(rows: TextTable) -> str:
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows(map(inert, row) for row in rows)
    return buffer.getvalue()


def percent(value: float | None, interval: Interval | None = None, sign: str = "") -> str:
    if value is None:
        return ""
    bounds = f" [{100 * interval[0]:{sign}.1f}, {100 * interval[1]:{sign}.1f}]" if interval else ""
    return f"{100 * value:{sign}.1f}{bounds}"
