"""Nothing is lost on the way to a healthy receiver, and what is lost otherwise is counted."""

import os
import re
import threading
import weakref

import pytest
from opentelemetry import metrics, trace
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceResponse
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from tests.observability.process import listening, run_python
from tests.observability.sdk_logs import logs
from twinflow.observability import _queue, configure_otel_providers, flush_otel_providers


@pytest.fixture(autouse=True)
def _batches_are_not_cut_by_the_clock(no_providers):
    os.environ.update(OTEL_BSP_SCHEDULE_DELAY="600000", OTEL_BLRP_SCHEDULE_DELAY="600000")


def make_spans(count, **attributes):
    tracer = trace.get_tracer("test")
    for _ in range(count):
        tracer.start_span("step", attributes=attributes).end()


class StuckExporter(SpanExporter):
    def __init__(self):
        self.entered, self.released = threading.Event(), threading.Event()

    def export(self, spans):
        self.entered.set()
        self.released.wait()
        return SpanExportResult.SUCCESS


@pytest.fixture
def stuck(monkeypatch):
    monkeypatch.setattr(_queue, "EXIT_STALL_SECONDS", 0.05)
    exporter = StuckExporter()
    yield exporter
    exporter.released.set()


def test_large_records_are_batched_below_grpcs_message_limit():
    text = "🙂" * 10_000
    with listening("grpc") as receiver:
        configure_otel_providers(otlp_endpoint=receiver.endpoint)
        make_spans(300, payload=text)
        for _ in range(300):
            logs.get_logger("test").emit(attributes={"payload": {"nested": [text]}})
        assert flush_otel_providers()
    assert (len(receiver.spans), len(receiver.logs)) == (300, 300)


def test_a_span_that_is_too_large_takes_no_other_with_it(caplog):
    with listening("grpc") as receiver:
        configure_otel_providers(otlp_endpoint=receiver.endpoint)
        make_spans(5)
        make_spans(1, payload="x" * 5_000_000)
        make_spans(5)
        flush_otel_providers()
    assert len(receiver.spans) == 10
    assert "telemetry.lost: 1 spans" in caplog.text


def test_a_producer_that_outruns_encoding_gives_way_to_it(monkeypatch):
    turns = threading.Semaphore(0)

    class Starved(InMemorySpanExporter):
        def export(self, spans):
            turns.acquire()
            return super().export(spans)

    def give_way(seconds):
        assert seconds == 0
        turns.release(10)
        flush_otel_providers()

    monkeypatch.setattr(_queue, "sleep", give_way)
    os.environ.update(OTEL_BSP_MAX_QUEUE_SIZE="100", OTEL_BSP_MAX_EXPORT_BATCH_SIZE="50")
    configure_otel_providers(exporters=[exporter := Starved()])
    make_spans(300)
    turns.release(10)
    assert flush_otel_providers()
    assert len(exporter.get_finished_spans()) == 300


def test_a_stuck_exporter_costs_bounded_memory_and_the_loss_adds_up(stuck, caplog):
    os.environ.update(OTEL_BSP_MAX_QUEUE_SIZE="100")
    configure_otel_providers(exporters=[stuck])
    make_spans(100)
    assert stuck.entered.wait(10)
    make_spans(1000)
    assert not flush_otel_providers(timeout=0.01)
    trace.get_tracer_provider().shutdown()
    first, last = caplog.messages
    assert "1 spans did not reach StuckExporter (1 did not fit in the queue)" in first
    assert "1100 spans did not reach StuckExporter (900 did not fit in the queue, 200 unsent at shutdown)" in last


def test_the_queue_is_bounded_by_size_too(stuck, caplog):
    configure_otel_providers(exporters=[stuck])
    make_spans(1, payload="x" * 1_000_000)
    assert stuck.entered.wait(10)
    make_spans(100, payload="x" * 1_000_000)
    trace.get_tracer_provider().shutdown()
    assert "36 did not fit in the queue" in caplog.messages[-1]


def test_exported_spans_are_let_go():
    class Forgetful(SpanExporter):
        def export(self, spans):
            self.last = weakref.ref(spans[-1])
            return SpanExportResult.SUCCESS

    configure_otel_providers(exporters=[exporter := Forgetful()])
    make_spans(1)
    assert flush_otel_providers()
    assert exporter.last() is None


def test_a_refusal_is_reported(receiver, caplog):
    receiver.mood = "refusing"
    configure_otel_providers(otlp_endpoint=receiver.endpoint, otlp_protocol=receiver.protocol)
    make_spans(3)
    assert not flush_otel_providers()
    trace.get_tracer_provider().shutdown()
    assert f"3 spans did not reach {receiver.endpoint}" in caplog.text


@pytest.mark.parametrize(
    ("emit", "reply", "lost"),
    [
        (lambda: make_spans(1), ExportTraceServiceResponse(partial_success={"rejected_spans": 2}), "2 spans"),
        (
            lambda: logs.get_logger("test").emit(body="text"),
            ExportLogsServiceResponse(partial_success={"rejected_log_records": 2}),
            "2 log records",
        ),
        (
            lambda: metrics.get_meter("test").create_counter("count").add(1),
            ExportMetricsServiceResponse(partial_success={"rejected_data_points": 2}),
            "1 metric collections",
        ),
    ],
    ids=["traces", "logs", "metrics"],
)
def test_records_rejected_inside_a_successful_reply_are_reported(receiver, caplog, emit, reply, lost):
    reply.partial_success.error_message = "too\nold"
    receiver.reply = reply.SerializeToString()
    configure_otel_providers(otlp_endpoint=receiver.endpoint, otlp_protocol=receiver.protocol)
    for _ in range(5):
        emit()
    assert not flush_otel_providers()
    assert re.search(
        rf"{lost} did not reach .* rejected by the receiver\). The receiver said: 'too\\nold'", caplog.text
    )


@pytest.mark.parametrize(
    ("status", "body", "cause"), [(308, b"", "redirects (308)"), (200, b"<!DOCTYPE html><p>Sign in", "a web page")]
)
def test_a_redirect_or_a_web_page_is_no_delivery(http_receiver, caplog, status, body, cause):
    http_receiver.status, http_receiver.reply = status, body
    configure_otel_providers(otlp_endpoint=http_receiver.endpoint, otlp_protocol="http/protobuf")
    make_spans(3)
    assert not flush_otel_providers()
    assert "3 spans did not reach" in caplog.text
    assert cause in caplog.text


ONLY_A_WARNING = ExportTraceServiceResponse(partial_success={"error_message": "use gzip"}).SerializeToString()


@pytest.mark.parametrize("body", [b"OK", b'{"partialSuccess":{}}', ONLY_A_WARNING])
def test_a_reply_that_rejects_nothing_is_a_delivery(http_receiver, body):
    http_receiver.reply = body
    configure_otel_providers(otlp_endpoint=http_receiver.endpoint, otlp_protocol="http/protobuf")
    make_spans(3)
    assert flush_otel_providers()


def close_after_batches_of(seconds, result, monkeypatch, *, holds_last=False):
    """How many of 30 batches are tried before exit gives up, when each takes that long on the queue's clock."""
    now, tried, queued, closed = [1.0], [], threading.Event(), threading.Event()
    monkeypatch.setattr(_queue, "monotonic", lambda: now[0])

    def export(batch):
        queued.wait()
        if holds_last and batch == [29] and closed.wait(30):  # So `close` gets to look at the clock.
            return False
        tried.extend(batch)
        now[0] += seconds
        return result

    queue = _queue.ExportQueue(export, lambda: None, "spans", "the test", _queue.Limits(batch_items=1))
    for number in range(30):
        queue.put(number, 0)
    queue.begin_exit()
    queued.set()
    queue.close()
    closed.set()
    return len(tried)


def test_exit_waits_for_a_receiver_that_keeps_taking_batches(monkeypatch, caplog):
    assert close_after_batches_of(1.5, True, monkeypatch) == 30
    assert "telemetry.lost" not in caplog.text


@pytest.mark.parametrize(("seconds", "result"), [(1.5, False), (20, True)], ids=["failing", "crawling"])
def test_exit_does_not_wait_out_a_failing_or_crawling_receiver(monkeypatch, caplog, seconds, result):
    assert close_after_batches_of(seconds, result, monkeypatch, holds_last=True) < 30
    assert "unsent at shutdown" in caplog.messages[-1]


def test_an_exporter_that_raises_is_reported_and_tried_again(caplog):
    class Flaky(InMemorySpanExporter):
        def export(self, spans):
            self.export = super().export
            raise OSError("disk full")

    configure_otel_providers(exporters=[exporter := Flaky()])
    make_spans(2)
    assert not flush_otel_providers()
    make_spans(1)
    assert flush_otel_providers()
    assert len(exporter.get_finished_spans()) == 1
    assert "2 failed with OSError in the exporter" in caplog.text


def test_links_that_the_applications_provider_drops_are_reported(caplog):
    trace.set_tracer_provider(TracerProvider(shutdown_on_exit=False))
    configure_otel_providers(exporters=[InMemorySpanExporter()])
    tracer = trace.get_tracer("test")
    tracer.start_span("join", links=[trace.Link(tracer.start_span("send").get_span_context())] * 130).end()
    assert "span 'join' lost 2 links" in caplog.text


EMIT_AND_EXIT = """
    from opentelemetry import metrics, trace
    from tests.observability.sdk_logs import logs
    from twinflow.observability import _queue, configure_otel_providers

    _queue.EXIT_STALL_SECONDS = {stall}
    configure_otel_providers()
    trace.get_tracer("test").start_span("a span").end()
    metrics.get_meter("test").create_counter("a.counter").add(1)
    logs.get_logger("test").emit(body="a record")
"""


def test_exit_flushes_every_signal_once(receiver):
    done = run_python(EMIT_AND_EXIT.format(stall=30), receiver.environment)
    assert [len(bodies) for bodies in receiver.bodies.values()] == [1, 1, 1]
    assert (done.stdout, done.stderr) == ("", "")


def test_exit_gives_up_on_a_hanging_receiver_and_says_so(receiver):
    receiver.mood = "hanging"
    # The exporter itself would wait for longer than `run_python` does.
    done = run_python(EMIT_AND_EXIT.format(stall=0.1), receiver.environment | {"OTEL_EXPORTER_OTLP_TIMEOUT": "600"})
    lost = re.findall(r"telemetry.lost: 1 ([a-z ]+) did not reach", done.stderr)
    assert sorted(lost) == ["log records", "metric collections", "spans"]


def test_a_forked_child_exports_its_own_spans_only(http_receiver):
    source = """
        import os, sys
        from opentelemetry import trace
        from twinflow.observability import configure_otel_providers

        configure_otel_providers()
        trace.get_tracer("test").start_span("before").end()
        child = os.fork()
        trace.get_tracer("test").start_span("parent" if child else "child").end()
        if child:
            os.waitpid(child, 0)
    """
    if not hasattr(os, "fork"):
        pytest.skip("This platform cannot fork.")
    run_python(source, http_receiver.environment)
    assert sorted(span.name for span in http_receiver.spans) == ["before", "child", "parent"]
