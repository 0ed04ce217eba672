import re
from pathlib import Path

import pytest
from attrs import evolve

from tests.traces import scenes
from tests.traces.recorded import RELEASES, changed, real, recorded, recordings, scenarios
from twinflow.traces import TraceError, explain, extract_facts, read_spans


def said(spans, topic, **options):
    return [s.text for account in explain(spans, **options).accounts for s in account.sentences if s.topic == topic]


def why(scenario, release, executor):
    return " ".join(said(recorded(scenario, release), "why", why=executor))


@pytest.mark.parametrize("runtime", ["dotnet", "python"])
def test_the_stuck_join_and_its_missing_source(runtime):
    spans = real(f"{runtime}-fan-in-never-completes")
    assert said(spans, "join") == ["The join into 'd' is stuck: it has a message from 'b' and still waits for 'c'."]
    assert "its join still waits for 'c'; 'c' ran but sent nothing" in said(spans, "why", why="d")[0]


def test_without_a_definition_it_says_what_it_cannot_know():
    spans = [span for span in real("dotnet-fan-in-never-completes") if span.name != "workflow.build"]
    assert "a source that the trace does not name" in said(spans, "join")[0]
    assert any("no workflow.definition" in text for text in said(spans, "limit"))
    assert "cannot say" in said(spans, "why", why="elsewhere")[0]


def test_failures():
    assert said(real("python-raise-later"), "outcome")[0] == "The workflow failed: 'b' raised RuntimeError."
    assert "'x' (inside 'sub') raised" in said(recorded("nested-raises", "python-1.26"), "outcome")[0]
    assert "on an edge from 'a'" in said(recorded("condition-raises", "dotnet-1.17"), "outcome")[0]
    assert "failed to build" in said(recorded("build-unreachable", "python-1.26"), "outcome")[0]


def test_a_dotnet_trace_is_never_said_to_have_succeeded():
    spans = real("dotnet-raise-later")
    assert "completed" not in said(spans, "outcome")[0]
    assert "cannot say whether the run failed" in said(spans, "limit")[0]
    assert said(spans, "limit")[1].endswith("'b'.")


@pytest.mark.parametrize("release", ["dotnet-1.17", "python-1.26"])
@pytest.mark.parametrize(
    ("scenario", "executor", "reason"),
    [
        ("condition-false", "b", "was false"),
        ("type-mismatch", "b", "no handler for that type"),
        ("switch-second", "b", "chose 'c'"),
        ("multi-select-none", "b", "chose nobody"),
        ("condition-raises", "b", "raised an exception"),
        ("chain", "b", "did run: 1 time, on messages from 'a'"),
    ],
)
def test_why(scenario, executor, reason, release):
    assert reason in why(scenario, release, executor)


def test_why_after_a_failure():
    assert "'b' failed" in why("raise-after-send", "python-1.26", "c")
    assert "on its way, but the run ended first" in why("raise-after-send", "dotnet-1.17", "c")


def test_why_follows_the_chain_to_its_first_cause():
    spans = [
        s
        for s in real("python-chain-named")
        if s.name in ("workflow.build", "invoke_workflow orders", "executor.process a")
    ]
    assert [text.partition(":")[0] for text in said(spans, "why", why="c")] == ["'c' did not run", "'b' did not run"]


def test_an_input_of_the_wrong_type():
    assert "did not take the input" in why("input-type-mismatch", "python-1.26", "a")
    assert "ignored an input" in str(explain(recorded("input-type-mismatch", "dotnet-1.17")))


def test_why_of_a_port_that_waits():
    assert "'ask' is waiting for an answer" in why("request-unanswered", "dotnet-1.17", "b")


def test_why_of_a_misspelt_executor():
    with pytest.raises(TraceError, match=r"has an executor 'asc'\. There is 'ask'"):
        explain(real("python-request-answered"), why="asc")


@pytest.mark.parametrize("release", RELEASES)
def test_every_idle_executor_and_dropped_message_is_accounted_for(release):
    for scenario, recording in recordings(release).items():
        if scenarios()[scenario].get("options") or scenario.startswith(("nested", "build", "input")):
            continue
        spans = recorded(scenario, release)
        ran = {event["executor"] for event in recording["events"] if "invoked" in event["type"].lower()}
        idle = {executor["id"] for executor in scenarios()[scenario]["workflow"]["executors"]} - ran
        assert {text.split("'")[1] for text in said(spans, "not_run")} == idle, scenario
        assert not any("incomplete" in text for text in said(spans, "not_run")), scenario
        drops = sum(str(span.attributes.get("edge_group.delivery_status")).startswith("dropped") for span in spans)
        told = sum(int(text.split()[0].replace("A", "1")) for text in said(spans, "dropped"))
        assert told == drops - not_meant_for_their_edge(spans), scenario


def not_meant_for_their_edge(spans):
    """A port's wrapper, and a message that was addressed to the end of another edge and got there."""
    routings = [routing for run in extract_facts(spans).runs for routing in run.routings if routing.is_drop]
    return sum(
        bool(r.message and (r.message.is_wrapper or (r.verdicts == {"target_mismatch"} and r.message.receivers)))
        for r in routings
    )


def timed(spans, **times):
    for executor, (start, end) in times.items():
        spans = changed(spans, f"executor.process {executor}", start_ns=start * 10**9, end_ns=end * 10**9)
    return spans


def test_time_lost_at_a_barrier():
    # b only feeds the join, so c's successor waits 8 s for b's superstep to end.
    spans = timed(recorded("fan-in-uneven", "python-1.26"), a=(1, 2), b=(2, 11), c=(2, 3), c2=(11, 12), d=(12, 14))
    assert said(spans, "critical_path") == [
        "The critical path is 'a' (1.0 s), 'c' (1.0 s), 'c2' (1.0 s), 'd' (2.0 s): 5.0 s of work, "
        "and 8.0 s lost at superstep barriers, waiting for 'b'."
    ]


@pytest.mark.parametrize("runtime", ["dotnet", "python"])
def test_how_long_people_took(runtime):
    spans = real(f"{runtime}-request-answered")
    asked = min(span.end_ns for span in spans if span.name == "executor.process ask")
    hours = 3 * 3600 * 10**9
    spans = [
        evolve(s, start_ns=s.start_ns + hours, end_ns=s.end_ns + hours) if s.start_ns > asked else s for s in spans
    ]
    assert said(spans, "people") == ["'ask' waited 3.0 h for a person's answer."]


def test_a_short_report_keeps_the_worst_sessions():
    report = list(explain([*real("python-nested"), *real("python-raise-later"), *real("python-chain-named")]).lines(1))
    assert report[0].startswith("3 sessions: ")
    assert "The workflow failed: 'b' raised RuntimeError." in report
    assert report[-1] == "... and 2 more sessions."


either_profile = pytest.mark.parametrize("profile", ["dotnet", "python"])


def outcomes(spans):
    return [account.outcome for account in explain(spans).accounts]


@either_profile
def test_a_join_that_awaits_an_approval_is_not_stuck(api, profile):
    spans = scenes.approval(api, profile)
    assert said(spans, "join") == [
        "The join into 'ship' is half filled: it has a message from 'price' and still waits for 'approve'."
    ]
    assert said(spans, "not_run") == [
        "'ship' did not run: its join still waits for 'approve'; 'approve' is waiting for an answer."
    ]


@either_profile
def test_an_executor_that_was_cancelled_is_said_to_have_been(api, profile):
    assert said(scenes.cancelled(api, profile), "not_run") == ["'c' did not run: 'b' was cancelled."]


@either_profile
def test_a_sub_workflow_has_its_own_joins_and_reasons(api, profile):
    spans = scenes.nested_stall(api, profile)
    assert said(spans, "join") == [
        "The join into 'd' (inside 'sub') is stuck: it has a message from 'b' and still waits for 'c'."
    ]
    assert said(spans, "not_run") == [
        "'c' did not run: 'sub' has a stuck join inside.",
        "'d' did not run: 'c' did not run.",
        "'c' did not run (inside 'sub'): a message from 'a' was dropped, because the edge's condition was false.",
        "'d' did not run (inside 'sub'): its join still waits for 'c'; 'c' did not run.",
    ]


@either_profile
def test_a_wait_in_a_sub_workflow_is_not_the_outer_executors(profile):
    spans = scenes.nested_wait("python", profile)
    assert said(spans, "outcome")[0] == "Workflow 'outer' is waiting for an answer to 'c' (inside 'sub')."
    assert said(spans, "not_run")[1] == "'d' did not run (inside 'sub'): 'c' is waiting for an answer."
    assert said(spans, "not_run")[0].startswith("'d' did not run: 'sub' is waiting")


def test_a_real_python_run_that_may_be_waiting_is_not_called_completed():
    spans = recorded("request-unanswered", "python-1.26")
    assert outcomes(spans) == ["halted"]
    assert "still open at 'ask'" in said(spans, "limit")[0]
    assert "or is waiting for an answer" in said(spans, "not_run")[0]


def test_a_run_whose_span_has_not_come_is_unfinished_and_nobody_in_it_is_idle():
    spans = [s for s in real("python-chain-named") if s.name not in ("invoke_workflow orders", "executor.process c")]
    assert (outcomes(spans), said(spans, "not_run")) == (["unfinished"], [])


@pytest.mark.parametrize(("runtime", "last"), [("dotnet", "b"), ("python", "c")])
def test_a_run_that_hangs_says_where(runtime, last):
    spans = scenes.hung(real(f"{runtime}-diamond-sensitive"), last)
    assert said(spans, "outcome")[1].startswith(f"It had got as far as '{last}', which had a message")
    assert said(spans, "why", why=last) == [f"'{last}' was given a message, and has not finished with it."]
    assert said(spans, "why", why="d") == ["'d' has no span yet, and the run has not finished."]


@pytest.mark.parametrize("name", ["chain-named", "diamond-sensitive", "switch-second", "request-answered"])
def test_a_dotnet_run_cut_at_any_moment_names_no_executor_of_a_later_superstep(name):
    spans = sorted(real(f"dotnet-{name}"), key=lambda span: span.end_ns)
    handlings = [handling for run in extract_facts(spans).runs for handling in run.handlings]
    named_any = False
    for size in range(2, len(spans)):
        due = [handling for handling in handlings if handling.span not in spans[:size]]
        now = {h.executor for h in due if (h.run, h.step) == (due[0].run, due[0].step)}
        for text in said(spans[:size], "outcome"):
            if text.startswith("It had got as far as"):
                assert set(re.findall("'(.*?)'", text)) <= now
                named_any = True
    assert named_any


@either_profile
def test_a_run_that_hangs_in_a_fan_out_a_join_or_its_start_says_where(profile):
    assert (
        "as far as 'price' and 'approve',"
        in said(scenes.hung(scenes.approval("python", profile), "price"), "outcome")[1]
    )
    assert "as far as 'd'," in said(scenes.hung(real("python-diamond-sensitive"), "d"), "outcome")[1]
    assert "as far as 'a'," in said(scenes.hung(scenes.approval("python"), "a"), "outcome")[1]


@either_profile
@pytest.mark.parametrize("scene", [scenes.given_up, scenes.failure_beside_a_request])
def test_a_request_that_will_never_be_answered_is_neither_a_wait_nor_silence(scene, profile):
    assert said(scene("python", profile), "not_run")[0].endswith("'approve' asked, and got no answer.")


def test_choosing_sessions():
    spans = scenes.orders()
    [first, _] = explain(spans, outcome="failed", search="GATEWAY").accounts
    assert (
        explain(spans, search=first.trace_id).accounts == explain(spans, search=first.session_id).accounts == (first,)
    )
    assert said(spans, "why", why="ship", search=first.trace_id) == ["'ship' did not run: 'charge' failed."]
    there_is = "No session matches. The trace has 300 sessions: 3 failed, 4 waiting, 293 completed."
    assert str(explain(spans, outcome="stalled")) == str(explain(spans, search="no such text")) == there_is


def test_of_too_many_sessions_the_worst_come_first():
    lines = list(explain(scenes.orders()).lines(20))
    assert lines[0] == "300 sessions: 3 failed, 4 waiting, 293 completed."
    assert [line.split()[1] for line in lines if line.startswith("Session")][:4] == ["42", "188", "261", "11"]


def test_of_a_wide_joins_sources_the_one_that_failed_is_named_first():
    assert said(scenes.wide(), "not_run") == [
        "'merge' did not run: 'shard_171' failed; "
        "'shard_000' sent a message, but the run failed first (and likewise 256 others)."
    ]


def test_a_rounded_export_without_exceptions_says_what_it_lacks():
    spans = read_spans(
        Path(__file__).parents[2] / "compat/traces/formats/python-raise-later.portal-classic.modelled.csv"
    )
    assert said(spans, "critical_path") == ["The critical path is 'a', 'b', in less time than the trace can show."]
    assert '`exceptions | where operation_Id == "30c06a103816be404b71da618ae69456"`' in said(spans, "advice")[0]
    assert said(real("python-raise-later"), "limit") == []


def test_why_says_that_the_executor_raised():
    assert said(real("python-raise-later"), "why", why="b")[-1] == "It raised RuntimeError."
    assert len(said(real("python-raise-later"), "why", why="a")) == 1
