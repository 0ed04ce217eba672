from types import SimpleNamespace
from unittest.mock import patch

from hypothesis import example, given, settings
from hypothesis import strategies as st

from twinflow._telemetry import json_text
from twinflow._telemetry.payloads import Payloads
from twinflow._telemetry.settings import Settings, WorkflowTelemetryOptions
from twinflow.profiles import get_profile

TEXTS = st.text() | st.sampled_from(["1.0,", 'a"\\', "\x7f<é>", "\udce9"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.integers(-9, 9).map(float) | TEXTS,
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(TEXTS | st.integers(), inner),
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


def test_a_value_that_would_be_huge_is_cut_without_being_written():
    value = []
    for _ in range(25):
        value = [value] * 10
    assert payloads().json("input", value).endswith("[cut]")
