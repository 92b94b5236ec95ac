from pathlib import Path
from typing import Annotated

import typer

import m3h_local
from m3h_local.cli import options
from m3h_local.cli.console import exit_if_failed, is_first_rank, is_launched
from m3h_local.notices import count


def prepare(
    flags: options.SettingFlags,
    reading: options.DataFlags,
    data: options.DataArgument,
    task: options.TaskOption,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write.")],
    force: options.ForceOption = False,
    local_rank: options.RankOption = None,
) -> None:
    """Run OCR, reasoning and embedding, and store the result as data for the other commands.

    Example: m3h prepare labelled.csv --images memes/ --task anxiety --out prepared/
    """
    result = m3h_local.prepare(
        reading.source(data),
        task=task,
        out=out,
        settings=flags.settings(),
        force=force,
        launched=is_launched(),
    )
    if not is_first_rank():
        return
    print(f"Wrote {count(result.n, 'row')} to {out}.")
    exit_if_failed(result.failed)
