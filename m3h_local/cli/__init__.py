"""The `m3h` command."""

import gc
import os
import sys
from collections.abc import Sequence
from importlib import import_module

import typer

from m3h_local.cli import models
from m3h_local.cli.console import route_notices, route_progress
from m3h_local.cli.options import with_shared_options
from m3h_local.errors import M3HError
from m3h_local.runtime.launchers import adopt_launch

# In the order of the help. Each is a function in a module of the same name.
COMMANDS = (
    "demo", "inspect", "prepare", "train", "evaluate", "predict", "label", "report", "ablate", "compare",
    "ratings", "distill", "reproduce", "doctor", "cache",
)  # fmt: skip
# torch reads it once. On CPUs, faulting in each large tensor page by page takes an eighth of the time.
HUGE_PAGES = "THP_MEM_ALLOC_ENABLE"
# At Python's 700, the collector keeps walking the objects of the libraries that are being imported.
ALLOCATIONS_BEFORE_COLLECTING = 50_000

app = typer.Typer(
    help="Label memes by any codebook, such as the built-in symptoms of anxiety or depression. "
    "m3h describes posts and diagnoses no one.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
# As a callback, it costs `m3h --help` nothing.
app.callback()(route_progress)
for name in COMMANDS:
    app.command()(with_shared_options(getattr(import_module(f"{__name__}.{name}"), name)))
models_app = typer.Typer(
    help="Carry models to a machine with no network.\n\nExample: m3h models fetch --preset gpu --out models/",
    no_args_is_help=True,
)
models_app.command()(with_shared_options(models.fetch))
models_app.command()(models.verify)
app.add_typer(models_app, name="models")


def main(arguments: Sequence[str] | None = None) -> None:
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    if arguments and arguments[0].startswith("--local_rank="):
        arguments.append(arguments.pop(0))  # DeepSpeed's launcher puts it before the command's name.
    os.environ.setdefault(HUGE_PAGES, "1")
    gc.set_threshold(ALLOCATIONS_BEFORE_COLLECTING)
    try:
        adopt_launch()
        route_notices()  # Only the first rank speaks.
        app(arguments, prog_name="m3h")
    except M3HError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    except OSError as error:
        print(f"Error: {error}. Check the path, its permissions and the free disk space.", file=sys.stderr)
        sys.exit(2)
