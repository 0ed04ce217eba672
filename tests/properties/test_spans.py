"""Spans tell the truth about a run, under either API and every profile."""

from contextlib import nullcontext

import pytest
from hypothesis import given
from hypothesis import strategies as st

from compat.corpus import scenarios
from tests.properties.audit import Audit
from tests.properties.runs import any_scenario, kind, run, thorough
from twinflow.testing import shuffled_turns
from twinflow.testing.strategies import profiles, telemetry_options


@thorough
@given(any_scenario(), profiles(), st.none() | st.integers(0, 9))
def test_spans_say_what_the_handlers_saw(scenario, profile, seed):
    with nullcontext() if seed is None else shuffled_turns(seed):
        Audit(run(scenario, profile, EnableSensitiveData=True)).check()


@pytest.mark.parametrize(("api", "profile"), [("dotnet", "python"), ("python", "dotnet")])
def test_spans_say_what_the_handlers_saw_in_the_named_scenarios(api, profile):
    """No recording shows an API under the other runtime's profile."""
    for name, scenario in scenarios(api).items():
        if not name.startswith(("graph-", "build-", "input-")):
            Audit(run({**scenario, "options": {}}, profile, api=api, EnableSensitiveData=True)).check()


@given(any_scenario(options=telemetry_options()), profiles())
def test_every_span_ends_and_every_parent_and_link_resolves(scenario, profile):
    played = run(scenario, profile)
    assert played.unended == []
    places = {span.key: place for place, span in enumerate(played.spans)}
    for place, span in enumerate(played.spans):
        for key in filter(None, [span.parent_key, *(link.key for link in span.links)]):
            assert places[key] < place
        if span.parent_key and kind(span) != "edge":
            assert span.end_ns <= played.spans[places[span.parent_key]].end_ns
