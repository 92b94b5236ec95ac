from pathlib import Path
from typing import Annotated

import typer

import m3h_local
from m3h_local.cli import options
from m3h_local.cli.console import print_json
from m3h_local.notices import count


def report(
    page: options.PageFlags,
    shares: options.ShareFlags,
    predictions: Annotated[Path, typer.Argument(metavar="PREDICTIONS", help="What predict wrote.")],
    out: Annotated[Path, typer.Option(metavar="FILE.html", help="The page to write.")],
    run: Annotated[
        Path | None, typer.Option("--run", metavar="RUN", help="Adds the nearest examples' captions.")
    ] = None,
    task: Annotated[str | None, typer.Option("--task", help="Default: known from the scores.")] = None,
    data: Annotated[
        Path | None, typer.Option("--data", metavar="DATA", help="What was classified, for --by COLUMN.")
    ] = None,
    images: Annotated[Path | None, typer.Option(metavar="DIR", help="The pictures, if they moved.")] = None,
    column: Annotated[
        list[str] | None, typer.Option(metavar="FIELD=NAME", help="Name a column of --labelled or --data.")
    ] = None,
    as_json: options.JsonOption = False,
) -> None:
    """Make a page of saved predictions: each label's share, and a gallery in which to correct labels.

    Example: m3h report labels.jsonl --by subfolder --out report.html
    """
    from m3h_local.records import BY_DEFINITIONS, HOW_TO_READ

    columns = options.column_names(column)
    wanted = page.report(out, shares, columns)
    assert wanted is not None
    source = data and m3h_local.Source(data, images, {k: v for k, v in columns.items() if k != "labels"})
    result = m3h_local.report(predictions, wanted, run=run, task=task, data=source, images=images)
    if as_json:
        print_json(result)
        return
    print(f"Wrote {out}. Shares of {count(result.n, 'post')}, with 95% intervals:")
    for share in (*result.shares, *result.any_label):
        if (share.split, share.unit, share.with_unfamiliar) == (None, "post", True):
            line = f"  {_percent(share.share, share.interval)}"
            if share.corrected is not None and share.corrected_interval:
                line += f"  corrected {_percent(share.corrected, share.corrected_interval)}"
            print(f"{line}  {share.label}")
    if result.shares and (whole := result.shares[0]).corrected is not None:
        known = f", and {whole.known:,} whose labels the run was trained on" * bool(whole.known)
        print(f"The correction rests on {count(whole.labelled, 'sampled post')}{known}.")
    if result.unread:
        print(f"Writing could not be read on {count(result.unread, 'post')}, so shares may be too low.")
        print(HOW_TO_READ)
    if result.basis == "definitions":
        print(BY_DEFINITIONS)


def _percent(share: float, interval: tuple[float, float]) -> str:
    return f"{share:6.1%} [{100 * interval[0]:4.1f}, {100 * interval[1]:4.1f}]"
