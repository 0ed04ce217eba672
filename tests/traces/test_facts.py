"""The facts read from spans, against what the runtimes' own events say happened."""

from collections import Counter

import pytest
from attrs import evolve

from tests.traces.recorded import RELEASES, changed, named, real, recorded, recordings, scenarios
from twinflow.traces import StalledJoin, extract_facts


def causes(run):
    return [(h.executor, h.step, [message.source for message in h.inputs]) for h in run.handlings]


@pytest.mark.parametrize("release", RELEASES)
def test_executors_and_failures_agree_with_the_recorded_events(release):
    for scenario, recording in recordings(release).items():
        runs = extract_facts(recorded(scenario, release)).runs
        if not runs or scenario.startswith("nested") or scenarios()[scenario].get("options"):
            continue
        invoked = Counter(event["executor"] for event in recording["events"] if "invoked" in event["type"].lower())
        assert Counter(handling.executor for run in runs for handling in run.handlings) == invoked, scenario
        assert ("failed" if recording["run_error"] else runs[-1].outcome) in runs[-1].possible_outcomes, scenario
        assert runs[-1].outcome != "failed" or recording["run_error"], scenario


def test_a_dotnet_barriers_causes_are_worked_out():
    (run,) = extract_facts(recorded("fan-in-source-sends-twice", "dotnet-1.17")).runs
    assert causes(run)[-3:] == [("d", 4, ["b"]), ("d", 4, ["b"]), ("d", 4, ["c2"])]
    assert run.handlings[-1].inputs_inferred


def test_no_sender_is_named_where_dotnet_dropped_one_of_a_barriers_messages():
    (run,) = extract_facts(recorded("fan-in-type-mismatch", "dotnet-1.17")).runs
    assert causes(run)[-1] == ("d", None, [None])


@pytest.mark.parametrize("runtime", ["dotnet", "python"])
def test_nested_runs(runtime):
    (run,) = extract_facts(real(f"{runtime}-nested")).runs
    assert causes(run) == [("a", 1, []), ("sub", 2, ["a"]), ("b", 3, ["sub"])]
    (inner,) = run.nested
    assert (inner.path, inner.name, causes(inner)) == (("sub",), "inner", [("x", 1, []), ("y", 2, ["x"])])


@pytest.mark.parametrize("runtime", ["dotnet", "python"])
def test_an_answer_continues_the_session_that_asked(runtime):
    (session,) = extract_facts(real(f"{runtime}-request-answered")).sessions
    assert [run.outcome for run in session.runs] == ["waiting", "completed"]
    assert session.runs[1].handlings[0].asker is session.runs[0].handlings[-1]


@pytest.mark.parametrize("runtime", ["dotnet", "python"])
def test_a_stalled_join(runtime):
    (run,) = extract_facts(real(f"{runtime}-fan-in-never-completes")).runs
    assert (run.outcome, run.stalled) == ("stalled", [StalledJoin("d", missing=("c",), arrived=("b",))])


def test_a_clock_too_coarse_to_order_the_spans():
    spans = real("python-diamond-sensitive")
    (run,) = extract_facts([evolve(span, start_ns=5, end_ns=5) for span in spans]).runs
    assert (causes(run), run.outcome) == (causes(extract_facts(spans).runs[0]), "completed")


def test_a_retried_turn_counts_once():
    spans = changed(real("python-chain-named"), "executor.process b", {"twinflow.attempt": 2})
    (second,) = named(spans, "executor.process b")
    attributes = {key: value for key, value in second.attributes.items() if key != "twinflow.attempt"}
    first = evolve(second, span_id="1" * 16, attributes=attributes, status="ERROR", start_ns=second.start_ns - 1)
    (run,) = extract_facts([first, *spans]).runs
    assert ([h.executor for h in run.handlings], [h.span for h in run.retried]) == (["a", "b", "c"], [first])
    assert run.outcome == "completed"
