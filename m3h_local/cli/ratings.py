from pathlib import Path
from typing import Annotated

import typer

import m3h_local
from m3h_local.cli import options
from m3h_local.cli.console import print_json
from m3h_local.notices import count, some

MOST_LISTED = 10


def ratings(
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE...", help="Saved from ratings.html; or tables of labels, and predictions."
        ),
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
            f"{pair.within_one:.0%} within one, weighted kappa {_figure(pair.kappa)}"
        )
    if not result.pairs:
        print("No two people rated the same sections, so there is no agreement to give.")
    elif len(result.pairs) > 1:
        print(f"Mean weighted kappa: {_figure(result.kappa)}")


def _print_labels(result: "m3h_local.LabelAgreement") -> None:
    print(f"Krippendorff's alpha: {_alpha(result.alpha, result.interval)}, by the {result.distance} distance")
    print(f"{count(result.answers, 'answer')} on {count(result.memes, 'meme')}, from {some(result.coders)}")
    if counted := [name for name in result.classifiers if name in result.coders]:
        print(f"No two people share a meme, so these figures include the classifier, {some(counted)}.")
    print("\nEach label, as yes or no:")
    width = max(map(len, result.per_label))
    for label, own in result.per_label.items():
        print(f"  {label:{width}}  {_alpha(own.alpha, own.interval)}, given to {count(own.n, 'meme')}")
    confusions = [f"{' and '.join(own.labels)}, {count(own.n, 'meme')}" for own in result.confusions]
    _print_list("Labels that the coders confuse", confusions)
    among, beside = list[str](), list[str]()
    for pair in sorted(result.pairs, key=lambda pair: -pair.n):
        (among if all(name in result.coders for name in pair.raters) else beside).append(
            f"{' and '.join(pair.raters)}, {count(pair.n, 'meme')}: "
            f"alpha {_alpha(pair.alpha, pair.interval)}, "
            f"intersection over union {pair.iou:.1%}, kappa {_figure(pair.kappa)}"
        )
    _print_list("Each two coders", among)
    if len(among) > 1:
        print(f"  Mean: intersection over union {result.iou:.1%}, kappa {_figure(result.kappa)}")
    _print_list("With predictions or settled labels, which the figures above leave out", beside)


def _print_list(title: str, lines: list[str]) -> None:
    if lines:
        print(f"\n{title}:", *lines[:MOST_LISTED], sep="\n  ")
    if len(lines) > MOST_LISTED:
        print(f"  and {len(lines) - MOST_LISTED:,} more, which --json lists")


def _alpha(value: float | None, interval: tuple[float, float] | None) -> str:
    return _figure(value) + (
        f" (95% interval {_figure(interval[0])} to {_figure(interval[1])})" if interval else ""
    )


def _figure(value: float | None) -> str:
    return "undefined" if value is None else f"{value:z.3f}"
