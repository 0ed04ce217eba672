"""What a workflow does depends on neither its API, its host nor its telemetry."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF

from compat import corpus
from tests.properties.runs import APIS, any_scenario, run, thorough
from twinflow.testing import shuffled_turns
from twinflow.testing.strategies import profiles, scenarios, telemetry_options


def messages_handled(played):
    return Counter((visit.executor, value) for visit in played.journal.visits for value in visit.received)


@thorough
@given(scenarios(races=False, failures=False))
def test_the_two_apis_give_the_same_outputs_where_there_are_no_races(scenario):
    dotnet, python = (run(scenario, api=api) for api in APIS)
    assert dotnet.played.error is None
    assert (dotnet.outputs, dotnet.played.outcome) == (python.outputs, python.played.outcome)
    assert Counter(dotnet.played.requests) == Counter(python.played.requests)


def assert_the_hosts_agree(scenario, api, seed):
    local = run(scenario, api=api)
    with shuffled_turns(seed):
        shuffled = run(scenario, api=api)
    assert shuffled.played.outcome == local.played.outcome
    # What else runs in a failing superstep is a race.
    if local.played.error is None:
        assert shuffled.outputs == local.outputs
        assert messages_handled(shuffled) == messages_handled(local)
        assert Counter(shuffled.played.events) == Counter(local.played.events)


@thorough
@given(any_scenario(races=False), st.integers(0, 1000))
def test_the_test_host_gives_the_local_hosts_results_where_there_are_no_races(scenario, seed):
    assert_the_hosts_agree(scenario, scenario["only"], seed)


@pytest.mark.parametrize(("api", "profile"), [("dotnet", "dotnet-1.17"), ("python", "python-1.26")])
def test_the_hosts_agree_on_the_named_scenarios_that_no_order_affects(api, profile):
    for seed, (name, recording) in enumerate(corpus.recordings("named", profile).items()):
        if not (recording["order_dependent"] or name.startswith("build-")):
            assert_the_hosts_agree(corpus.scenarios(api)[name], api, seed)


@given(any_scenario(options=telemetry_options()), profiles())
def test_results_are_the_same_with_telemetry_on_off_or_unsampled(scenario, profile):
    off, on, unsampled = run(scenario), run(scenario, profile), run(scenario, profile, sampler=ALWAYS_OFF)
    assert off.everything_but_spans == on.everything_but_spans == unsampled.everything_but_spans
    assert off.spans == off.of_kind("user")
    assert unsampled.spans == []
