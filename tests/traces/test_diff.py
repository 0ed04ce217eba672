import pytest
from attrs import evolve

from tests.traces.recorded import changed, real, recorded, recordings, scenarios
from twinflow.traces import diff

ALIKE = ["chain-named", "diamond-sensitive", "fan-in-never-completes", "nested", "request-answered", "switch-second"]


def both(scenario):
    return recorded(scenario, "dotnet-1.17"), recorded(scenario, "python-1.26")


@pytest.mark.parametrize("name", ALIKE)
def test_the_real_pairs_are_alike(name):
    dotnet, python = real(f"dotnet-{name}"), real(f"python-{name}")
    for result in (diff(dotnet, python), diff(python, dotnet)):
        assert result.alike, result
        assert result.facts_compared >= 5


def test_a_failure_that_dotnet_cannot_show_is_explained_and_not_passed():
    result = diff(real("dotnet-raise-later"), real("python-raise-later"))
    assert not result.alike
    assert [(d.cause, d.a, d.b) for d in result.differences] == [("hidden", None, "'b' failed with RuntimeError")]
    assert ".NET trace shows no failures" in str(result)


@pytest.mark.parametrize("before", ["dotnet-1.17", "python-1.26"])
@pytest.mark.parametrize("after", ["dotnet-1.17", "python-1.23"])
def test_a_changed_condition_is_the_first_divergence(before, after):
    first = diff(recorded("condition-true", before), recorded("condition-false", after)).divergences[0]
    assert (first.cause, first.step) == ("behaviour", 1)
    assert first.a == "the edge from 'a' to 'b' delivered a message"
    assert first.b == "the edge from 'a' to 'b' dropped a message as its condition was false"


def test_a_changed_switch():
    result = diff(recorded("switch-first", "dotnet-1.17"), recorded("switch-second", "python-1.26"))
    assert {(d.a, d.b) for d in result.divergences} == {
        ("'b' ran on a message from 'a'", None),
        (None, "'c' ran on a message from 'a'"),
    }


def test_recordings_are_alike_unless_the_runtimes_did_different_things():
    def has_typed_join(scenario):
        workflow = scenarios()[scenario]["workflow"]
        joined = {edge["to"] for edge in workflow["edges"] if edge["kind"] == "fan_in"}
        return any(e["id"] in joined and len(e.get("accepts", ())) < 3 for e in workflow["executors"])

    alike = 0
    for scenario in recordings("dotnet-1.17").keys() & recordings("python-1.26").keys():
        dotnet, python = recordings("dotnet-1.17")[scenario], recordings("python-1.26")[scenario]
        ran = [{e["executor"] for e in r["events"] if "invoked" in e["type"].lower()} for r in (dotnet, python)]
        result = diff(*both(scenario))
        alike += result.alike
        if scenario.startswith("nested") or dotnet["run_error"] or python["run_error"] or python["build_error"]:
            continue
        if ran[0] != ran[1] and not scenarios()[scenario].get("options"):
            assert not result.alike, scenario
        elif sorted(map(str, dotnet["outputs"])) == sorted(map(str, python["outputs"])) and not has_typed_join(
            scenario
        ):
            assert result.alike, f"{scenario}: {result}"
    assert alike > 135


@pytest.mark.parametrize(
    ("scenario", "reason"),
    [
        ("request-answered", "wrapper"),
        ("type-mismatch-and-condition-false", "condition before the type"),
        ("raise-after-send", "failing superstep"),
    ],
)
def test_known_differences_are_set_apart(scenario, reason):
    result = diff(*both(scenario))
    known = [found for found in result.differences if found.cause != "hidden"]
    assert known
    assert all(found.cause == "runtime" and reason in found.reason for found in known)
    assert not result.identical


def test_within_one_runtime_no_difference_is_excused():
    spans = recorded("condition-false", "python-1.26")
    other = changed(
        spans, "edge_group.process SingleEdgeGroup", {"edge_group.delivery_status": "dropped type mismatch"}
    )
    assert not diff(spans, other).alike


def test_a_run_that_went_on_is_not_excused_by_a_hidden_failure():
    result = diff(recorded("chain", "dotnet-1.17"), recorded("raise-first", "python-1.26"))
    assert "behaviour" in {found.cause for found in result.divergences}


def test_executor_ids_can_be_mapped():
    python = real("python-diamond-sensitive")
    renamed = changed(python, "executor.process d", {"executor.id": "total"}, rename="executor.process total")
    renamed = [span for span in renamed if span.name != "workflow.build"]
    dotnet = real("dotnet-diamond-sensitive")
    assert not diff(dotnet, renamed).alike
    assert diff(dotnet, renamed, rename={"d": "total"}).alike


def test_a_renamed_class_is_spelling_but_another_builtin_is_not():
    spans = recorded("payload-Order", "python-1.26")
    assert [d.cause for d in diff(spans, changed(spans, "message.send", {"message.type": "Sale"})).differences] == [
        "spelling"
    ]
    spans = real("python-chain-named")
    assert not diff(spans, changed(spans, "message.send", {"message.type": "float"})).alike


def test_sessions_are_paired_whatever_their_order():
    def later(spans):
        return [evolve(span, start_ns=span.start_ns + 10**15, end_ns=span.end_ns + 10**15) for span in spans]

    dotnet = [*real("dotnet-switch-second"), *later(real("dotnet-nested"))]
    assert diff(dotnet, [*real("python-nested"), *later(real("python-switch-second"))]).alike
    sampled = diff(dotnet, real("python-nested"))
    assert (sampled.alike, sampled.divergences) == (False, ())
    assert [(lone.session, lone.reason) for lone in sampled.unchecked] == [(1, "B has no session to compare it with")]


def test_an_input_that_dotnet_ignored_is_not_passed():
    result = diff(recorded("input-type-mismatch", "dotnet-1.17"), recorded("single", "python-1.26"))
    assert [(found.cause, found.b) for found in result.divergences if found.topic != "graph"] == [
        ("hidden", "executors ran")
    ]


def test_spans_that_were_off_are_noted():
    result = diff(*both("diamond-DisableExecutorProcess"))
    assert result.alike
    assert "A has no executor spans" in str(result)
