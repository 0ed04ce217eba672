"""Real runs, under both APIs, to a real OTLP receiver."""

import os
import re
from pathlib import Path

import pytest
from opentelemetry import trace

from tests.observability.process import listening, run_python
from tests.observability.receiver import Receiver
from tests.observability.workflows import chain, diamond, fail, finish, forward
from twinflow.observability import _queue, configure_otel_providers, flush_otel_providers
from twinflow.profiles import PROFILES

CANARY = "canary-" + "7f3a"


def export_to(receiver, **settings):
    configure_otel_providers(otlp_endpoint=receiver.endpoint, otlp_protocol=receiver.protocol, **settings)


async def test_all_three_signals_arrive_and_share_their_ids(api, receiver):
    export_to(receiver)
    await api.run(chain(api, forward, finish, name="orders"), "x")
    assert flush_otel_providers()
    (run,) = [span for span in receiver.spans if span.name == "workflow.run"]
    assert [(log.event_name, log.trace_id, log.span_id) for log in receiver.logs] == [
        ("run.started", run.trace_id, run.span_id),
        ("run.ended", run.trace_id, run.span_id),
    ]
    (duration,) = receiver.metrics["gen_ai.invoke_workflow.duration"].histogram.data_points
    assert (duration.count, duration.exemplars[0].span_id) == (1, run.span_id)


async def test_a_burst_of_30_000_spans_arrives_whole(api, caplog):
    async def count_down(number, ctx):
        if number:
            await ctx.send(number - 1)

    loop = api.step("loop", count_down)
    with listening("grpc" if api.name == "dotnet" else "http/protobuf") as receiver:
        export_to(receiver)
        await api.run(api.build(loop, [(loop, loop)]), 9_999)
        assert flush_otel_providers()
    # Three for each step, but the last sends nothing; then the build and the run.
    assert len({span.span_id for span in receiver.spans}) == len(receiver.spans) == 30_001
    assert not caplog.records


async def test_a_fan_in_of_500_keeps_its_links(api, http_receiver):
    export_to(http_receiver)
    await api.run(diamond(api, 500), "x")
    assert flush_otel_providers()
    spans = http_receiver.spans
    workers = {span.span_id for span in spans if span.name.startswith("executor.process worker")}
    sends = {span.span_id for span in spans if span.name == "message.send" and span.parent_span_id in workers}
    assert len(sends) == 500
    assert {link.span_id for span in spans if span.name == "executor.process join" for link in span.links} == sends
    assert {link.span_id for link in max(spans, key=lambda span: len(span.links)).links} == sends


async def test_a_hanging_receiver_does_not_hold_up_a_run(api, receiver, caplog, monkeypatch):
    monkeypatch.setattr(_queue, "EXIT_STALL_SECONDS", 0.01)
    os.environ["OTEL_BSP_MAX_QUEUE_SIZE"] = "10"
    receiver.mood = "hanging"
    export_to(receiver, otlp_timeout=600)
    assert (await api.run(diamond(api, 20), "x")).outputs
    assert "did not fit in the queue" in caplog.text


async def scatter_the_canary(api):
    """It goes into payloads, state, a request, an answer, a checkpoint, and errors of handlers and conditions."""

    async def store(value, ctx):
        await ctx.store(value, {value: value})
        await ctx.send(value)

    async def log_and_fail(value, ctx):
        try:
            await fail(value, ctx)
        except ValueError as error:
            ctx.logger.exception("giving up", cause=error, causes=[error])
            raise

    def condition(value):
        raise KeyError(value)

    run = await api.run(chain(api, store, "ask", store, log_and_fail), CANARY, checkpoints=True)
    await run.answer(CANARY)
    first, second = api.step("first", forward), api.step("second", finish)
    runs = [
        run,
        await api.run(api.build(first, [(first, second, condition)]), CANARY),
        await api.run(api.build(api.nested("host", chain(api, fail))), CANARY),
    ]
    assert all(run.error for run in runs)
    await api.run(chain(api, forward), CANARY)  # A lost message.
    assert flush_otel_providers()


@pytest.mark.parametrize("profile", PROFILES)
async def test_by_default_no_exported_byte_holds_the_canary(api, http_receiver, profile):
    export_to(http_receiver, profile=profile)
    await scatter_the_canary(api)
    assert trace.get_tracer_provider().queues, "This is the quick path."
    assert all(http_receiver.bodies.values())
    assert {"run.failed", "message.lost", "request.answered"} <= {log.event_name for log in http_receiver.logs}
    assert CANARY.encode() not in http_receiver.exported_bytes


async def test_with_sensitive_data_on_the_canary_shows(api, http_receiver):
    export_to(http_receiver, enable_sensitive_data=True)
    await scatter_the_canary(api)
    shown = {signal for signal, bodies in http_receiver.bodies.items() if CANARY.encode() in b"".join(bodies)}
    assert shown == {"traces", "logs"}


async def test_text_that_is_not_unicode_loses_no_batch(api, http_receiver):
    export_to(http_receiver, enable_sensitive_data=True)
    await api.run(chain(api, fail), "caf\udce9.txt")
    assert flush_otel_providers()
    assert {span.status.message for span in http_receiver.spans} == {"", "cannot take caf?.txt"}


def test_a_session_left_open_at_exit_is_exported(http_receiver):
    source = """
        import asyncio
        from twinflow.dotnet import InProcessExecution, RequestPort, WorkflowBuilder
        from twinflow.observability import configure_otel_providers

        async def main():
            return await InProcessExecution.RunAsync(WorkflowBuilder(RequestPort.Create(str, str, "ask")).Build(), "?")

        configure_otel_providers(profile="dotnet")
        run = asyncio.run(main())
        configure_otel_providers(enable_console_exporters=True)
    """
    assert run_python(source, http_receiver.environment).stderr == ""
    assert "workflow.session" in [span.name for span in http_receiver.spans]


ROOT = Path(__file__).parents[2]


def test_the_manuals_examples_of_export_run():
    """The doc tests share one process, so they cannot run a block that installs a provider."""
    manual = (ROOT / "docs/export.md").read_text(encoding="utf-8")
    to_an_endpoint, to_an_exporter, _ = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
    assert run_python(to_an_exporter).stderr == ""
    with Receiver("grpc") as receiver:
        set_up, replaced = re.subn("http://localhost:4317", receiver.endpoint, to_an_endpoint)
        assert replaced == 1
        assert run_python(set_up + to_an_exporter).stderr == ""
    assert "executor.process shout" in [span.name for span in receiver.spans]
    assert "twinflow.runs" in receiver.metrics
    assert receiver.logs
    assert {resource["service.name"] for resource in receiver.resources} == {"orders"}


def test_the_manual_lists_every_metric_and_event():
    sources = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "src/twinflow").rglob("*.py"))
    metrics = re.findall(r'(?:seconds\(|observe\(\s*\w+, )"(\w+\.[\w.]+)"', sources)
    events = re.findall(r'(?:\.event\(\s*[A-Z]+,|log_notice\(|\.hint\([^"]*?,)\s*"([a-z_.]+)"', sources)
    events += re.findall(r'\((?:INFO|WARNING), "([a-z_.]+)"\)', sources)
    manual = (ROOT / "docs/metrics-and-logs.md").read_text(encoding="utf-8")
    assert set(re.findall(r"^\| `(\w+\.[\w.]+)` \|", manual, re.MULTILINE)) == {
        *metrics,
        *events,
        "telemetry.lost",
        "telemetry.delayed",
    }
