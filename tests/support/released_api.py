"""Lists what a program may rely on. At a release, `python -m tests.support.released_api` records it anew."""

import dataclasses
import inspect
import json
import re
from pathlib import Path

import typer
from pydantic import BaseModel

import m3h_local
from m3h_local.cli import app

RECORD = Path(__file__).parents[1] / "stored" / "released_api.json"


def parameters(function):
    """A default that is not a plain value is only noted, and a positional parameter keeps its place."""
    for place, own in enumerate(inspect.signature(function).parameters.values()):
        is_plain = isinstance(own.default, str | int | float | tuple | None)
        default = "" if own.default is own.empty else f"={own.default!r}" if is_plain else "=..."
        yield f"{'' if own.kind is own.KEYWORD_ONLY else f'{place}:'}{own.name}{default}"


def python_names():
    for name in m3h_local.__all__:
        value = getattr(m3h_local, name)
        if not isinstance(value, type):
            yield name, list(parameters(value))
            continue
        if issubclass(value, BaseModel):
            yield name, list(value.model_fields)
        else:
            yield name, list(parameters(value)) if dataclasses.is_dataclass(value) else []
        for member, own in vars(value).items():
            if not member.startswith("_") and (inspect.isfunction(own) or isinstance(own, property)):
                yield f"{name}.{member}", list(parameters(own)) if callable(own) else []


def _literal(parameter):
    return str(parameter.type_descriptor.annotation).partition("Literal")[2]


def commands(name, command):
    flags = [flag for own in command.params for flag in own.opts]
    for own in command.params:
        flags += [f"{own.opts[0]}={choice}" for choice in re.findall(r"'(\w+)'", _literal(own))]
    yield name, flags
    for child, own in getattr(command, "commands", {}).items():
        yield from commands(f"{name} {child}", own)


def surface():
    settings = list(m3h_local.load_settings("cpu").flat())
    return {
        **dict(python_names()),
        **dict(commands("m3h", typer.main.get_command(app))),
        "settings": settings,
    }


if __name__ == "__main__":
    lines = (f" {json.dumps(name)}: {json.dumps(members)}" for name, members in surface().items())
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")
