import pytest
from attrs import evolve

from tests.traces.recorded import COMPAT, RELEASES, changed, named, real, recorded, recordings
from twinflow.profiles import UnknownProfileError
from twinflow.traces import Emitter, Event, Link, NoWorkflowSpansError, Span, check, detect_profile
from twinflow.traces._check._findings import LEVELS


def violations(spans, profile=None):
    return {(finding.id, finding.message) for finding in check(spans, profile).violations}


def ids(spans, profile=None):
    return {finding_id for finding_id, _ in violations(spans, profile)}


@pytest.mark.parametrize("release", RELEASES)
def test_every_recording_is_clean_under_its_release(release):
    assert len(recordings(release)) > 60
    for scenario, recording in recordings(release).items():
        spans = recorded(scenario, release)
        assert violations(spans, release) == set(), scenario
        if not recording["build_error"]:  # A failed build's span is the same under every profile.
            assert detect_profile(spans).name == release, scenario


def test_real_dotnet_shows_its_known_gaps_under_the_contract():
    spans = [
        *real("dotnet-diamond-sensitive"),
        *real("dotnet-chain-named"),
        *recorded("condition-raises", "dotnet-1.17"),
    ]
    spans = changed(spans, "workflow.build", {"workflow.name": "orders", "workflow.description": "text"}, index=-1)
    assert violations(spans, "dotnet") == {
        ("missing-attribute", "edge_group.process lacks edge_group.delivered."),
        ("missing-attribute", "edge_group.process lacks edge_group.delivery_status."),
        ("missing-attribute", "message.send lacks message.type."),
        ("missing-attribute", "workflow.session lacks workflow.name."),
        ("missing-attribute", "workflow.session lacks workflow.description."),
        ("missing-link", "edge_group.process has no link to the send of its message."),
        ("missing-link", "executor.process has no link to the send of its message."),
        ("unmarked-failure", "edge_group.process reports a failure, but has no ERROR status."),
        ("wrong-value", "workflow.id is the start executor's id, and should be unique to the workflow."),
    }


def test_real_python_shows_its_known_gaps_under_the_contract():
    report = str(check([*real("python-diamond-sensitive"), *recorded("condition-false", "python-1.26")], "python"))
    for gap in (
        "names its run spans 'workflow.run'",
        "lacks workflow.name",
        "'MessageType.STANDARD'",
        "'WorkflowMessage'",
        "'dropped condition evaluated to false'",
        "True for a message that is buffered",
        "does not link to every message",
    ):
        assert gap in report


PYTHON, DOTNET = real("python-diamond-sensitive"), real("dotnet-chain-named")
FAILED = real("python-raise-later")


def first(spans, name):
    return named(spans, name)[0]


FAULTS = {
    "wrong-name": changed(PYTHON, "executor.process b", rename="executor.process x"),
    "wrong-name of an unknown base": changed(PYTHON, "executor.process b", rename="executor.run b"),
    "wrong-kind": changed(PYTHON, "message.send", kind="CLIENT"),
    "bad-times": changed(PYTHON, "message.send", end_ns=0),
    "missing-attribute": changed(PYTHON, "executor.process b", {"executor.type": None}),
    "wrong-type": changed(DOTNET, "edge_group.process", {"edge_group.delivered": "true"}),
    "wrong-value": changed(DOTNET, "edge_group.process", {"edge_group.delivery_status": "sent"}),
    "wrong-value of a flag": changed(DOTNET, "edge_group.process", {"edge_group.delivered": False}),
    "bad-definition": changed(DOTNET, "workflow.build", {"workflow.definition": '{"executors":'}),
    "missing-event": changed(DOTNET, "workflow.session", events=(Event("session.started", 0),)),
    "unexpected-event": changed(
        FAILED, "invoke_workflow", events=(*first(FAILED, "invoke_workflow").events, Event("workflow.completed", 0))
    ),
    "unmarked-failure": changed(FAILED, "executor.process b", {"error.type": None}),
    "unmarked-failure above": changed(PYTHON, "executor.process d", {"error.type": "KeyError"}, status="ERROR"),
    "missing-parent": [span for span in DOTNET if span.name != "workflow.session"],
    "wrong-parent": changed(PYTHON, "executor.process b", parent_id=first(PYTHON, "executor.process a").span_id),
    "wrong-parent on .NET": changed(
        DOTNET, "executor.process b", parent_id=first(DOTNET, "executor.process a").span_id
    ),
    "wrong-parent of a send": changed(PYTHON, "message.send", parent_id=first(PYTHON, "invoke_workflow").span_id),
    "wrong-parent of an edge": changed(
        DOTNET, "edge_group.process", index=1, parent_id=first(DOTNET, "workflow_invoke").span_id
    ),
    "parent-cycle": changed(PYTHON, "invoke_workflow", parent_id=first(PYTHON, "executor.process a").span_id),
    "missing-link": changed(PYTHON, "executor.process b", links=()),
    "missing-link of an edge": changed(PYTHON, "edge_group.process FanOutEdgeGroup", links=()),
    "wrong-link": changed(PYTHON, "executor.process b", links=(Link(*first(PYTHON, "executor.process a").key),)),
    "dangling-link": changed(PYTHON, "executor.process b", links=(Link(PYTHON[-1].trace_id, "f" * 16),)),
    "conflicting-ids": [evolve(PYTHON[0], name="other"), *PYTHON],
}


@pytest.mark.parametrize("fault", FAULTS)
def test_each_fault_gives_its_finding_and_no_other(fault):
    assert ids(FAULTS[fault]) == {fault.split()[0]}


def test_a_session_span_has_no_place_in_python():
    assert "unexpected-span" in ids(DOTNET, "python")


def test_findings_are_counted_and_point_at_a_span():
    (finding,) = [found for found in check(DOTNET, "dotnet").findings if "message.type" in found.message]
    assert (finding.count, finding.span_name) == (2, "message.send")
    assert (finding.trace_id, finding.span_id) in {span.key for span in named(DOTNET, "message.send")}


def test_notes_do_not_fail_a_check():
    spans = changed(real("dotnet-diamond-sensitive"), "workflow.session", parent_id="a" * 16)
    report = check([*spans, spans[0]])
    assert report.clean
    assert {f.id for f in report.findings} == {"outside-parent", "repeated-span", "sensitive-data", "hidden-failures"}


def test_each_service_is_checked_under_its_own_profile():
    other = Span("a" * 32, "b" * 16, None, 1, 2, emitter=Emitter("langchain"), name="invoke_workflow trip")
    report = check([*DOTNET, other, *PYTHON])
    assert report.clean
    assert (report.profiles, report.spans, report.workflow_spans) == (("dotnet-1.17", "python-1.26"), 25, 24)


def test_a_teams_own_source_and_spans_between():
    handling = first(DOTNET, "executor.process a")
    between = Span(handling.trace_id, "c" * 16, handling.span_id, 1, 2, name="price")
    spans = changed(DOTNET, "message.send", parent_id=between.span_id)
    report = check([between, *(evolve(span, emitter=Emitter("Contoso.Orders")) for span in spans)])
    assert (report.clean, report.profiles, report.workflow_spans) == (True, ("dotnet-1.17",), 11)


def test_a_cycle_among_other_spans():
    loop = [Span("a" * 32, own * 16, parent * 16, 1, 2) for own, parent in ("12", "21")]
    assert ids([*PYTHON, *loop]) == {"parent-cycle"}


def test_no_workflow_spans_is_never_clean():
    for spans in ([], [Span("a" * 32, "b" * 16, None, 1, 2, name="GET /")]):
        with pytest.raises(NoWorkflowSpansError):
            check(spans, "python")


def test_the_manual_lists_every_finding():
    manual = (COMPAT.parent / "docs" / "trace-tools.md").read_text(encoding="utf-8")
    assert [finding_id for finding_id in LEVELS if f"`{finding_id}`" not in manual] == []


def test_unknown_profile():
    with pytest.raises(UnknownProfileError, match="python-classic"):
        check(PYTHON, "java")
