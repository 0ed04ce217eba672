"""One run tells the same facts under every profile."""

from collections import Counter

import pytest
from hypothesis import assume, example, given
from hypothesis import strategies as st

from tests.properties.runs import any_scenario, kind, run
from tests.testing import examples
from twinflow.testing.strategies import profiles, telemetry_options
from twinflow.traces import check, diff, extract_facts

# The barrier into d drops the strings that it holds and hands over one number. Later it holds another number.
ILL_TYPED_JOIN = examples.scenario(
    [
        examples.step("a", examples.send(), examples.send()),
        examples.step("b", examples.send("to_str")),
        examples.step("c", examples.send(), accepts=["int", "str"]),
        examples.step("d"),
    ],
    [
        {"kind": "fan_in", "from": ["b", "a"], "to": "c"},
        {"kind": "fan_in", "from": ["c", "b"], "to": "d"},
        examples.direct("a", "b"),
    ],
    only="dotnet",
)


@given(any_scenario(options=telemetry_options()), st.lists(profiles(), min_size=2, max_size=2, unique=True))
def test_any_two_profiles_tell_the_same_facts(scenario, names):
    one, other = (run(scenario, profile) for profile in names)
    assume(any(kind(span) not in ("build", "user") for span in one.spans))
    comparison = diff(one.spans, other.spans, names=names)
    assert comparison.identical, str(comparison)


@given(any_scenario())
@example(ILL_TYPED_JOIN)
def test_the_dotnet_and_python_profiles_express_every_fact(scenario):
    told = []
    for profile in ("dotnet", "python"):
        played = run(scenario, profile)
        assert check(played.spans, profile).clean
        (session,) = extract_facts(played.spans).sessions
        runs = list(session.all_runs())
        handlings = {handling.span.span_id: handling for each in runs for handling in each.handlings}
        for visit in played.journal.visits:
            handling = handlings[visit.span_id]
            assert (handling.executor, handling.cancelled) == (visit.executor, visit.ending == "cancelled")
            assert len(handling.inputs) == (len(visit.received) if handling.trigger == "message" else 0)
            assert not handling.inputs_inferred
            assert [message.named_target for message in handling.sent] == [named for _, named in visit.sent]
        routings = [routing for each in runs for routing in each.routings]
        assert all(len(routing.verdicts) == 1 for routing in routings)
        last = session.runs[-1]
        assert last.possible_outcomes == {played.played.outcome}
        assert (last.failure is None) == (played.played.error is None)
        causes = Counter((h.executor, *(message.source for message in h.inputs)) for h in handlings.values())
        verdicts = Counter((routing.message and routing.message.source, routing.verdicts) for routing in routings)
        told.append((causes, verdicts, last.failure and (last.failure.place, last.failure.executor)))
    assert told[0] == told[1]


@pytest.mark.parametrize("profile", ["dotnet", "python"])
def test_a_nested_join_that_is_filled_by_a_later_run_is_released_by_its_last_message(profile):
    ask = {"id": "ask", "kind": "request", "request": "int", "response": "int"}
    inner = examples.scenario(
        [examples.step("x", examples.send()), ask, examples.step("y", examples.output())],
        [{"kind": "fan_in", "from": ["x", "ask"], "to": "y"}, examples.direct("x", "ask")],
    )
    host = {"id": "sub", "kind": "workflow", "workflow": inner["workflow"], "propagate_request": True}
    start = examples.step("a", examples.send(), examples.send())
    scenario = examples.scenario([start, host], [examples.direct("a", "sub")], only="python", responses=[0])
    (session,) = extract_facts(run(scenario, profile).spans).sessions
    joined = [(r.message.source, *r.verdicts) for each in session.all_runs() for r in each.routings if r.is_join]
    assert joined == [("x", "buffered"), ("x", "buffered"), ("ask", "delivered")]
