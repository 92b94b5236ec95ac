from pathlib import Path
from typing import Annotated

import typer

import m3h_local
from m3h_local.cli import options
from m3h_local.notices import count


def distill(
    flags: options.SettingFlags,
    reading: options.DataFlags,
    data: options.DataArgument,
    task: options.TaskOption,
    out: Annotated[Path, typer.Option(metavar="ADAPTER", help="The folder to write.")],
    validation: Annotated[
        Path | None, typer.Option(metavar="DATA", help="Measures the loss. Default: some rows of DATA.")
    ] = None,
    force: options.ForceOption = False,
) -> None:
    """Teach the local vision-language model a teacher's reasoning. Repeat the command to resume.

    Example: m3h distill reasoned.csv --images memes/ --task anxiety --out adapters/anxiety
    """
    result = m3h_local.distill(
        reading.source(data),
        task=task,
        out=out,
        validation=reading.source(validation, whole=True) if validation else None,
        settings=flags.settings(),
        force=force,
    )
    print(
        f"Wrote {out}. The loss on {count(result.held_out_rows, 'held-out row')} went from "
        f"{result.loss_before:.3f} to {result.loss_after:.3f}. Use it with --set reasoner.adapter={out}"
    )
