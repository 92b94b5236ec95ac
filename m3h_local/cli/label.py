import logging
from pathlib import Path
from typing import Annotated

import typer

import m3h_local
from m3h_local.cli import options
from m3h_local.errors import M3HError
from m3h_local.notices import count, log


def label(
    flags: options.SettingFlags,
    reading: options.DataFlags,
    data: options.DataArgument,
    out: Annotated[Path, typer.Option(metavar="FILE.jsonl", help="Where each decision is kept.")],
    more: Annotated[list[Path] | None, typer.Argument(hidden=True, metavar="")] = None,
    task: options.DefinitionsOption = None,
    run: options.RunOption = None,
    blind: Annotated[bool, typer.Option("--blind", help="A random sample, with nothing suggested.")] = False,
    port: Annotated[int, typer.Option(metavar="N", min=0, max=65535, help="0 takes any free one.")] = 8765,
    save_run: Annotated[
        Path | None, typer.Option(metavar="RUN", help="Where the page saves a run. Default: beside --out.")
    ] = None,
    coder: Annotated[
        str, typer.Option(metavar="NAME", help="Who decides. It is saved with each label.")
    ] = "",
    settle: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE FILE...", help="Settle where these coders' files differ."),
    ] = None,
    address: Annotated[
        str | None, typer.Option(metavar="URL", help="Where JupyterHub shows the page.")
    ] = None,
) -> None:
    """Label memes in a browser, with suggestions that learn as you go.

    Example: m3h label memes/ --task anxiety --out decisions.jsonl
    """
    import datasets

    # An option takes one value, so the other files to settle arrive as arguments.
    if more and not settle:
        raise M3HError(f"`m3h label` takes one folder or table, but also got {more[0]}. Give their folder.")

    def announce(address: str) -> None:
        print(f"Open {address}", flush=True)
        log.info(f"Each decision is saved in {out} at once. Stop with Ctrl-C.")
        # The page shows the progress.
        log.setLevel(logging.WARNING)
        datasets.disable_progress_bars()

    labelled = m3h_local.label(
        reading.source(data),
        out=out,
        task=task,
        run=run,
        blind=blind,
        port=port,
        save_run=save_run,
        settings=flags.settings(),
        announce=announce,
        coder=coder,
        settle=[*(settle or ()), *(more or ())],
        address=address,
    )
    print(f"{count(labelled, 'meme')} labelled in {out}.")
