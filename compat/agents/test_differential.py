"""Drawn teams, on the installed upstream and on twinflow."""

import asyncio
import inspect
from itertools import cycle, islice, pairwise

import agent_framework_orchestrations as theirs
import pytest
from hypothesis import given, settings

from compat.agents.compare import Judge, broken_invariants, crashed, executor_spans
from compat.agents.record_upstream import record_upstream
from twinflow import orchestrations
from twinflow.testing import record
from twinflow.testing.strategies import agent_scenarios

PATTERNS = ["sequential", "concurrent", "handoff", "group_chat", "magentic"]
FEW = settings(max_examples=settings().max_examples // 3)


def meets_fault_in_ledger(scenario, real):
    """Those that the comparer does not see by itself: words lost before a pause, and a speaker with no input."""
    options = scenario["options"]
    order = islice(cycle(options["speakers"]), options["rounds"]) if "speakers" in options else ()
    return "approval" in real["requests"] or any(one == other for one, other in pairwise(order))


def words(recording):
    contents = (content for step in recording["outputs"] for message in step for content in message["contents"])
    return {content["text"] for content in contents if "text" in content}


def check_beside_upstream(scenario):
    real, ours = asyncio.run(record_upstream(scenario)), asyncio.run(record(scenario, "python", "python-1.26"))
    judge = Judge(scenario, {**real, "order_dependent": scenario["pattern"] == "concurrent"})
    if judge.crashed or not meets_fault_in_ledger(scenario, real):
        assert list(judge.differences(ours)) == []
        return
    assert list(broken_invariants(scenario, ours)) == []
    assert (sorted(ours["tools_run"]), ours["requests"]) == (sorted(real["tools_run"]), real["requests"])
    assert [len(calls) for calls in ours["calls"].values()] == [len(calls) for calls in real["calls"].values()]
    assert executor_spans(ours) == executor_spans(real)
    assert words(ours) >= words(real)


@pytest.mark.parametrize("pattern", PATTERNS)
def test_twinflow_covers_what_upstream_does(pattern):
    # Upstream's later turns of a group chat are all faulty, and so are the sessions of its workflow agents.
    # How far the others get when one of several agents fails is an accident.
    drawn = agent_scenarios([pattern], turns=pattern != "group_chat", failures=pattern != "concurrent", as_agent=False)
    FEW(given(drawn)(check_beside_upstream))()


@pytest.mark.parametrize("api", ["python", "dotnet"])
@given(scenario=agent_scenarios())
def test_every_prompt_is_sound_and_only_a_model_fails_a_run(api, scenario):
    ours = asyncio.run(record(scenario, api, None))
    assert list(broken_invariants(scenario, ours)) == []
    assert ours["build_error"] is None
    assert not crashed(scenario, ours), ours["run_error"]
    assert not any("warning" in event["type"] for event in ours["events"])


def test_every_name_and_parameter_of_upstream_is_here():
    def parameters(function):
        return [(p.name, p.kind) for p in inspect.signature(function).parameters.values()]

    for name in theirs.__all__:
        real, mine = getattr(theirs, name), getattr(orchestrations, name)
        if isinstance(real, str) and name != "__version__":
            assert mine == real
        members = vars(real).items() if isinstance(real, type) else ()
        for key, member in members:
            if not key.startswith("_") or (key == "__init__" and inspect.isfunction(member)):
                assert hasattr(mine, key), (name, key)
                if inspect.isfunction(getattr(real, key)):
                    wanted = parameters(getattr(real, key))
                    assert parameters(getattr(mine, key))[: len(wanted)] == wanted, (name, key)
