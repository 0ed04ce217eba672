"""Every span ends, and telemetry never changes what a workflow does."""

import asyncio
import gc
import subprocess
import sys
import textwrap

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import SpanProcessor, sampling

from tests.telemetry.spans import Spans, events
from tests.twins import Flow, other_tasks, output, run, settle
from twinflow.dotnet import InProcessExecution


async def hang(message, ctx):
    await ctx.output(message)
    await asyncio.Event().wait()


def outcomes(spans):
    return [span.attributes.get("twinflow.outcome") for span in spans]


@pytest.mark.parametrize("profile", ["dotnet", "python"])
async def test_cancellation_ends_and_marks_the_spans(api, profile):
    spans = Spans()
    flow = Flow(api).step("b", hang).step("c", hang).fan_out("a", "bc")
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(flow.run(provider=spans.provider, profile=profile), 0.05)
    assert spans.unended == []
    assert outcomes(spans.named("executor.process")) == [None, "cancelled", "cancelled"]
    assert (outcomes(spans.runs), events(spans.runs[0])) == (["cancelled"], ["workflow.started"])


@pytest.mark.parametrize("last_read", ["started", "superstep_completed", "output"])
async def test_a_stream_that_is_dropped_ends_its_spans(last_read):
    spans = Spans()
    workflow = Flow("python").step("b", hang).edge("a", "b").build(provider=spans.provider)
    async for event in workflow.run(1, stream=True):
        if event.type == last_read:
            break
    await settle()
    assert (spans.unended, outcomes(spans.runs), other_tasks()) == ([], ["cancelled"], set())


async def test_a_reader_that_stops_at_the_failure_still_leaves_it_marked():
    async def fail(message, ctx):
        raise KeyError

    spans = Spans()
    async for event in Flow("python").step("a", fail).build(provider=spans.provider).run(1, stream=True):
        if event.type == "failed":
            break
    assert (spans.unended, outcomes(spans.runs)) == ([], ["failed"])


async def test_no_span_is_current_in_the_reader(api):
    async def slow(message, ctx):
        await ctx.output(message)
        await asyncio.sleep(0)

    workflow = Flow(api).step("b", slow).edge("a", "b").build(provider=Spans().provider)
    if api == "python":
        current = [trace.get_current_span() async for _ in workflow.run(1, stream=True)]
    else:
        async with InProcessExecution.RunStreamingAsync(workflow, 1) as handle:
            current = [trace.get_current_span() async for _ in handle.WatchStreamAsync()]
    assert set(current) == {trace.INVALID_SPAN}
    assert trace.get_current_span() is trace.INVALID_SPAN


@pytest.mark.parametrize("start", [InProcessExecution.RunAsync, InProcessExecution.RunStreamingAsync])
async def test_a_dotnet_session_lasts_until_its_run_is_disposed_or_dropped(start):
    spans = Spans()
    workflow = Flow("dotnet").step("a", output).build(provider=spans.provider)
    disposed, dropped = await start(workflow, 1), await start(workflow, 2)
    await settle()
    assert spans.unended == ["workflow.session"] * 2
    await disposed.DisposeAsync()
    assert spans.unended == ["workflow.session"]
    del dropped
    gc.collect()
    assert spans.unended == []


async def test_a_python_session_span_stays_open_over_requests_and_until_an_explicit_session_closes():
    spans = Spans()
    workflow = Flow("python").ask("a").step("b", output).edge("a", "b").build(provider=spans.provider)
    [request] = (await workflow.run(1)).get_request_info_events()
    assert spans.unended == ["workflow.session"]
    await workflow.cancel_pending_requests([request.request_id])
    assert spans.unended == []
    async with workflow.session("chat") as session:
        [request] = (await session.run(1)).get_request_info_events()
        await session.run(responses={request.request_id: "yes"})
        assert spans.unended == ["workflow.session"]
    assert spans.unended == []
    assert spans.named("workflow.session")[1].attributes["session.id"] == "chat"


def test_spans_end_at_interpreter_exit():
    script = """
        import asyncio, threading
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter
        from twinflow import WorkflowBuilder, executor

        entered = threading.Event()

        @executor
        async def hang(n: int):
            entered.set()
            await asyncio.Event().wait()

        provider = TracerProvider()
        provider.add_span_processor(BatchSpanProcessor(ConsoleSpanExporter(formatter=lambda span: span.name + ",")))
        workflow = WorkflowBuilder(start_executor=hang).with_open_telemetry(tracer=provider).build()
        threading.Thread(target=asyncio.run, args=[workflow.run(1)], daemon=True).start()
        entered.wait()
    """
    done = subprocess.run([sys.executable, "-c", textwrap.dedent(script)], capture_output=True, text=True, check=True)
    assert done.stdout.endswith("executor.process hang,workflow_invoke,workflow.session,")


@pytest.mark.parametrize("hook", ["on_start", "on_end"])
async def test_a_processor_that_raises_changes_nothing_but_is_reported(api, hook, caplog):
    def explode(*arguments, **keywords):
        raise RuntimeError

    spans = Spans()
    spans.provider.add_span_processor(type("Broken", (SpanProcessor,), {hook: explode})())
    ran = await Flow(api).step("d", output).fan_out("a", "bc").join("bc", "d").run(1, provider=spans.provider)
    assert (ran.outputs, ran.outcome) == ([1, 1], "completed")
    assert "RuntimeError" in caplog.text
    assert hook == "on_start" or spans.unended == []


async def test_a_payload_that_misbehaves_becomes_a_placeholder(api):
    class Hostile(dict):
        def items(self):
            raise RuntimeError

    cycle = []
    cycle.append(cycle)
    for payload in (Hostile(a=1), {"cycle": cycle}):
        spans = Spans()
        ran = await Flow(api).step("a", output).run(payload, provider=spans.provider, EnableSensitiveData=True)
        assert ran.outputs[0] is payload
        assert "Unserializable" in spans.one("executor.process").attributes["executor.input"]
        assert spans.unended == []


async def test_an_unsampled_run_asks_the_sampler_once_and_drops_the_users_spans_too(api):
    asked = []

    class Never(sampling.Sampler):
        def should_sample(self, parent_context, trace_id, name, *rest, **more):
            asked.append(name)
            return sampling.SamplingResult(sampling.Decision.DROP)

        def get_description(self):
            return "never"

    spans = Spans(sampler=sampling.ParentBased(Never()))

    async def work(message, ctx):
        spans.provider.get_tracer("app").start_span("query").end()

    await Flow(api).step("b", work).edge("a", "b").run(provider=spans.provider, profile="python")
    assert (asked, spans.all) == (["workflow.build", "workflow.run"], [])


async def test_a_thousand_overlapping_runs_make_a_thousand_separate_traces(api):
    async def pause(n, ctx):
        await asyncio.sleep(0)
        await ctx.send(n)

    spans = Spans()
    flow = Flow(api).step("a", pause).step("b", output).edge("a", "b")
    workflow = flow.build(provider=spans.provider, profile="python", EnableSensitiveData=True)
    results = await asyncio.gather(*(run(workflow, n) for n in range(1000)))
    assert [ran.outputs for ran in results] == [[n] for n in range(1000)]
    inputs_by_trace = {}
    for span in spans.named("executor.process"):
        inputs_by_trace.setdefault(span.context.trace_id, []).append(span.attributes["twinflow.executor.input"])
    assert sorted(inputs_by_trace.values()) == sorted([str(n)] * 2 for n in range(1000))
