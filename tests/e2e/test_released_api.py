"""A program that follows the manual of a release keeps working.

The record is kept by hand. At a release, add what the manual has come to show, and nothing else.
"""

import dataclasses
import inspect
import json
import re
from operator import attrgetter
from pathlib import Path

import typer

import m3h_local
from m3h_local.cli import app

RELEASED = json.loads((Path(__file__).parents[1] / "stored" / "released_api.json").read_text())
# Programs build these. Of any other class they only read the fields.
BUILT = {"Labeller", "Report", "Source"}


def is_called(name):
    return name in BUILT or name.rpartition(".")[2].islower()


def parameters(name):
    """A positional parameter keeps its place, and a default that is not a plain value is only noted."""
    found = inspect.signature(attrgetter(name)(m3h_local)).parameters.values()
    for place, own in enumerate(found):
        is_plain = isinstance(own.default, str | int | float | tuple | None)
        default = "" if own.default is own.empty else f"={own.default!r}" if is_plain else "=..."
        if own.name != "self":
            yield f"{'' if own.kind is own.KEYWORD_ONLY else f'{place}:'}{own.name}{default}"


def fields(name):
    kind = getattr(m3h_local, name)
    stored = [own.name for own in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    return [*stored, *dir(kind)]


def flags(name):
    command = typer.main.get_command(app)
    for word in name.split()[1:]:
        command = command.commands[word]
    for own in command.params:
        choices = str(own.type_descriptor.annotation).partition("Literal")[2]
        yield from own.opts
        yield from (f"{own.opts[0]}={choice}" for choice in re.findall(r"'(\w+)'", choices))


def members(name):
    if name == "settings":
        return set(m3h_local.load_settings("cpu").flat())
    if name.split()[0] == "m3h":
        return set(flags(name))
    if not is_called(name):
        return set(fields(name))
    # A required parameter may become optional.
    return {form for own in parameters(name) for form in (own, own.partition("=")[0])}


def test_every_documented_name_parameter_field_flag_and_setting_is_still_there():
    lost = {name: set(then) - members(name) for name, then in RELEASED.items()}
    assert {name: own for name, own in lost.items() if own} == {}


def test_no_documented_call_needs_a_further_argument():
    for name in RELEASED:
        if name.split()[0] not in ("m3h", "settings") and is_called(name):
            assert {own for own in parameters(name) if "=" not in own} <= set(RELEASED[name]), name
