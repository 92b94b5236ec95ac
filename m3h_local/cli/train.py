from pathlib import Path
from typing import Annotated

import typer

import m3h_local
from m3h_local.cli import options
from m3h_local.errors import M3HError


def train(
    flags: options.SettingFlags,
    reading: options.DataFlags,
    out: Annotated[Path, typer.Option(metavar="RUN", help="The folder to write.")],
    task: Annotated[str | None, typer.Option("--task", help="anxiety, depression or a task file.")] = None,
    data: Annotated[
        Path | None, typer.Option("--train", metavar="DATA", help="Labelled memes, or starter.")
    ] = None,
    from_run: Annotated[
        Path | None,
        typer.Option(
            "--from", metavar="RUN", help="Go on with this run's task, rows, background and settings."
        ),
    ] = None,
    validation: Annotated[
        Path | None, typer.Option(metavar="DATA", help="Default: a share of the training rows.")
    ] = None,
    view: Annotated[
        list[Path] | None,
        typer.Option(metavar="DATA", help="Other text or reasoning for the same memes, by id; repeatable."),
    ] = None,
    add: Annotated[
        list[Path] | None,
        typer.Option(metavar="DATA", help="More labelled memes, such as a report's corrections; repeatable."),
    ] = None,
    background: Annotated[
        Path | None, typer.Option(metavar="DATA", help="Off-topic memes to learn none from, or starter.")
    ] = None,
    unlabelled: Annotated[
        Path | None,
        typer.Option(metavar="DATA", help="The memes to be labelled, to adapt the definitions to."),
    ] = None,
    head: options.HeadOption = None,
    force: options.ForceOption = False,
    tensorboard: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Log BART's training there.")
    ] = None,
    deepspeed_config: options.ZeroOption = None,
    local_rank: options.RankOption = None,
) -> None:
    """Train a classifier on labelled memes. --limit and --sample apply to the training rows.

    Example: m3h train --task anxiety --train labelled.csv --out runs/anxiety
    """
    if data is None and (reading.limit or reading.sample):
        raise M3HError("--limit and --sample choose among the rows of --train. Drop them.")
    # Corrections name their own columns, so --column is for them only when there is no other table.
    columns = options.column_names(None if data else reading.column)
    run = m3h_local.train(
        data and reading.source(data),
        task=task,
        out=out,
        validation=reading.source(validation, whole=True) if validation else None,
        settings=flags.settings({"classifier.head": head, "tensorboard": tensorboard}),
        force=force,
        deepspeed_config=options.zero_config(deepspeed_config, local_rank),
        views=[reading.source(path, whole=True) for path in view or ()],
        add=[m3h_local.Source(path, reading.images, columns) for path in add or ()],
        background=background,
        unlabelled=unlabelled and m3h_local.Source(unlabelled, reading.images),
        from_run=from_run,
        images=reading.images,
    )
    if run:
        scores = ", ".join(f"{name} {100 * f1:.1f}" for name, f1 in run.manifest.validation_macro_f1.items())
        print(f"Wrote {out}. Validation macro-F1: {scores}.")
        if (score := run.manifest.cross_validated_macro_f1) is not None:
            print(
                f"The linear head on all labelled rows, leaving out one group at a time: {100 * score:.1f}."
            )
        if weighing := run.manifest.weighing:
            weights = "".join(f"{source} {weight:g}, " for source, weight in weighing.by_source.items())
            print(
                f"From the text alone: {100 * weighing.text_validation_macro_f1:.1f}. "
                f"Weights of reasoning: {weights}any other source {weighing.unseen_source:g}."
            )
