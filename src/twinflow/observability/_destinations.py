"""Adapters that put each signal's exporter behind an `ExportQueue`."""

import logging
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor

from twinflow._telemetry.process import before_recording, notice_fork
from twinflow._telemetry.providers import logs_module
from twinflow.observability._environment import read_number
from twinflow.observability._otlp import Signal
from twinflow.observability._queue import ExportQueue, Limits
from twinflow.observability._sender import OtlpSender

if TYPE_CHECKING:
    from opentelemetry.sdk import logs as sdk_logs
else:
    sdk_logs = logs_module("opentelemetry.sdk.{_}logs")

_logger = logging.getLogger("twinflow.export")

# What encoding adds to the text of a record, of a link or event, and of an attribute.
_RECORD_SIZE, _PART_SIZE, _VALUE_SIZE = 128, 48, 32
_NOUNS = {"traces": "spans", "metrics": "metric collections", "logs": "log records"}
# Each request has to win the interpreter's lock back several times, so only large ones keep up with a busy workflow.
_OTLP_LIMITS = Limits(batch_items=8192, batch_size=3_000_000)


class Destination:
    """An exporter of any signal, and its queue."""

    def __init__(self, signal: Signal, exporter: Any, label: str) -> None:
        self.exporter = exporter
        self.is_otlp = isinstance(exporter, OtlpSender)
        self.queue: ExportQueue[Any] = ExportQueue(
            self._export,
            exporter.shutdown,
            _NOUNS[signal],
            label,
            limits_of(signal, _OTLP_LIMITS if self.is_otlp else Limits()),
            lambda: exporter.retry_cause if self.is_otlp else None,
        )
        if self.is_otlp:
            exporter.is_exiting = self.queue.is_exiting

    def _export(self, batch: Any) -> bool:
        # Each signal has an enumeration of results of its own.
        return getattr(self.exporter.export(batch), "name", None) != "FAILURE"

    def force_flush(self, timeout_millis: float = 30_000) -> bool:
        notice_fork()
        return self.queue.flush(timeout_millis / 1000)

    def shutdown(self, timeout_millis: float = 30_000, **_: Any) -> None:
        notice_fork()
        self.queue.close()


class SpanDestination(Destination, SpanProcessor):
    def __init__(self, exporter: Any, label: str) -> None:
        super().__init__("traces", exporter, label)
        self._warned_of_links = False

    def on_end(self, span: ReadableSpan) -> None:
        if span.context is None or not span.context.trace_flags.sampled:
            return
        before_recording()
        size = _RECORD_SIZE + _size_of_attributes(span.attributes) + _PART_SIZE * len(span.links)
        for event in span.events:
            size += _PART_SIZE + _size_of_attributes(event.attributes)
        self.queue.put(span, size)
        if span.dropped_links and not self._warned_of_links:
            self._warned_of_links = True
            _logger.warning(
                "telemetry.lost: span %r lost %d links. Raise OTEL_SPAN_LINK_COUNT_LIMIT, or the provider's max_links.",
                span.name,
                span.dropped_links,
            )


class LogDestination(Destination, sdk_logs.LogRecordProcessor):
    def __init__(self, exporter: Any, label: str) -> None:
        super().__init__("logs", exporter, label)

    def on_emit(self, log_record: "sdk_logs.ReadWriteLogRecord") -> None:
        before_recording()
        record, scope = log_record.log_record, log_record.instrumentation_scope
        assert log_record.resource is not None
        readable = sdk_logs.ReadableLogRecord(record, log_record.resource, scope, log_record.limits)
        self.queue.put(readable, _RECORD_SIZE + _size_of([record.body]) + _size_of_attributes(record.attributes))


def limits_of(signal: Signal, default: Limits) -> Limits:
    """The standard variables of the SDK's batch processors hold for ours too."""
    if signal == "metrics":
        return Limits(queue_items=1024, batch_items=1)
    prefix = "OTEL_BSP" if signal == "traces" else "OTEL_BLRP"
    queue_items = read_number(f"{prefix}_MAX_QUEUE_SIZE") or default.queue_items
    delay = read_number(f"{prefix}_SCHEDULE_DELAY", lowest=0)
    return Limits(
        queue_items=queue_items,
        batch_items=min(read_number(f"{prefix}_MAX_EXPORT_BATCH_SIZE") or default.batch_items, queue_items),
        batch_size=default.batch_size,
        delay_seconds=default.delay_seconds if delay is None else delay / 1000,
    )


def _size_of(values: Iterable[object]) -> int:
    size = 0
    for value in values:
        size += _VALUE_SIZE
        if isinstance(value, (str, bytes)):
            size += len(value)
        elif isinstance(value, (tuple, list)):
            size += _size_of(value)
        elif isinstance(value, dict):
            size += _size_of(value.values())
    return size


def _size_of_attributes(attributes: Any) -> int:
    # The SDK's mapping is written in Python, and its copy, a plain dict, is read much faster.
    return _size_of(attributes.copy().values()) if attributes else 0
