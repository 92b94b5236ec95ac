from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

import m3h_local
from m3h_local.cli import options
from m3h_local.cli.console import exit_if_failed, is_first_rank, is_launched, print_counts
from m3h_local.notices import count


def predict(
    flags: options.SettingFlags,
    reading: options.DataFlags,
    page: options.PageFlags,
    shares: options.ShareFlags,
    data: options.DataArgument,
    out: Annotated[Path, typer.Option(metavar="FILE", help="A .jsonl, .csv or .parquet file to write.")],
    run: options.RunOption = None,
    task: options.DefinitionsOption = None,
    finished_only: Annotated[
        bool, typer.Option("--finished-only", help="Export what a killed or running predict has finished.")
    ] = False,
    save_run: Annotated[
        Path | None, typer.Option(metavar="RUN", help="With --task: keep the adapted definitions as a run.")
    ] = None,
    reason_for: options.ReasonForOption = None,
    report: options.ReportOption = None,
    local_rank: options.RankOption = None,
) -> None:
    """Label memes, with the reasoning and the nearest labelled examples for each.

    Example: m3h predict memes/ --run runs/anxiety --out labels.jsonl --report report.html
    """
    from m3h_local.records import BY_DEFINITIONS

    rows = m3h_local.predict(
        reading.source(data),
        run=run,
        task=task,
        out=out,
        settings=flags.settings({"reason_for": reason_for}),
        finished_only=finished_only,
        launched=is_launched(),
        report=page.report(report, shares),
        save_run=save_run,
    )
    if not is_first_rank():
        return
    print(f"Wrote {count(len(rows), 'row')} to {out}.")
    labels = Counter(label for row in rows if row.status == "ok" for label in row.labels or ["(no label)"])
    print_counts(dict(labels.most_common()))
    if (languages := Counter(row.language or "not told" for row in rows)).keys() - {"en", "not told"}:
        print(f"Languages: {', '.join(f'{code} {number:,}' for code, number in languages.most_common())}.")
    if unread := sum(row.unread_text for row in rows):
        print(f"With writing that could not be read: {unread:,}.")
    if any(row.basis == "definitions" for row in rows):
        print(BY_DEFINITIONS)
    elif unfamiliar := sum(bool(row.unfamiliar) for row in rows):
        print(f"Unlike the training memes, so labelled with little basis: {unfamiliar:,}.")
    if save_run:
        print(f"To label other memes in just the same way, pass --run {save_run}.")
    if report and rows:
        print(f"Open {report} in a browser.")
    exit_if_failed({row.id: row.error for row in rows if row.error})
