from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import m3h_local
from m3h_local.cli import options
from m3h_local.cli.console import print_json
from m3h_local.files import printable
from m3h_local.notices import count

if TYPE_CHECKING:
    from m3h_local.analysis.findings import Finding

MOST_PRINTED = 60


def report(
    page: options.PageFlags,
    shares: options.ShareFlags,
    predictions: Annotated[Path, typer.Argument(metavar="PREDICTIONS", help="What predict wrote.")],
    out: Annotated[Path | None, typer.Option(metavar="FILE.html", help="A page to write.")] = None,
    run: Annotated[
        Path | None,
        typer.Option("--run", metavar="RUN", help="The run that made them, for its models and examples."),
    ] = None,
    task: Annotated[str | None, typer.Option("--task", help="Default: known from the scores.")] = None,
    data: Annotated[
        Path | None, typer.Option("--data", metavar="DATA", help="More columns of the same posts, by id.")
    ] = None,
    images: Annotated[Path | None, typer.Option(metavar="DIR", help="The pictures, if they moved.")] = None,
    column: Annotated[
        list[str] | None, typer.Option(metavar="FIELD=NAME", help="Name a column of --labelled or --data.")
    ] = None,
    as_json: options.JsonOption = False,
) -> None:
    """Take saved predictions to shares, trends and regressions, and a page on which to correct labels.

    Example: m3h report labels.jsonl --by subfolder --out report.html
    """
    columns = options.column_names(column)
    wanted = page.report(out, shares, columns)
    assert wanted is not None
    source = data and m3h_local.Source(data, images, {k: v for k, v in columns.items() if k != "labels"})
    result = m3h_local.report(predictions, wanted, run=run, task=task, data=source, images=images)
    if as_json:
        print_json(result)
        return
    if written := [str(own) for own in (out, shares.table, wanted.figures) if own]:
        print(f"Wrote {' and '.join(written)}.")
    _print_findings(result, wanted.width_as_fraction)


def _print_findings(result: "m3h_local.Prevalence", width: float | None) -> None:
    from m3h_local.analysis.regression import FEWEST_CLUSTERS
    from m3h_local.records import BY_DEFINITIONS, HOW_TO_READ
    from m3h_local.reports.estimates import NO_INTERVAL, UNCORRECTED

    print(f"Shares of {count(result.n, 'post')}, with 95% intervals:")
    for share in (own for own in (*result.shares, *result.any_label) if own.is_main and own.split is None):
        line = f"  {_percent(share.share, share.interval)}"
        if share.corrected is not None:
            line += f"  corrected {_percent(share.corrected, share.corrected_interval)}"
        if width and share.more_labels != 0:
            more = "more posts" if share.more_labels is None else f"about {share.more_labels:,} more labels"
            print(f"{line}  {share.label}  (a width of {100 * width:g} needs {more})")
        else:
            print(f"{line}  {share.label}")
    findings, kind = result.main_findings(), "Corrected" if result.is_corrected else "Uncorrected"
    titles = {"share": f"{kind} shares by {result.by}, in %", "difference": f"{kind} differences, in points"}
    for name, title in titles.items():
        _print_table(title, [own for own in findings if own.kind == name and own.part and not own.period])
    _print_table(f"{kind} shares by {result.over}, in %", [own for own in findings if own.period])
    if model := result.regression_model:
        title = f"{model.kind.capitalize()} regression {model.formula}, clustered by {model.clustered_by}"
        _print_table(title, [own for own in findings if own.kind == "coefficient"])
        for name, reference in model.references.items():
            print(f"  The reference for {name} is {printable(reference)}.")
    if result.is_corrected:
        whole = result.shares[0]
        known = f", and {whole.known:,} whose labels the run was trained on" * bool(whole.known)
        print(f"The correction rests on {count(whole.labelled, 'sampled post')}{known}.")
    elif (model and model.has_labels) or result.differences or result.trend:
        print(UNCORRECTED)
    if model and model.clusters < FEWEST_CLUSTERS:
        print(f"A coefficient's interval needs {FEWEST_CLUSTERS} clusters, and there are {model.clusters}.")
    elif any(own.low is None for own in findings):
        more = " For the first two, label more with `m3h label --blind`." * result.is_corrected
        print(
            f"'{NO_INTERVAL}' means that few posts were sampled, or few of them have a label, or a "
            f"category is small.{more}"
        )
    if result.failed:
        print(f"{count(result.failed, 'row')} failed, and are in no estimate.")
    if result.undated:
        print(f"The trend leaves out {count(result.undated, 'post')} with no date.")
    if result.unread:
        print(f"Writing could not be read on {count(result.unread, 'post')}. {HOW_TO_READ}")
    if result.basis == "definitions":
        print(BY_DEFINITIONS)


def _print_table(title: str, findings: "Sequence[Finding]") -> None:
    from m3h_local.reports.estimates import readable

    if len(findings) > MOST_PRINTED:
        print(f"{title}: {len(findings):,} estimates, which --table, --json and the page have.")
    elif findings:
        rows = [[printable(cell) for cell in row[1:]] for row in readable(findings)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        print(
            f"{title}:", *("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows), sep="\n"
        )


def _percent(share: float, interval: tuple[float, float] | None) -> str:
    return f"{share:6.1%} " + (
        f"[{100 * interval[0]:4.1f}, {100 * interval[1]:4.1f}]" if interval else "[too few]"
    )
