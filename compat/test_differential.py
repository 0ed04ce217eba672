"""Generated workflows run on the installed agent-framework-core and on twinflow, which must cover what it did."""

import asyncio
import json
from copy import deepcopy

from hypothesis import given
from hypothesis import strategies as st

from compat.compare import difference
from compat.record_upstream import record_upstream
from tests.properties.runs import thorough, workflows_in
from twinflow.testing import ordered_turns, record, recorded_order
from twinflow.testing.strategies import scenarios

PROFILE = "python-1.26"
SENSITIVITY = st.fixed_dictionaries({"EnableSensitiveData": st.booleans()})


def before_the_failing_step(recording):
    """What else runs in a failing superstep is an accident upstream, so only the error and the rest bind us."""
    events = [event for event in recording["events"] if event["type"] != "warning"]
    steps = [place for place, event in enumerate(events) if event["type"] == "superstep_started"]
    earlier = events[: steps[-1] if steps else None]
    outputs = recording["outputs"][: sum(event["type"] == "output" for event in earlier)]
    error = recording["run_error"] and recording["run_error"]["type"]
    return error, sorted(map(json.dumps, earlier)), sorted(map(json.dumps, outputs))


def assert_covered(theirs, ours):
    problem = difference(theirs, ours)
    if problem and theirs["run_error"]:
        assert before_the_failing_step(ours) == before_the_failing_step(theirs)
    else:
        assert problem is None


def without_a_shared_iteration_limit(scenario):
    """Upstream's limit adds up over a conversation, and ours counts from each response."""
    if scenario.get("responses"):
        for workflow in workflows_in(scenario["workflow"]):
            workflow["max_iterations"] = 1000
    return scenario


def without_pauses_after_joins(scenario):
    """Upstream goes on filling a join while its target is suspended, which no order of whole handlers can replay."""
    for workflow in workflows_in(scenario["workflow"]):
        joined = {edge["to"] for edge in workflow["edges"] if edge["kind"] == "fan_in"}
        for executor in workflow["executors"]:
            if executor["id"] in joined:
                executor["actions"] = [action for action in executor["actions"] if action["do"] != "pause"]
    return scenario


REPLAYABLE = (
    scenarios("python", options=SENSITIVITY).map(without_a_shared_iteration_limit).map(without_pauses_after_joins)
)


@thorough
@given(REPLAYABLE)
def test_in_upstreams_order_any_workflow_is_covered(scenario):
    theirs = asyncio.run(record_upstream(scenario))
    with ordered_turns(recorded_order(theirs)):
        assert_covered(theirs, asyncio.run(record(scenario, "python", PROFILE)))


@given(scenarios("python", races=False).map(without_a_shared_iteration_limit))
def test_the_local_host_gives_upstreams_results_where_there_are_no_races(scenario):
    theirs, ours = asyncio.run(record_upstream(scenario)), asyncio.run(record(scenario, "python", PROFILE))
    # Which of two failures comes first is a race, and so is which request is answered before one.
    assert bool(ours["run_error"]) == bool(theirs["run_error"])
    if not (theirs["run_error"] and scenario.get("responses")):
        assert before_the_failing_step(ours)[1:] == before_the_failing_step(theirs)[1:]
    if not theirs["run_error"]:
        assert sorted(map(json.dumps, ours["outputs"])) == sorted(map(json.dumps, theirs["outputs"]))


@st.composite
def damaged_scenarios(draw):
    """Most of these do not build, or do not take their input or their answers."""
    scenario = deepcopy(draw(scenarios("python", failures=False, pauses=False, max_executors=4, options=SENSITIVITY)))
    without_a_shared_iteration_limit(scenario)
    for _ in range(draw(st.integers(1, 2))):
        workflow = draw(st.sampled_from(list(workflows_in(scenario["workflow"]))))
        edges, executors = workflow["edges"], workflow["executors"]
        ids = st.sampled_from([executor["id"] for executor in executors])
        type_name = st.sampled_from(["int", "str", "Order"])
        match draw(st.sampled_from(["repeat", "cut", "group", "outputs", "types", "input", "answer"])):
            case "repeat" if edges:
                edges.append(draw(st.sampled_from(edges)))
            case "cut" if edges:
                edges.pop(draw(st.integers(0, len(edges) - 1)))
            case "group":
                workflow["executors"] += [{"id": f"new{len(executors)}", "accepts": ["int"], "actions": []}]
                new, several = executors[-1]["id"], draw(st.lists(ids, max_size=3))
                fan_out = {"kind": "fan_out", "from": draw(ids), "to": [new] * len(several)}
                switch = {"kind": "switch", "from": draw(ids), "default": new}
                switch["cases"] = [{"when": {"lt": 2}, "to": new} for _ in several]
                edges.append(draw(st.sampled_from([fan_out, switch, {"kind": "fan_in", "from": several, "to": new}])))
            case "outputs":
                workflow["outputs"] = draw(st.lists(ids, max_size=3))
            case "types":
                executor = draw(st.sampled_from(executors))
                if "request" in executor:
                    executor[draw(st.sampled_from(["request", "response"]))] = draw(type_name)
                elif "accepts" in executor:
                    executor["accepts"] = draw(st.lists(type_name, max_size=2, unique=True))
            case "answer" if scenario.get("responses"):
                scenario["responses"][0] = draw(st.sampled_from([1, "text", {"Id": 1, "Note": "x"}]))
            case _:
                scenario["input"] = draw(st.sampled_from([1, "text", {"Id": 1, "Note": "x"}]))
    return scenario


@thorough
@given(damaged_scenarios())
def test_a_bad_workflow_is_refused_as_upstream_refuses_it(scenario):
    theirs = asyncio.run(record_upstream(scenario))
    with ordered_turns(recorded_order(theirs)):
        assert_covered(theirs, asyncio.run(record(scenario, "python", PROFILE)))
