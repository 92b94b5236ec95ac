from pathlib import Path
from typing import Annotated

import typer
from rich.filesize import decimal

import m3h_local
from m3h_local.cli import options
from m3h_local.errors import M3HError
from m3h_local.notices import count


def fetch(
    flags: options.SettingFlags,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write or add to.")],
    run: options.RunOption = None,
    add: Annotated[list[str] | None, typer.Option(metavar="MODEL", help="One more name or folder.")] = None,
) -> None:
    """Gather the models that a preset or a run needs. Name the preset of the machine that will use them.

    Example: m3h models fetch --preset gpu --out models/
    """
    settings = flags.settings()
    _print_models(m3h_local.fetch_models(out, run=run, add=add or (), settings=settings))
    print(f"{out} serves the {settings.preset} preset. Copy it whole, and pass it as --models.")


def verify(folder: Annotated[Path, typer.Argument(metavar="DIR", help="What fetch wrote.")]) -> None:
    """Check every file against its checksum.

    Example: m3h models verify models/
    """
    result = m3h_local.verify_models(folder)
    _print_models(result.models)
    for file, fault in result.faults.items():
        print(f"{file}: {fault}")
    if result.faults:
        file, fault = next(iter(result.faults.items()))
        raise M3HError(
            f"{folder} has {count(len(result.faults), 'faulty file')}; {file} is {fault}. "
            "Copy the folder again, or repeat `m3h models fetch` to mend it."
        )
    print("Every file is sound.")


def _print_models(models: "list[m3h_local.FetchedModel]") -> None:
    for model in models:
        print(f"  {decimal(model.bytes):>9}  {model.name} at {model.revision}")
