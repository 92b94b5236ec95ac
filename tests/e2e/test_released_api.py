"""A program that was written against a release keeps working."""

import inspect
import json

import m3h_local
from tests.support.released_api import RECORD, surface

RELEASED = json.loads(RECORD.read_text())


def test_every_released_name_parameter_field_flag_and_setting_is_still_there():
    today = surface()
    assert RELEASED.keys() - today.keys() == set()
    optional = {
        name: {*members, *(own.partition("=")[0] for own in members)} for name, members in today.items()
    }
    lost = {name: set(members) - optional[name] for name, members in RELEASED.items()}
    assert {name: members for name, members in lost.items() if members} == {}


def test_whatever_was_added_to_a_released_function_is_optional():
    today = surface()
    for name in filter(lambda name: inspect.isfunction(getattr(m3h_local, name, None)), RELEASED):
        assert all("=" in added for added in set(today[name]) - set(RELEASED[name])), name
