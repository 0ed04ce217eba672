from unittest.mock import patch

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from twinflow._telemetry import json_text as module
from twinflow._telemetry.plain_json import plain_json

TEXTS = st.text() | st.sampled_from(["1.0,", 'a"\\', "\x7f<é>", "\udce9"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.integers(-9, 9).map(float) | TEXTS,
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(TEXTS | st.integers(), inner),
    max_leaves=12,
)


@settings(max_examples=max(settings().max_examples, 200))
@given(st.lists(VALUES, max_size=3), st.booleans())
@example([0.0, -0.0, 1e-4, 9.9e-5, 1e15, 9999999999999998.0, 1e16, 10.05], True)
@example([0.0, -0.0, 1e-4, 1e15, 9999999999999998.0, 10.05], True)
@example([2.0, "3.0]"], True)
def test_it_writes_what_the_general_writer_does_or_nothing(value, as_dotnet):
    with patch.object(module, "plain_json", lambda *_: None, create=True):
        expected = module.json_text(value, 10**6, as_dotnet=as_dotnet)
    assert module.json_text(value, 10**6, as_dotnet=as_dotnet) == expected
    assert as_dotnet or plain_json(value, 10**6, None) in (expected, None)


def test_it_takes_rows_of_plain_values():
    assert plain_json((1, [{"a": 0.5, "b": None}]), 100, None) == '[1,[{"a":0.5,"b":null}]]'


@pytest.mark.parametrize("leaf", ["x", []])
def test_a_value_that_would_be_huge_is_left_alone(leaf):
    for _ in range(25):
        leaf = [leaf] * 10
    assert plain_json(leaf, 16_384, None) is None
