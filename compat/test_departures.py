"""What twinflow does in the scenarios where it departs from a runtime on purpose."""

import pytest

from compat.compare import difference
from compat.corpus import DEPARTURES, recordings, scenarios
from twinflow.testing import ordered_turns, record, recorded_order


def span_of(recording, executor):
    (span,) = (span for span in recording["spans"] if span["name"] == f"executor.process {executor}")
    return span


def refuses_the_input(ours, theirs):
    assert theirs["run_error"] is None
    assert "str" in ours["run_error"]["message"]
    assert "int" in ours["run_error"]["message"]
    assert [span["name"] for span in ours["spans"]] == ["workflow.build"]


def refuses_to_build(ours, theirs):
    assert theirs["outputs"] == [2, 2]
    assert ours["build_error"]["type"] == "System.InvalidOperationException"
    assert "idempotent" in ours["build_error"]["message"]
    assert [(span["name"], span["status"]) for span in ours["spans"]] == [("workflow.build", "ERROR")]


def nests_under_the_host(ours, theirs):
    assert ours["outputs"] == theirs["outputs"] == [3]
    assert sorted(span["name"] for span in ours["spans"]) == sorted(span["name"] for span in theirs["spans"])
    assert span_of(ours, "x")["parent"] == span_of(ours, "y")["parent"] == span_of(ours, "sub")["id"]
    assert [event["type"] for event in ours["events"]].count("SuperStepStartedEvent") == 3


def fails_the_host_too(ours, theirs):
    assert ours["run_error"]["message"] == "boom"
    assert ours["events"][-1] == {"type": "SubworkflowErrorEvent", "executor": "sub"}
    assert ours["events"][-1] in theirs["events"]
    assert span_of(ours, "x")["parent"] == span_of(ours, "sub")["id"]
    failed = [span["name"] for span in ours["spans"] if span["status"] == "ERROR"]
    assert failed == ["workflow.session", "workflow_invoke", "executor.process sub", "executor.process x"]


INSTEAD = {
    ("dotnet", "input-type-mismatch"): refuses_the_input,
    ("dotnet", "build-duplicate-edge"): refuses_to_build,
    ("dotnet", "nested"): nests_under_the_host,
    ("dotnet", "nested-raises"): fails_the_host_too,
}


@pytest.mark.parametrize(("api", "name"), sorted(DEPARTURES.keys() | INSTEAD.keys()))
async def test_a_departure_is_real_and_does_what_the_ledger_says(api, name):
    profile = {"dotnet": "dotnet-1.17", "python": "python-1.26"}[api]
    theirs = recordings("named", profile)[name]
    with ordered_turns(recorded_order(theirs)):
        ours = await record(scenarios(api)[name], api, profile)
    assert (api, name) in DEPARTURES
    assert difference(theirs, ours), "The recording is covered now. Remove its entry from the ledger."
    INSTEAD[api, name](ours, theirs)
