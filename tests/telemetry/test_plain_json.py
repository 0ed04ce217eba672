import enum
from dataclasses import dataclass
from datetime import UTC
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import attrs
import pydantic
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from twinflow._telemetry import json_text
from twinflow._telemetry.payloads import Payloads
from twinflow._telemetry.settings import Settings, WorkflowTelemetryOptions
from twinflow.profiles import get_profile


@dataclass
class Order:
    item: Any
    _secret: str = "hidden"


@attrs.define
class Parcel:
    item: Any
    _secret: str = "hidden"


class Invoice(pydantic.BaseModel, extra="allow"):
    item: Any
    secret: str = pydantic.Field("hidden", exclude=True)


MEMBERS = [
    *enum.Enum("Mixed", {"a": "<a>", "b": 2, "c": 1e-9, "d": (1, 2.0)}),
    *enum.StrEnum("Colour", ["red"]),
    *enum.IntEnum("Size", ["small"]),
]
TEXTS = st.text() | st.sampled_from(["1.0,", 'a"\\', "\x7f<é>", "\udce9"])
OTHERS = st.datetimes(timezones=st.sampled_from([None, UTC])) | st.dates() | st.uuids() | st.sampled_from(MEMBERS)
HOLDERS = st.sampled_from([Order, Parcel, lambda item: Invoice(item=item, more=item), lambda x: SimpleNamespace(x=x)])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.integers(-9, 9).map(float) | TEXTS | OTHERS,
    lambda inner: (
        st.lists(inner)
        | st.lists(inner).map(tuple)
        | st.dictionaries(TEXTS | st.integers(), inner)
        | st.builds(lambda hold, item: hold(item), HOLDERS, inner)
    ),
    max_leaves=12,
)


def payloads(profile="python", **options):
    return Payloads(Settings(get_profile(profile), WorkflowTelemetryOptions(**options)))


@settings(max_examples=max(settings().max_examples, 200))
@given(VALUES, st.sampled_from(["python", "dotnet"]), st.sampled_from([8, 30, 16_384]))
@example([9.9e-5, 1e16], "python", 100)
@example([0.0, -0.0, 1e-4, 1e15, 9999999999999998.0, 10.05], "dotnet", 100)
@example([2.0, "3.0]"], "dotnet", 100)
@example(2.0, "dotnet", 100)
def test_it_writes_what_the_general_writer_does(value, profile, limit):
    values = [value, [value], value, SimpleNamespace(field=[value] * 8)]
    with patch.object(json_text, "plain_json", lambda *_: None):
        general = payloads(profile, max_payload_length=limit, redact=lambda kind, value: value)
        expected = [general.json("input", each) for each in values]
    quick = payloads(profile, max_payload_length=limit)
    assert [quick.json("input", each) for each in values] == expected


def test_rows_of_plain_values_do_not_need_the_general_writer(monkeypatch):
    monkeypatch.delattr(json_text, "_Writer")
    assert payloads().json("input", (1, [{"a": 0.5, "b": None}])) == '[1,[{"a":0.5,"b":null}]]'


def test_a_value_that_is_changed_in_place_is_written_anew():
    quick, order = payloads(), {"items": [1]}
    assert quick.json("content", order) == '{"items":[1]}'
    order["items"].append(2)
    assert quick.json("input", order) == '{"items":[1,2]}'


@pytest.mark.parametrize("profile", ["python", "dotnet"])
@pytest.mark.parametrize("cls", [Order, Parcel, Invoice])
def test_nor_does_a_typed_message_and_a_change_to_it_shows(monkeypatch, profile, cls):
    monkeypatch.delattr(json_text, "_Writer")
    quick, message = payloads(profile), cls(item=[cls(item=MEMBERS[-2])])
    assert quick.json("content", message) == '{"item":[{"item":"red"}]}'
    message.item[0].item = 2
    assert quick.json("input", message) == '{"item":[{"item":2}]}'


def test_a_model_that_iterates_over_its_items_is_written_as_its_fields():
    class Basket(pydantic.RootModel):
        def __iter__(self):
            return iter(self.root)

    assert payloads().json("input", Basket([1, 2])) == '{"root":[1,2]}'


def test_a_value_that_would_be_huge_is_cut_without_being_written():
    value = []
    for _ in range(25):
        value = [value] * 10
    assert payloads().json("input", value).endswith("[cut]")
