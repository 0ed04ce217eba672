"""A span that was lost is unknown, and not absent: it makes no difference, and it hides none."""

import asyncio
from copy import deepcopy
from random import Random

import pytest
from attrs import evolve

from tests.traces.recorded import RELEASES, real, recorded, recordings, scenarios
from twinflow.profiles import PROFILES
from twinflow.testing import ParityError, SpanCapture, assert_alike, build_workflow, play, replay
from twinflow.testing._script import decode
from twinflow.traces import NoWorkflowSpansError, compare_facts, diff, extract_facts

HARD = ["nested", "nested-raises", "request-twice", "raise-beside-sibling", "condition-raises", "no-outgoing-edge"]
HARD += [
    "fan-in-never-completes",
    "diamond-DisableMessageSend",
    "diamond-DisableExecutorProcess",
    "yield-from-non-output",
]


def with_one_lost(spans):
    for place, span in enumerate(spans):
        try:
            yield span, extract_facts(spans[:place] + spans[place + 1 :])
        except NoWorkflowSpansError:
            continue


def our_own(scenario, api, profile):
    scenario = {**scenario, "options": {**(scenario.get("options") or {}), "EnableSensitiveData": True}}
    capture = SpanCapture()
    workflow = build_workflow(scenario, api, profile=profile, tracer_provider=capture.tracer_provider)
    asyncio.run(play(workflow, decode(scenario["input"]), map(decode, scenario.get("responses", ()))))
    return capture.spans


def assert_no_loss_differs(spans, name):
    whole = extract_facts(spans)
    for span, rest in with_one_lost(spans):
        for result in (compare_facts(rest, whole), compare_facts(whole, rest)):
            assert not result.divergences, f"{name} without {span.name}: {result}"


@pytest.mark.parametrize("release", RELEASES)
def test_a_real_recording_never_differs_for_a_lost_span(release):
    names = sorted(name for name, found in recordings(release).items() if len(found["spans"]) < 40)
    for name in {*Random(0).sample(names, 8), *HARD}.intersection(names):
        assert_no_loss_differs(recorded(name, release), name)


@pytest.mark.parametrize("api", ["dotnet", "python"])
def test_our_own_trace_never_differs_for_a_lost_span(api):
    random = Random(api)
    for name in [*HARD, *(f"graph-1-{number}" for number in random.sample(range(100), 6))]:
        assert_no_loss_differs(our_own(scenarios()[name], api, random.choice(list(PROFILES))), name)


@pytest.mark.parametrize(
    ("one", "other"),
    [("condition-true", "condition-false"), ("switch-first", "switch-second"), ("fan-out", "fan-out-one-mismatch")],
)
def test_no_lost_span_makes_two_that_differ_alike(one, other):
    for name, rival in ((one, other), (other, one)):
        whole = extract_facts(our_own(scenarios()[rival], "python", "python"))
        for span, rest in with_one_lost(our_own(scenarios()[name], "python", "python")):
            assert not compare_facts(rest, whole).alike, span.name


def test_a_span_that_both_have_lost_is_not_passed():
    spans = [span for span in real("python-chain-named") if span.name != "executor.process c"]
    assert len(spans) < len(real("python-chain-named"))
    assert "has lost a span" in diff(spans, spans).unchecked[0].reason


def fan_out_to(*takers):
    """Each target takes the message, or else only a type that is never sent."""
    scenario = deepcopy(scenarios()["fan-out"])
    for executor in scenario["workflow"]["executors"][1:]:
        executor["accepts"] = ["int" if executor["id"] in takers else "str"]
    return scenario


def another_session(spans):
    def moved(trace_id):
        return "f" + trace_id[1:]

    return [
        evolve(s, trace_id=moved(s.trace_id), links=tuple(evolve(k, trace_id=moved(k.trace_id)) for k in s.links))
        for s in spans
    ]


def test_a_last_call_that_upstream_does_not_announce_is_in_doubt_until_it_recurs():
    whole = recorded("fan-out", "python-1.26")
    short = [span for span in whole if span.name != "executor.process c"]
    (doubt,) = diff(short, whole).unchecked
    assert doubt.reason.startswith(
        "only in B, 'c' ran on a message from 'a'. Either they differ in that, or A has lost"
    )
    twice = diff([*short, *another_session(short)], [*whole, *another_session(whole)])
    assert [found.b for found in twice.divergences] == ["'c' ran on a message from 'a'"] * 2


def test_a_live_run_and_our_own_edges_leave_no_doubt():
    right, wrong = fan_out_to("b", "c"), fan_out_to("b")
    spans = our_own(right, "python", "python")
    assert diff(recorded("fan-out", "python-1.26"), our_own(wrong, "python", "python")).divergences
    assert replay(spans, build_workflow(wrong, "python")).comparison.divergences
    extra = deepcopy(scenarios()["no-outgoing-edge"])
    extra["workflow"]["executors"][0]["actions"] *= 2
    with pytest.raises(ParityError):
        assert_alike(
            build_workflow(scenarios()["no-outgoing-edge"], "dotnet"), build_workflow(extra, "python"), inputs=[1]
        )


@pytest.mark.parametrize("api", ["dotnet", "python"])
def test_a_run_whose_trace_was_sampled_out_is_no_difference(api):
    for spans in (recorded("request-twice", "python-1.26"), our_own(scenarios()["request-twice"], api, "python")):
        for trace_id in {span.trace_id for span in spans if span.name.startswith("executor")}:
            if rest := [span for span in spans if span.trace_id != trace_id and span.name != "workflow.build"]:
                result = diff(rest, spans)
                assert (result.alike, result.divergences) == (False, ()), str(result)


def later(spans):
    """Another session, which begins after these have ended."""
    delay = max(span.end_ns for span in spans)
    return [evolve(s, start_ns=s.start_ns + delay, end_ns=s.end_ns + delay) for s in another_session(spans)]


def test_a_whole_branch_that_is_missing_differs_unless_the_export_stops_there():
    whole = recorded("chain", "python-1.26")
    first = next(span for span in whole if span.name == "message.send")
    short = [span for span in whole if span.start_ns < first.start_ns]
    result = diff([*short, *later(whole)], [*whole, *later(whole)])
    assert result.divergences[0].reason == "That is unless A lost every span of this branch."
    assert "or the export of A stops before it" in diff(short, whole).unchecked[0].reason


def windows(spans):
    """What a query leaves of them, for each time at which its window may open or close."""
    for time in sorted({span.start_ns for span in spans})[1:]:
        for part in ([s for s in spans if s.start_ns < time], [s for s in spans if s.start_ns >= time]):
            if any(span.name.startswith("executor") for span in part):
                yield part


@pytest.mark.parametrize("source", [*RELEASES, "dotnet", "python"])
@pytest.mark.parametrize(
    "name", ["fan-out", "loop", "nested", "nested-raises", "request-twice", "raise-beside-sibling"]
)
def test_an_export_that_a_time_window_cut_never_differs(name, source):
    is_ours = source not in RELEASES
    spans = our_own(scenarios()[name], source, "dotnet-1.17") if is_ours else recorded(name, source)
    whole, calls = extract_facts(spans), sum(span.name.startswith("executor") for span in spans)
    for part in windows(spans):
        cut = extract_facts(part)
        for result in (compare_facts(cut, whole), compare_facts(whole, cut)):
            assert not result.divergences, str(result)
            assert not result.alike or calls == sum(span.name.startswith("executor") for span in part)
        if is_ours:
            assert not replay(part, build_workflow(scenarios()[name], source)).comparison.divergences


def test_a_build_span_that_was_lost_beside_others_is_not_passed():
    whole = our_own(scenarios()["chain"], "python", "python")
    others = [span for span in our_own(scenarios()["nested"], "python", "python") if span.name == "workflow.build"]
    lost = [span for span in whole if span.name != "workflow.build"]
    result = diff([*others, *lost], whole)
    assert (result.divergences, "none for this session's workflow" in result.unchecked[0].reason) == ((), True)
    assert diff(lost, whole).not_compared == ("The graphs: A has no whole workflow.build span for it.",)
