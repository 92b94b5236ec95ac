from typing import Annotated

import typer
from rich.filesize import decimal

import m3h_local
from m3h_local.cli import options
from m3h_local.cli.console import print_json


def cache(
    flags: options.SettingFlags,
    clear: Annotated[
        list[str] | None,
        typer.Option(metavar="STAGE", help="Delete what this stage has stored; all means all but teacher."),
    ] = None,
    as_json: options.JsonOption = False,
) -> None:
    """Show how much each stage has stored, or clear a stage.

    Example: m3h cache --clear embedding
    """
    settings = flags.settings()
    m3h_local.clear_cache(clear or (), settings=settings)
    sizes = m3h_local.cache_sizes(settings=settings)
    if as_json:
        print_json({"folder": str(settings.cache), "bytes": sizes})
        return
    print(f"{settings.cache} holds {decimal(sum(sizes.values()))}:")
    for stage, size in sizes.items():
        print(f"  {decimal(size):>9}  {stage}")
