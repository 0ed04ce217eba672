import asyncio
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry import trace

from tests.testing.examples import chain, direct, scenario, send, step
from twinflow import testing
from twinflow.profiles import UnknownProfileError
from twinflow.testing import SpanCapture, build_workflow, capture_spans, play


async def test_a_workflow_with_no_telemetry_is_traced_inside_the_block_only():
    provider = trace.get_tracer_provider()
    with capture_spans() as capture:
        workflow = build_workflow(chain(), "python")
        await workflow.run(1)
    await workflow.run(1)
    assert [span.name for span in capture.spans[:2]] == ["workflow.build", "workflow.run"]
    assert [span.name for span in capture.named("executor.process")] == ["executor.process a", "executor.process b"]
    assert capture.named("executor") == []
    assert [run.outcome for run in capture.facts.runs] == ["completed"]
    assert trace.get_tracer_provider() is provider
    capture.clear()
    assert capture.started == []


async def test_a_workflow_keeps_its_own_setting_except_for_what_is_given():
    own = SpanCapture()
    options = {"DisableMessageSend": True, "DisableWorkflowBuild": True}
    workflow = build_workflow(chain(options=options), "dotnet", profile="dotnet", tracer_provider=own.tracer_provider)
    with capture_spans() as kept:
        await play(workflow, 1)
    with capture_spans("python-1.26", disable_edge_group_process=True) as changed:
        await play(workflow, 1)
    assert own.started == []
    assert (len(kept.named("workflow_invoke")), kept.named("message.send")) == (1, [])
    assert [span.name for span in changed.spans] == ["invoke_workflow", "executor.process a", "executor.process b"]


async def test_captures_in_concurrent_tasks_stay_apart():
    workflow = build_workflow(scenario([step("a", {"do": "pause", "ticks": 2})]), "python")

    async def inputs_seen(value):
        with capture_spans("dotnet", enable_sensitive_data=True) as capture:
            await workflow.run(value)
        return [span.attributes["executor.input"] for span in capture.named("executor.process")]

    assert await asyncio.gather(inputs_seen(1), inputs_seen(2)) == [["1"], ["2"]]


async def test_the_session_of_a_waiting_run_is_unended():
    ask = {"id": "ask", "kind": "request", "request": "int", "response": "int"}
    workflow = build_workflow(scenario([step("a", send()), ask], [direct("a", "ask")]), "python")
    with capture_spans("dotnet") as capture:
        result = await workflow.run(1)
    assert [span.name for span in capture.unended] == ["workflow.session"]
    assert capture.named("workflow.session") == []
    await workflow.session(result.session_id).close()
    assert capture.unended == []


def test_ids_do_not_repeat_from_one_hypothesis_example_to_the_next():
    capture = SpanCapture()

    @given(st.booleans())
    def start_a_span(_):
        capture.tracer_provider.get_tracer("test").start_span("work").end()

    start_a_span()
    assert len({span.key for span in capture.spans}) == 2


def test_a_bad_profile_or_option_is_refused_at_once():
    with pytest.raises(UnknownProfileError, match="python-classic"), capture_spans("pyton"):
        pass
    with pytest.raises(TypeError, match="disable_everything"), capture_spans(disable_everything=True):
        pass


async def test_the_fixture_captures_an_async_test(workflow_spans):
    await play(build_workflow(chain(), "dotnet"), 1)
    assert len(workflow_spans.named("executor.process")) == 2


def test_the_plugin_loads_no_heavy_library():
    code = "import sys, twinflow.testing._pytest; print({'hypothesis', 'opentelemetry'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_every_export_loads():
    assert all(getattr(testing, name).__name__ == name for name in testing.__all__)
    assert not hasattr(testing, "nothing")
