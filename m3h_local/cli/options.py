"""The flags that commands share."""

import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import m3h_local
from m3h_local.cli.console import is_launched
from m3h_local.errors import M3HError
from m3h_local.files import RESOURCES, checkout

DataArgument = Annotated[
    Path, typer.Argument(metavar="DATA", help="An image, a folder, a table or the output of prepare.")
]
TaskOption = Annotated[
    str, typer.Option("--task", help="anxiety, depression, a TOML file or a table of definitions.")
]
RunOption = Annotated[Path | None, typer.Option("--run", metavar="RUN", help="What train wrote.")]
DefinitionsOption = Annotated[
    str | None,
    typer.Option("--task", help="With no run: anxiety, depression, or a TOML file or table of definitions."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
# DeepSpeed's launcher passes it. The environment says the same, under torchrun too.
RankOption = Annotated[int | None, typer.Option("--local_rank", hidden=True)]
ZeroOption = Annotated[
    Path | None, typer.Option(help="Under the deepspeed launcher. Default: configs/ds_zero2.json.")
]
ForceOption = Annotated[bool, typer.Option("--force", help="Replace an earlier result in --out.")]
HeadOption = Annotated[
    Literal["blend", "bart", "linear"] | None,
    typer.Option(help="Default: blend, or bart for paper. On a CPU, train takes linear."),
]
ReasonForOption = Annotated[
    Literal["all", "relevant", "unsure"] | None,
    typer.Option(
        help="Reason about all memes, those that may have a label, or those whose label it could change."
    ),
]
FoldsOption = Annotated[int, typer.Option(help="Used without --test.")]
SeedsOption = Annotated[int, typer.Option(metavar="N", help="Fit each row with N seeds, from --seed up.")]
BackboneOption = Annotated[
    list[str] | None,
    typer.Option(metavar="MODEL", help="A classifier in place of the paper's five; repeatable."),
]


def _option(panel: str, text: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=text, metavar=metavar, rich_help_panel=panel, show_default=False)


_setting = functools.partial(_option, "Settings")
_reading = functools.partial(_option, "Reading data")
_reporting = functools.partial(_option, "Report")
ReportOption = Annotated[Path | None, _reporting("Write a page to open in a browser.", metavar="FILE.html")]


@dataclass(frozen=True)
class SettingFlags:
    preset: Annotated[
        Literal["gpu", "cpu", "paper"] | None, _setting("Default: gpu with CUDA, else cpu.")
    ] = None
    config: Annotated[Path | None, _setting("A TOML file of settings.")] = None
    overrides: Annotated[list[str] | None, _setting("Change one setting.", "--set", metavar="KEY=VALUE")] = (
        None
    )
    cache: Annotated[Path | None, _setting("Where stages keep their results.")] = None
    models: Annotated[
        Path | None, _setting("Take models from this folder alone, and stay offline.", metavar="DIR")
    ] = None
    ocr: Annotated[Literal["auto", "paddle", "vlm"] | None, _setting("What reads a meme's text.")] = None
    reasoner: Annotated[
        Literal["local", "openai", "comet", "none"] | None,
        _setting("openai sends images to a server; comet reads only the text; none goes without."),
    ] = None
    redo: Annotated[str | None, _setting("Ignore what a table supplies.", metavar="ocr,reasoning")] = None
    seed: Annotated[int | None, _setting("Seeds splits, samples and training.")] = None

    def settings(self, more: Mapping[str, object] | None = None) -> "m3h_local.Settings":
        flags = {
            "cache": self.cache,
            "models": self.models,
            "ocr.engine": self.ocr,
            "reasoner.engine": self.reasoner,
            "redo": self.redo,
            "seed": self.seed,
            **(more or {}),
        }
        given = {key: value for key, value in flags.items() if value is not None}
        return m3h_local.load_settings(self.preset, self.config, _pairs("--set", self.overrides) | given)


@dataclass(frozen=True)
class DataFlags:
    images: Annotated[Path | None, _reading("The folder that holds a table's images, at any depth.")] = None
    column: Annotated[list[str] | None, _reading("Name a field's column.", metavar="FIELD=NAME")] = None
    limit: Annotated[int | None, _reading("Take the first N rows.", metavar="N")] = None
    sample: Annotated[int | None, _reading("Take a seeded draw of N rows.", metavar="N")] = None

    def source(self, data: Path, *, whole: bool = False) -> "m3h_local.Source":
        selection = (None, None) if whole else (self.limit, self.sample)
        return m3h_local.Source(data, self.images, column_names(self.column), *selection)


@dataclass(frozen=True)
class ShareFlags:
    by: Annotated[
        str | None, _reporting("Split shares by columns, subfolder or language.", metavar="A,B")
    ] = None
    labelled: Annotated[
        Path | None, _reporting("Correct estimates with a random sample that you labelled.", metavar="DATA")
    ] = None
    over: Annotated[Literal["day", "week", "month", "year"] | None, _reporting("Give shares over time.")] = (
        None
    )
    date: Annotated[str | None, _reporting("The column of dates.", metavar="COLUMN")] = None
    day_first: Annotated[bool | None, _reporting("How to read 01/02/2024.", "--day-first/--month-first")] = (
        None
    )
    regress: Annotated[
        str | None, _reporting("As in 'score ~ Nervousness + subreddit'.", metavar="FORMULA")
    ] = None
    linear: Annotated[bool, _reporting("Fit a linear model to an outcome of 0 or 1.", "--linear")] = False
    cluster: Annotated[str | None, _reporting("Cluster errors by it, not by reposts.", metavar="COLUMN")] = (
        None
    )
    width: Annotated[
        float | None, _reporting("Say how many more labels make an interval so wide.", metavar="POINTS")
    ] = None
    table: Annotated[Path | None, _reporting("Write the estimates: .csv, .tex or .dta.", metavar="FILE")] = (
        None
    )


@dataclass(frozen=True)
class PageFlags:
    no_images: Annotated[bool, _reporting("Leave memes, captions and reasoning out.", "--no-images")] = False
    figures: Annotated[Path | None, _reporting("Also save figures as SVG and PDF.", metavar="DIR")] = None

    def report(
        self, out: Path | None, shares: ShareFlags | None = None, columns: Mapping[str, str] | None = None
    ) -> "m3h_local.Report | None":
        """With `columns` it is for `m3h report`, which needs no page."""
        shares = shares or ShareFlags()
        if out is not None or shares.table or columns is not None:
            labelled = shares.labelled and m3h_local.Source(shares.labelled, columns=columns or {})
            flags: dict[str, Any] = vars(self) | vars(shares) | {"labelled": labelled}
            return m3h_local.Report(out, **flags)
        for name, value in (vars(self) | vars(shares)).items():
            if value:
                raise M3HError(f"--{name.replace('_', '-')} is for a report. Add --report FILE.html.")
        return None


_GROUPS = (SettingFlags, DataFlags, ShareFlags, PageFlags)


def with_shared_options(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer each field of a command's flag groups as a parameter of its own."""
    parameters = inspect.signature(command).parameters
    groups = {name: p.annotation for name, p in parameters.items() if p.annotation in _GROUPS}
    members = {name: inspect.signature(group).parameters for name, group in groups.items()}
    flat = [parameter for name, parameter in parameters.items() if name not in groups]
    flat += [parameter for fields in members.values() for parameter in fields.values()]

    @functools.wraps(command)
    def call(**values: Any) -> None:
        flags = {name: groups[name](**{key: values.pop(key) for key in members[name]}) for name in groups}
        command(**values, **flags)

    signature = inspect.Signature([p.replace(kind=inspect.Parameter.KEYWORD_ONLY) for p in flat])
    call.__dict__["__signature__"] = signature
    call.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return call


def zero_config(given: Path | None, local_rank: int | None) -> Path | None:
    if given is not None or (local_rank is None and not is_launched()):
        return given
    root = checkout()
    return (root / "configs" if root else RESOURCES) / "ds_zero2.json"


def assignment(flag: str, text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise M3HError(f"{flag} got '{text}'. Write it as {flag} name=value.")
    return key.strip(), value.strip()


def column_names(assignments: list[str] | None) -> dict[str, str]:
    return _pairs("--column", assignments)


def _pairs(flag: str, assignments: list[str] | None) -> dict[str, str]:
    return dict(assignment(flag, text) for text in assignments or [])
