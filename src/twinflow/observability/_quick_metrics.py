"""The workflow's histograms, kept in plain lists for our own OTLP sender. The SDK's cost more than a step does."""

import threading
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import inf
from time import time_ns
from typing import Any

from attrs import frozen
from opentelemetry import metrics
from opentelemetry.sdk.metrics import Exemplar, MeterProvider
from opentelemetry.sdk.metrics.export import (
    AggregationTemporality,
    Histogram,
    HistogramDataPoint,
    Metric,
    MetricReader,
    MetricsData,
)
from opentelemetry.sdk.metrics.view import View
from opentelemetry.sdk.resources import Resource
from opentelemetry.trace import get_current_span

from twinflow._telemetry.providers import QuickProvider
from twinflow.observability._environment import read_word
from twinflow.observability._resource import default_views

_MAX_SERIES = 2000  # The specification's default.
_OVERFLOW = (("otel.metric.overflow", True),)

Labels = tuple[tuple[str, Any], ...]


class QuickMeterProvider(MeterProvider, QuickProvider):
    """Its own meters are the SDK's. Our histograms go to our stores, and to the SDK only if a reader needs it."""

    def __init__(self, readers: list[MetricReader], resource: Resource, views: Sequence[View]) -> None:
        self.histogram_stores: list[HistogramStore] = []
        self.has_sdk_readers = False
        self.can_store_histograms = (not views or tuple(views) == default_views()) and (
            read_word("OTEL_METRICS_EXEMPLAR_FILTER") in ("", "trace_based")
        )
        super().__init__(readers, resource, views=views, shutdown_on_exit=False)

    def add_metric_reader(self, metric_reader: MetricReader) -> None:
        self.has_sdk_readers = True
        super().add_metric_reader(metric_reader)

    def add_quick_reader(self, reader: MetricReader) -> None:
        super().add_metric_reader(reader)

    def quick(self, name: str, version: str | None) -> "_QuickMeter":
        return _QuickMeter(self, self.get_meter(name, version))


@frozen
class _QuickMeter:
    _provider: QuickMeterProvider
    _meter: metrics.Meter

    def __getattr__(self, name: str) -> Any:
        return getattr(self._meter, name)

    def create_histogram(self, name: str, unit: str, description: str, **advice: Any) -> "_QuickHistogram":
        histogram = self._meter.create_histogram(name, unit, description, **advice)
        bounds = tuple(advice["explicit_bucket_boundaries_advisory"])
        return _QuickHistogram(self._provider, histogram, self._meter.name, name, unit, description, bounds)


@frozen(eq=False)
class _QuickHistogram:
    provider: QuickMeterProvider
    sdk_histogram: metrics.Histogram
    scope: str
    name: str
    unit: str
    description: str
    bounds: tuple[float, ...]

    def record(self, amount: float, attributes: dict[str, Any]) -> None:
        for store in self.provider.histogram_stores:
            store.record(self, amount, tuple(attributes.items()))
        if self.provider.has_sdk_readers:
            self.sdk_histogram.record(amount, attributes)


class _Series:
    def __init__(self, buckets: int, began: int) -> None:
        self.began = began
        self.counts = [0] * buckets
        self.total, self.least, self.most = 0.0, inf, -inf
        self.exemplars: dict[int, Exemplar] = {}
        """For each bucket, the first measurement in a sampled span since the last collection."""


class HistogramStore:
    """One destination's histograms."""

    def __init__(self, temporality: AggregationTemporality) -> None:
        self._temporality = temporality
        self.reset()

    def reset(self) -> None:
        self._lock = threading.RLock()
        self._series: dict[_QuickHistogram, dict[Labels, _Series]] = {}
        self._began = time_ns()

    def record(self, histogram: _QuickHistogram, amount: float, labels: Labels) -> None:
        bucket = bisect_left(histogram.bounds, amount)
        with self._lock:
            try:
                series = self._series[histogram][labels]
            except KeyError:
                series = self._add_series(histogram, labels)
            series.counts[bucket] += 1
            series.total += amount
            if amount < series.least:
                series.least = amount
            if amount > series.most:
                series.most = amount
            if bucket not in series.exemplars and (span := get_current_span().get_span_context()).trace_flags.sampled:
                series.exemplars[bucket] = Exemplar({}, amount, time_ns(), span.span_id, span.trace_id)

    def _add_series(self, histogram: _QuickHistogram, labels: Labels) -> _Series:
        known = self._series.setdefault(histogram, {})
        began = self._began if self._temporality is AggregationTemporality.DELTA else time_ns()
        series = _Series(len(histogram.bounds) + 1, began)
        return known.setdefault(labels if len(known) < _MAX_SERIES else _OVERFLOW, series)

    def merged_into(self, data: MetricsData) -> MetricsData:
        """The SDK's collection, with our histograms in place of any copy that it keeps for another reader."""
        (group,) = data.resource_metrics
        scopes = []
        with self._lock:
            now = time_ns()
            for scope in group.scope_metrics:
                ours = [histogram for histogram in self._series if histogram.scope == scope.scope.name]
                names = {histogram.name for histogram in ours}
                kept = [metric for metric in scope.metrics if metric.name not in names]
                scopes.append(replace(scope, metrics=[*kept, *self._collect(ours, now)]))
            self._began = now
        return MetricsData([replace(group, scope_metrics=scopes)])

    def _collect(self, histograms: list[_QuickHistogram], now: int) -> Iterator[Metric]:
        for histogram in histograms:
            points = []
            for labels, each in self._series[histogram].items():
                counts, exemplars, each.exemplars = tuple(each.counts), list(each.exemplars.values()), {}
                point = HistogramDataPoint(
                    attributes=dict(labels),
                    start_time_unix_nano=each.began,
                    time_unix_nano=now,
                    count=sum(counts),
                    sum=each.total,
                    bucket_counts=counts,
                    explicit_bounds=histogram.bounds,
                    min=each.least,
                    max=each.most,
                    exemplars=exemplars,
                )
                points.append(point)
            if self._temporality is AggregationTemporality.DELTA:
                self._series[histogram] = {}
            if points:
                yield Metric(
                    histogram.name, histogram.description, histogram.unit, Histogram(points, self._temporality)
                )
