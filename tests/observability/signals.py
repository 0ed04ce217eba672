"""Fixtures for tests of whole runs: each API, and all three signals in memory."""

import pytest
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from tests.observability.sdk_logs import log_export, logs, sdk_logs
from tests.observability.workflows import APIS


class Signals:
    """Installs providers as an application would, so it needs a process that has none."""

    def __init__(self, sampler=None):
        self._spans, self._logs, self._reader = (
            InMemorySpanExporter(),
            log_export.InMemoryLogRecordExporter(),
            InMemoryMetricReader(),
        )
        tracers, loggers = (
            TracerProvider(sampler, shutdown_on_exit=False),
            sdk_logs.LoggerProvider(shutdown_on_exit=False),
        )
        tracers.add_span_processor(SimpleSpanProcessor(self._spans))
        loggers.add_log_record_processor(log_export.SimpleLogRecordProcessor(self._logs))
        trace.set_tracer_provider(tracers)
        logs.set_logger_provider(loggers)
        metrics.set_meter_provider(MeterProvider([self._reader], shutdown_on_exit=False))

    def spans(self, *prefixes):
        return [span for span in self._spans.get_finished_spans() if span.name.startswith(prefixes or "")]

    def logs(self, body=None):
        records = [each.log_record for each in self._logs.get_finished_logs()]
        return [record for record in records if body in (None, record.body)]

    def metrics(self):
        data = self._reader.get_metrics_data()
        scopes = [scope for group in (data.resource_metrics if data else ()) for scope in group.scope_metrics]
        return {metric.name: metric for scope in scopes for metric in scope.metrics}

    def points(self, name):
        metric = self.metrics().get(name)
        return list(metric.data.data_points) if metric else []

    def counts(self, name, *keys):
        """The value of a counter, or the count of a histogram, for each combination of those attributes."""
        counts = {}
        for point in self.points(name):
            key = tuple(point.attributes.get(key) for key in keys)
            counts[key] = counts.get(key, 0) + (point.count if hasattr(point, "count") else point.value)
        return counts

    def text(self):
        """All that was emitted."""
        records = [*self.spans(), *self._logs.get_finished_logs(), *self.metrics().values()]
        return "".join(record.to_json() for record in records)


@pytest.fixture
def signals(no_providers):
    return Signals()


@pytest.fixture(params=APIS, ids=lambda api: api.name)
def api(request):
    return request.param
