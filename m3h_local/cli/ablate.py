from pathlib import Path
from typing import Annotated, Literal

import typer

import m3h_local
from m3h_local.cli import options


def ablate(
    flags: options.SettingFlags,
    reading: options.DataFlags,
    task: options.TaskOption,
    data: Annotated[Path, typer.Option("--train", metavar="DATA", help="Labelled memes.")],
    grid: Annotated[
        Literal["components", "backbones"], typer.Option(help="The paper's Table 4, or its Table 2.")
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the tables go.")],
    test: Annotated[Path | None, typer.Option(metavar="DATA", help="Default: cross-validation.")] = None,
    validation: Annotated[
        Path | None,
        typer.Option(metavar="DATA", help="Tunes each fit. Without --test, its folds are scored."),
    ] = None,
    source: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=DATA", help="Reasoning, joined by id. Repeat a name to add rows."),
    ] = None,
    backbone: options.BackboneOption = None,
    only: Annotated[
        list[str] | None, typer.Option(metavar="ROW", help="Run this row alone; repeatable.")
    ] = None,
    head: options.HeadOption = None,
    seeds: options.SeedsOption = 3,
    folds: options.FoldsOption = 5,
    force: options.ForceOption = False,
) -> None:
    """Run the paper's ablations, and write Markdown, LaTeX and JSON tables. Repeat the command to resume.

    Example: m3h ablate --task anxiety --train train.csv --test test.csv --grid components --out tables/
    """
    named = [options.assignment("--source", text) for text in source or ()]
    m3h_local.ablate(
        reading.source(data),
        task=task,
        grid=grid,
        out=out,
        test=reading.source(test, whole=True) if test else None,
        validation=reading.source(validation, whole=True) if validation else None,
        sources=[(name, Path(path)) for name, path in named],
        backbones=backbone or (),
        only=only or (),
        seeds=seeds,
        folds=folds,
        settings=flags.settings({"classifier.head": head}),
        force=force,
    )
    print((out.expanduser() / f"{grid}.md").read_text(encoding="utf-8"), end="")
