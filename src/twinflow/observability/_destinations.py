"""Adapters that put each signal's exporter behind an `ExportQueue`."""

import logging
from collections.abc import Iterable
from typing import Any

from opentelemetry.sdk.logs import LogRecordProcessor, ReadableLogRecord, ReadWriteLogRecord
from opentelemetry.sdk.logs.export import LogRecordExporter, LogRecordExportResult
from opentelemetry.sdk.metrics.export import (
    MetricExporter,
    MetricExportResult,
    MetricsData,
    PeriodicExportingMetricReader,
)
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

from twinflow.observability._environment import read_number
from twinflow.observability._otlp import Signal
from twinflow.observability._queue import ExportQueue, Limits

_logger = logging.getLogger("twinflow.export")

# What encoding adds to the text of a record, of a link or event, and of an attribute.
_RECORD_SIZE, _PART_SIZE, _VALUE_SIZE = 128, 48, 32


class SpanDestination(SpanProcessor):
    def __init__(self, exporter: SpanExporter, label: str) -> None:
        self.exporter = exporter
        self.queue = ExportQueue(self._export, lambda: self.exporter.shutdown(), "spans", label, limits_of("traces"))
        self._warned_of_links = False

    def _export(self, batch: list[ReadableSpan]) -> bool:
        return self.exporter.export(batch) is not SpanExportResult.FAILURE

    def on_end(self, span: ReadableSpan) -> None:
        if span.context is None or not span.context.trace_flags.sampled:
            return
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

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        return self.queue.flush(timeout_millis / 1000)

    def shutdown(self) -> None:
        self.queue.close()


class LogDestination(LogRecordProcessor):
    def __init__(self, exporter: LogRecordExporter, label: str) -> None:
        self.exporter = exporter
        self.queue = ExportQueue(
            self._export, lambda: self.exporter.shutdown(), "log records", label, limits_of("logs")
        )

    def _export(self, batch: list[ReadableLogRecord]) -> bool:
        return self.exporter.export(batch) is not LogRecordExportResult.FAILURE

    def on_emit(self, log_record: ReadWriteLogRecord) -> None:
        record = log_record.log_record
        assert log_record.resource is not None
        readable = ReadableLogRecord(record, log_record.resource, log_record.instrumentation_scope, log_record.limits)
        self.queue.put(readable, _RECORD_SIZE + _size_of([record.body]) + _size_of_attributes(record.attributes))

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        return self.queue.flush(timeout_millis / 1000)

    def shutdown(self, timeout_millis: float = 30_000, **_: Any) -> None:
        self.queue.close()


class MetricDestination(MetricExporter):
    """What a periodic reader exports to. With a queue between, collecting never waits for the receiver."""

    def __init__(self, exporter: MetricExporter, label: str) -> None:
        # The SDK's readers take these from an exporter by the same private names.
        super().__init__(exporter._preferred_temporality, exporter._preferred_aggregation)
        self.exporter = exporter
        self.queue = ExportQueue(
            self._export, lambda: self.exporter.shutdown(), "metric collections", label, limits_of("metrics")
        )
        self.reader = PeriodicExportingMetricReader(self)

    def _export(self, batch: list[MetricsData]) -> bool:
        return self.exporter.export(batch[0]) is not MetricExportResult.FAILURE

    def export(self, metrics_data: MetricsData, timeout_millis: float = 10_000, **_: Any) -> MetricExportResult:
        self.queue.put(metrics_data, 0)
        return MetricExportResult.SUCCESS

    def force_flush(self, timeout_millis: float = 10_000) -> bool:
        return self.queue.flush(timeout_millis / 1000)

    def shutdown(self, timeout_millis: float = 30_000, **_: Any) -> None:
        self.queue.close()


Destination = SpanDestination | LogDestination | MetricDestination


def limits_of(signal: Signal) -> Limits:
    """The standard variables of the SDK's batch processors hold for ours too."""
    if signal == "metrics":
        return Limits(queue_items=16, batch_items=1)
    prefix, default = "OTEL_BSP" if signal == "traces" else "OTEL_BLRP", Limits()
    queue_items = read_number(f"{prefix}_MAX_QUEUE_SIZE") or default.queue_items
    delay = read_number(f"{prefix}_SCHEDULE_DELAY", lowest=0)
    return Limits(
        queue_items=queue_items,
        batch_items=min(read_number(f"{prefix}_MAX_EXPORT_BATCH_SIZE") or default.batch_items, queue_items),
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
