"""Drawn teams, on the installed upstream and on twinflow."""

import asyncio
import inspect
from itertools import cycle, islice, pairwise

import agent_framework_orchestrations as theirs
import pytest
from hypothesis import given, settings

from compat.agents.compare import Judge, broken_invariants, crashed
from compat.agents.record_upstream import record_upstream
from twinflow import orchestrations
from twinflow.testing import record
from twinflow.testing.strategies import agent_scenarios

PATTERNS = ["sequential", "concurrent", "handoff", "group_chat", "magentic"]
FEW = settings(max_examples=settings().max_examples // 3)


def fault_in_ledger(scenario, real):
    """The faults that the comparer does not see by itself. Such a run is held to its tools, requests and last words."""
    options = scenario["options"]
    if "approval" in real["requests"]:
        return "loses what was said before the pause"
    if scenario["pattern"] == "group_chat" and "speakers" in options:
        order = islice(cycle(options["speakers"]), options["rounds"])
        return "gives a speaker no input" if any(one == other for one, other in pairwise(order)) else None
    return None


@pytest.mark.parametrize("pattern", PATTERNS)
def test_twinflow_covers_what_upstream_does(pattern):
    # Upstream's later turns of a group chat are all faulty, and so are the sessions of its workflow agents.
    @FEW
    @given(agent_scenarios([pattern], turns=pattern != "group_chat", as_agent=False))
    def check(scenario):
        real = asyncio.run(record_upstream(scenario))
        judge = Judge(scenario, real)
        judge.fault = judge.fault or fault_in_ledger(scenario, real)
        assert list(judge.differences(asyncio.run(record(scenario, "python", "python-1.26")))) == []

    check()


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
