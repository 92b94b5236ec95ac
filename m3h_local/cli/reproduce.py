from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

import m3h_local
from m3h_local.cli import options


def reproduce(
    flags: options.SettingFlags,
    release: Annotated[Path, typer.Argument(metavar="RELEASE_DIR", help="The authors' M3H-Dataset folder.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the tables go.")],
    backbone: options.BackboneOption = None,
    seeds: options.SeedsOption = 3,
    force: options.ForceOption = False,
) -> None:
    """Go from the authors' release to the paper's tables, with the paper preset. Repeat it to resume.

    Example: m3h reproduce M3H-Dataset/ --out tables/
    """
    settings = replace(flags, preset=flags.preset or "paper").settings()
    m3h_local.reproduce(
        release, out=out, backbones=backbone or (), seeds=seeds, settings=settings, force=force
    )
    print((out.expanduser() / "reproduction.md").read_text(encoding="utf-8"), end="")
