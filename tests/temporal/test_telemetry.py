import asyncio
import logging
import time
from collections import Counter

import pytest
from opentelemetry import metrics
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import SpanProcessor
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF
from temporalio.client import WorkflowHistory
from temporalio.worker import Replayer

from tests.observability.process import unconfigured
from tests.temporal.cluster import assert_same_trace, error_of, id_of
from tests.twins import Flow, output, run
from twinflow.temporal._session import SessionWorkflow
from twinflow.temporal._worker import SANDBOX
from twinflow.testing import SpanCapture


def approval(api, capture, profile=None, **options):
    flow = (
        Flow(api, name="approval").ask("ask").step("end", output, str).fan_out("a", ["ask", "lost"]).edge("ask", "end")
    )
    return flow.build(provider=capture.tracer_provider, profile=profile or api, **options)


async def approve_across_workers(cluster, workflow):
    """The second worker has to replay the session."""
    session_id = (await cluster.run(workflow)).session_id
    async with cluster.serving(workflow) as client:
        later = client.get(session_id)
        await later.respond({id_of((await later.pending_requests())[0]): "yes"})
        await later.result()
    return session_id


def counts_of(reader):
    found = Counter()
    for metric in reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics:
        for point in metric.data.data_points:
            found[metric.name, *sorted(point.attributes.items())] += getattr(point, "count", None) or point.value
    return +found


async def test_replay_emits_no_span_metric_or_log_twice(cluster, api, caplog):
    caplog.set_level(logging.INFO, "twinflow")

    async def measure(play):
        with unconfigured():
            capture, reader = SpanCapture(), InMemoryMetricReader()
            metrics.set_meter_provider(MeterProvider([reader], shutdown_on_exit=False))
            caplog.clear()
            await play(approval(api, capture))
            return capture.spans, counts_of(reader), Counter(r.event for r in caplog.records if r.name == "twinflow")

    async def on_temporal(workflow):
        session_id = await approve_across_workers(cluster, workflow)
        (events,) = await cluster.executions(session_id)
        await Replayer(workflows=[SessionWorkflow], workflow_runner=SANDBOX).replay_workflow(
            WorkflowHistory(session_id, events)
        )

    local_spans, *local = await measure(lambda workflow: run(workflow, 1, ["yes"]))
    spans, *remote = await measure(on_temporal)
    assert_same_trace(local_spans, spans)
    assert remote == local
    assert remote[1]["message.lost"] == remote[1]["request.answered"] == 1


@pytest.mark.parametrize(("api", "profile"), [("python", "dotnet"), ("dotnet", "python-1.26")])
async def test_a_run_sits_under_its_callers_span_and_holds_its_children_in_time(cluster, api, profile):
    local, remote = SpanCapture(), SpanCapture()
    with local.tracer_provider.get_tracer("web").start_as_current_span("POST"):
        await run(approval(api, local, profile), 1, ["yes"])
    with remote.tracer_provider.get_tracer("web").start_as_current_span("POST"):
        await approve_across_workers(cluster, approval(api, remote, profile))
    assert_same_trace(local.spans, remote.spans)
    by_key = {span.key: span for span in remote.spans}
    for span in remote.spans:
        if span.name.startswith(("executor.process", "workflow_invoke", "invoke_workflow")):
            parent = by_key[span.parent_key]
            assert parent.start_ns <= span.start_ns <= span.end_ns <= parent.end_ns
        assert all(span.start_ns <= event.time_ns <= span.end_ns for event in span.events)


@pytest.mark.parametrize("is_on", [False, True])
async def test_sensitive_data_appears_only_when_asked_for(cluster, api, caplog, is_on):
    async def leak(text, ctx):
        raise ValueError(text)

    caplog.set_level(logging.INFO)
    capture = SpanCapture()
    flow = Flow(api).step("b", leak).chain("a", "b")
    workflow = flow.build(provider=capture.tracer_provider, profile=api, EnableSensitiveData=is_on)
    assert str(await error_of(cluster.run(workflow, "hush" * 2))) == "hush" * 2
    assert ("hushhush" in repr(capture.spans)) is is_on
    assert ("hushhush" in caplog.text) is is_on


async def test_an_unsampled_run_has_no_spans(cluster, api):
    capture = SpanCapture(ALWAYS_OFF)
    await approve_across_workers(cluster, approval(api, capture))
    assert capture.started == []


async def test_a_cancelled_run_ends_every_span(cluster):
    started, capture = asyncio.Event(), SpanCapture()

    async def hang(number, ctx):
        started.set()
        await asyncio.Event().wait()

    async with cluster.serving(Flow("dotnet").step("a", hang).build(provider=capture.tracer_provider)) as client:
        running = await client.start(1)
        await started.wait()
        await running.cancel()
        await running.result()
    assert not capture.unended
    assert capture.named("workflow.session")
    for name in ("workflow_invoke", "executor.process"):
        assert [span.attributes["twinflow.outcome"] for span in capture.named(name)] == ["cancelled"]


async def test_a_stuck_exporter_does_not_stop_a_run(cluster):
    class Stuck(SpanProcessor):
        is_stuck = True

        def force_flush(self, timeout_millis=30_000):
            while self.is_stuck:
                time.sleep(0.01)
            return True

    capture, processor = SpanCapture(), Stuck()
    capture.tracer_provider.add_span_processor(processor)
    try:
        result = await cluster.run(
            Flow("python").step("c", output).chain("a", "b", "c").build(provider=capture.tracer_provider)
        )
    finally:
        processor.is_stuck = False
    assert result.outputs == [1]
