from pathlib import Path
from typing import Annotated

import typer

import m3h_local
from m3h_local.cli import options
from m3h_local.cli.console import print_json
from m3h_local.notices import count


def ratings(
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help="Saved from ratings.html; or tables of labels.")
    ],
    task: Annotated[str | None, typer.Option(help="For tables: the task whose labels they use.")] = None,
    column: Annotated[list[str] | None, typer.Option(metavar="FIELD=NAME", help="Name a column.")] = None,
    as_json: options.JsonOption = False,
) -> None:
    """Sum up people's ratings of reasoning, or measure how far their labels agree.

    Example: m3h ratings ratings-*.json
    """
    result = m3h_local.ratings(files, task=task, columns=options.column_names(column))
    if as_json:
        print_json(result)
    elif isinstance(result, m3h_local.Ratings):
        _print_ratings(result)
    else:
        _print_labels(result)


def _print_ratings(result: "m3h_local.Ratings") -> None:
    width = max(map(len, result.distributions))
    print(f"{'':{width + 26}}  mean" + "".join(f"{rating:6}" for rating in range(1, 6)))
    for source, sections in result.distributions.items():
        for section, own in sections.items():
            print(f"{source:{width}}  {section:24}{own.mean:6.2f}" + "".join(f"{n:6}" for n in own.counts))
    print()
    for pair in result.pairs:
        print(
            f"{' and '.join(pair.raters)}, {count(pair.n, 'section')}: {pair.exact:.0%} the same, "
            f"{pair.within_one:.0%} within one, weighted kappa {_kappa(pair.kappa)}"
        )
    if not result.pairs:
        print("No two people rated the same sections, so there is no agreement to give.")
    elif len(result.pairs) > 1:
        print(f"Mean weighted kappa: {_kappa(result.kappa)}")


def _print_labels(result: "m3h_local.LabelAgreement") -> None:
    rows = [(f"{' and '.join(p.raters)}, {count(p.n, 'meme')}", p.iou, p.kappa) for p in result.pairs]
    for title, iou, kappa in rows + [("Mean", result.iou, result.kappa)] * (len(rows) > 1):
        print(f"{title}: intersection over union {iou:.1%}, kappa {_kappa(kappa)}")


def _kappa(value: float | None) -> str:
    return "undefined" if value is None else f"{value:.2f}"
