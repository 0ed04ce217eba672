"""A receiver that is busy, slow, absent for a while or strict about size loses nothing."""

import os
import threading
import time

import pytest
from opentelemetry import metrics, trace

from tests.observability.process import listening
from tests.observability.receiver import Receiver
from tests.observability.sdk_logs import logs
from tests.observability.workflows import diamond
from twinflow.observability import _queue, _sender, _transports, configure_otel_providers, flush_otel_providers

PROTOCOLS = pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])


@pytest.fixture(autouse=True)
def _batches_are_not_cut_by_the_clock(no_providers):
    os.environ.update(OTEL_BSP_SCHEDULE_DELAY="600000", OTEL_BLRP_SCHEDULE_DELAY="600000")


def flush_until(condition):
    while not condition():
        flush_otel_providers(0.01)


def export_to(receiver, **settings):
    configure_otel_providers(otlp_endpoint=receiver.endpoint, otlp_protocol=receiver.protocol, **settings)


def make_spans(count, name="step"):
    for _ in range(count):
        trace.get_tracer("test").start_span(name).end()


@PROTOCOLS
async def test_a_request_that_is_too_large_is_split(api, protocol, caplog):
    with listening(protocol, most_bytes=4000) as receiver:
        export_to(receiver)
        await api.run(diamond(api, 30), "x")
        make_spans(50)
        for number in range(200):
            logs.get_logger("test").emit(body=f"record {number}")
            metrics.get_meter("test").create_counter("count").add(1, {"number": number})
        flush_otel_providers()
        assert (
            len({span.span_id for span in receiver.spans})
            == len(receiver.spans)
            == {"python": 146, "dotnet": 175}[api.name]
        )
        assert (len(receiver.logs), len(receiver.points("count"))) == (202, 200)
        assert len(receiver.points("twinflow.executor.duration")) == 32
    # The definition alone is over the limit.
    assert "workflow.build" not in [span.name for span in receiver.spans]
    assert caplog.text.count("telemetry.lost") == caplog.text.count("telemetry.lost: 1 spans") == 1


def test_a_busy_receiver_gets_everything_once_and_is_given_more_time_after_each_try(receiver, caplog):
    receiver.busy_for = 3
    export_to(receiver)
    make_spans(5)
    began = time.monotonic()
    assert flush_otel_providers()
    assert time.monotonic() - began > 0.45
    assert (len(receiver.spans), receiver.attempts) == (5, 4)
    assert "telemetry.lost" not in caplog.text


def test_an_outage_of_15_seconds_at_exit_loses_nothing(http_receiver, monkeypatch, caplog):
    http_receiver.busy_for = 15
    for module in (_queue, _sender):  # Each try takes a second on their clock.
        monkeypatch.setattr(module, "monotonic", lambda: 1.0 + http_receiver.attempts)
    monkeypatch.setattr(_sender, "_LONGEST_PAUSE", 0.02)
    export_to(http_receiver)
    make_spans(5)
    trace.get_tracer_provider().shutdown()
    assert (len(http_receiver.spans), http_receiver.attempts) == (5, 16)
    assert "telemetry.delayed: traces cannot be sent" in caplog.text
    assert "telemetry.lost" not in caplog.text


def test_a_request_that_times_out_is_sent_again(receiver):
    receiver.mood = "hanging"
    export_to(receiver, otlp_timeout=0.3)
    make_spans(5)
    flush_until(lambda: receiver.attempts)
    receiver.mood = "healthy"
    assert flush_otel_providers()
    assert len({span.span_id for span in receiver.spans}) == 5


def test_frequent_collections_outlast_an_outage(http_receiver):
    http_receiver.mood = "unavailable"
    export_to(http_receiver)
    counter = metrics.get_meter("test").create_counter("count")
    for _ in range(40):
        counter.add(1)
        flush_otel_providers(0)
    http_receiver.mood = "healthy"
    assert flush_otel_providers()
    assert [point.as_int for _, point in http_receiver.points("count")] == [*range(1, 41), 40]


@PROTOCOLS
def test_a_receiver_that_restarts_gets_what_was_made_meanwhile(protocol):
    with Receiver(protocol) as before:
        export_to(before)
        make_spans(1)
        assert flush_otel_providers()
    make_spans(2)
    assert not flush_otel_providers(0.3)
    with listening(protocol, port=before.port) as after:
        assert flush_otel_providers()
    assert (len(before.spans), len(after.spans)) == (1, 2)


@PROTOCOLS
def test_exit_does_not_wait_long_for_a_receiver_that_is_gone(protocol, monkeypatch, caplog):
    monkeypatch.setattr(_queue, "EXIT_ABSENT_SECONDS", 0.3)
    monkeypatch.setattr(_queue, "EXIT_STALL_SECONDS", 600)
    with Receiver(protocol) as gone:
        export_to(gone)
    make_spans(2)
    began = time.monotonic()
    trace.get_tracer_provider().shutdown()
    assert time.monotonic() - began < _queue.EXIT_SECONDS / 2
    assert "2 unsent at shutdown" in caplog.text


def test_a_request_that_never_gets_through_is_given_up(http_receiver, monkeypatch, caplog):
    monkeypatch.setattr(_sender, "RETRY_SECONDS", 0.1)
    http_receiver.mood = "unavailable"
    export_to(http_receiver)
    make_spans(2)
    assert not flush_otel_providers()
    assert "(2 refused or undeliverable). The cause: 'HTTP 503" in caplog.text


def test_retry_after_is_seconds_or_a_date():
    soon = time.strftime("%a, %d %b %Y %H:%M:%S GMT", time.gmtime(time.time() + 600))
    assert [_transports._retry_after(text) for text in ("7", "", "soon")] == [7, 0, 0]
    assert 500 < _transports._retry_after(soon) <= 600


def test_a_span_that_cannot_be_encoded_takes_no_other_with_it(http_receiver, caplog):
    export_to(http_receiver)
    make_spans(4)
    make_spans(1, "caf\udce9")
    make_spans(4)
    assert not flush_otel_providers()
    assert len(http_receiver.spans) == 8
    assert "1 could not be encoded" in caplog.text


def test_a_full_queue_never_makes_the_producer_wait(http_receiver, monkeypatch, caplog):
    os.environ["OTEL_BSP_MAX_QUEUE_SIZE"] = "10"
    export_to(http_receiver)
    make_spans(5)
    assert flush_otel_providers()
    http_receiver.mood = "unavailable"
    waits, wait = [], threading.Condition.wait
    with monkeypatch.context() as patch:
        patch.setattr(threading.Condition, "wait", lambda *given: waits.append(threading.get_ident()) or wait(*given))
        make_spans(100)
    http_receiver.mood = "healthy"
    assert "did not fit in the queue" in caplog.text
    assert threading.get_ident() not in waits


def test_a_long_pause_that_the_receiver_asks_for_is_logged_and_kept_until_exit(caplog):
    with listening("http/protobuf") as receiver:
        receiver.busy_for, receiver.retry_after = 1, "45"
        export_to(receiver)
        make_spans(5)
        flush_until(lambda: "telemetry.delayed" in caplog.text)
        assert not flush_otel_providers(0.3)
        assert receiver.attempts == 1
    assert len(receiver.spans) == 5
    assert "telemetry.delayed: traces cannot be sent" in caplog.text


def test_what_is_unsent_at_exit_is_reported_with_its_cause(monkeypatch, caplog):
    monkeypatch.setattr(_queue, "EXIT_STALL_SECONDS", 0.5)
    with listening("http/protobuf", mood="unavailable") as receiver:
        export_to(receiver)
        make_spans(5)
        flush_until(lambda: receiver.attempts > 1)
    assert "(5 unsent at shutdown). The cause: 'HTTP 503 Service Unavailable'" in caplog.text


def test_a_queue_that_has_gone_idle_does_not_wait_out_its_delay(monkeypatch):
    monkeypatch.setattr(_queue, "_LOOKS_PER_DELAY", 60_000)
    exported = threading.Event()
    limits = _queue.Limits(delay_seconds=600)
    queue = _queue.ExportQueue(lambda _: exported.set() or True, bool, "spans", "a test", limits)
    queue.put("span", 1)
    assert exported.wait(30)
    queue.close()
