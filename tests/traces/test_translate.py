import json

import pytest
from attrs import evolve

from tests.traces.recorded import FILES, RELEASES, named, real, recorded, recordings, release_of
from twinflow.profiles import PROFILES
from twinflow.traces import Emitter, Span, check, detect_profile, diff, explain, read_spans, translate


def parent_names(spans):
    names = {span.span_id: span.name for span in spans}
    return {(span.name, names.get(span.parent_id)) for span in spans}


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
def test_real_files_to_every_profile_and_back(path):
    spans = read_spans(path)
    for target in PROFILES:
        translated = translate(spans, target).spans
        assert detect_profile(translated).name == target
        back = translate(translated, release_of(path)).spans
        for result, profile in ((translated, target), (back, release_of(path))):
            assert check(result, profile).violations == ()
            assert diff(spans, result).identical
    assert spans == read_spans(path)


@pytest.mark.parametrize("release", RELEASES)
def test_every_recording_to_the_other_runtime(release):
    target = "python" if release.startswith("dotnet") else "dotnet"
    for scenario in recordings(release):
        spans = recorded(scenario, release)
        translated = translate(spans, target).spans
        assert check(translated, target).violations == (), scenario
        assert diff(spans, translated).identical, scenario


def test_python_to_dotnet_has_what_the_real_dotnet_trace_has():
    def outline(spans):
        skipped = ("workflow.id", "session.id", "workflow.definition", "executor.type", "message.type")
        return sorted(
            (s.name, s.kind, s.emitter.scope, [e.name for e in s.events],
             sorted(item for item in s.attributes.items() if item[0] not in skipped and "twinflow" not in item[0]))
            for s in spans
        )  # fmt: skip

    translated, dotnet = translate(real("python-switch-second"), "dotnet-1.17").spans, real("dotnet-switch-second")
    assert outline(translated) == outline(dotnet)
    assert parent_names(translated) == parent_names(dotnet)
    assert named(translated, "workflow_invoke")[0].attributes["workflow.id"] == "a"
    assert named(translated, "executor.process c")[0].attributes["message.type"] == "System.Int32"
    ours, theirs = (
        json.loads(named(s, "workflow.build")[0].attributes["workflow.definition"]) for s in (translated, dotnet)
    )
    assert (ours["edges"], ours["outputExecutorIds"]) == (theirs["edges"], theirs["outputExecutorIds"])


def test_a_flat_dotnet_sub_workflow_gets_pythons_tree():
    translated = translate(real("dotnet-nested"), "python-1.26").spans
    assert parent_names(translated) == parent_names(real("python-nested"))
    assert "span" in named(translated, "invoke_workflow inner")[0].attributes["twinflow.inferred"]


def test_ids_are_made_up_and_marked_but_facts_are_not():
    result = translate(real("python-request-answered"), "dotnet")
    (start,) = named(result.spans, "executor.process a")
    assert "message.type" not in start.attributes
    assert start.attributes["twinflow.unknown"] == ("message.type",)
    invokes = named(result.spans, "workflow_invoke")
    assert len({span.attributes["session.id"] for span in invokes}) == 1
    assert [span.attributes["twinflow.inferred"] for span in invokes] == [("session.id",)] * 2
    remarks = {(remark.standing, remark.span_name, remark.subject) for remark in result.remarks}
    assert remarks >= {
        ("unknown", "executor.process", "message.type"),
        ("inferred", "workflow.session", "span"),
        ("dropped", "edge_group.process", "edge_group.id"),
    }


def test_a_dotnet_failure_stays_unknown():
    result = translate(real("dotnet-raise-later"), "python")
    assert not any("twinflow.outcome" in span.attributes for span in result.spans)
    assert "may have failed" in str(result)
    assert "cannot say whether the run failed" in str(explain(result.spans))


def test_a_failure_reaches_the_session_that_is_made_up():
    (session,) = named(translate(real("python-raise-later"), "dotnet").spans, "workflow.session")
    assert (session.status, session.attributes["error.type"]) == ("ERROR", "RuntimeError")
    assert [event.name for event in session.events] == ["session.started", "session.error"]


def test_an_ambiguous_verdict_is_marked():
    spans = translate(recorded("multi-select-none", "python-1.26"), "python").spans
    assert (
        "edge_group.delivery_status"
        in named(spans, "edge_group.process FanOutEdgeGroup")[0].attributes["twinflow.inferred"]
    )


def test_other_spans_and_attributes_pass_through():
    spans = real("dotnet-chain-named")
    (session,) = named(spans, "workflow.session")
    caller = Span(session.trace_id, "1" * 16, None, 1, 2, emitter=Emitter("http"), name="POST", trace_state="a=b")
    below = Span(session.trace_id, "2" * 16, session.span_id, 1, 2, name="audit")
    spans = [
        evolve(s, parent_id=caller.span_id) if s is session else evolve(s, attributes={**s.attributes, "tenant": 7})
        for s in spans
    ]
    translated = translate([caller, below, *spans], "python").spans
    assert translated[0] == caller
    assert {("audit", "POST"), ("workflow.run", "POST")} <= parent_names(translated)
    assert all(span.attributes["tenant"] == 7 for span in translated[2:])


def test_the_same_input_gives_the_same_output_and_its_own_profile_changes_nothing():
    spans = real("python-nested")
    assert translate(spans, "dotnet").spans == translate(spans, "dotnet").spans
    assert translate(spans, "python-1.26").spans == spans
