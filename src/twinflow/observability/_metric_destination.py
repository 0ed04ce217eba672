"""Collects metrics at intervals into an `ExportQueue`, so that collecting never waits for the receiver."""

import logging
import math
import os
import threading
import weakref
from dataclasses import replace
from typing import Any, cast

from opentelemetry.sdk.metrics import Counter, Histogram, MeterProvider, ObservableCounter
from opentelemetry.sdk.metrics.export import (
    AggregationTemporality,
    ConsoleMetricExporter,
    MetricExporter,
    MetricReader,
    MetricsData,
    PeriodicExportingMetricReader,
)
from opentelemetry.sdk.metrics.view import ExponentialBucketHistogramAggregation
from opentelemetry.sdk.resources import Resource, ServiceInstanceIdResourceDetector

from twinflow._telemetry.process import after_fork
from twinflow.observability._destinations import Destination
from twinflow.observability._environment import read_number, read_word
from twinflow.observability._quick_metrics import HistogramStore, QuickMeterProvider

_logger = logging.getLogger("twinflow.export")

_TEMPORALITY = "OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE"
_AGGREGATION = "OTEL_EXPORTER_OTLP_METRICS_DEFAULT_HISTOGRAM_AGGREGATION"
_DELTAS: dict[str, tuple[type, ...]] = {
    "cumulative": (),
    "delta": (Counter, Histogram, ObservableCounter),
    "lowmemory": (Counter, Histogram),
}
_EXPLICIT, _EXPONENTIAL = "explicit_bucket_histogram", "base2_exponential_bucket_histogram"
_POINT_SIZE = 1000
_collecting = threading.RLock()
"""Held across a fork, or the child could inherit the SDK's locks in the hands of a thread that it does not have."""


def read_settings() -> tuple[float, dict[type, AggregationTemporality], bool]:
    """The seconds between collections, what goes over OTLP as deltas, and whether histograms are exponential."""
    temporality, aggregation = read_word(_TEMPORALITY) or "cumulative", read_word(_AGGREGATION) or _EXPLICIT
    for name, word, words in (
        (_TEMPORALITY, temporality, _DELTAS),
        (_AGGREGATION, aggregation, (_EXPLICIT, _EXPONENTIAL)),
    ):
        if word not in words:
            raise ValueError(f"{name} is {word!r}. Choose one of: {', '.join(words)}.")
    is_never = read_word("OTEL_METRIC_EXPORT_INTERVAL") in ("inf", "infinity")
    seconds = threading.TIMEOUT_MAX if is_never else (read_number("OTEL_METRIC_EXPORT_INTERVAL") or 60_000) / 1000
    return seconds, dict.fromkeys(_DELTAS[temporality], AggregationTemporality.DELTA), aggregation == _EXPONENTIAL


def _reading(name: str, point: Any) -> str:
    """What a point says, apart from when it was collected."""
    amount = point.value if hasattr(point, "value") else point.count
    return repr((name, point.attributes, point.start_time_unix_nano, amount))


class MetricDestination(Destination):
    """It is its reader's exporter. `readers` is the list that the provider flushes, which it keeps its reader in."""

    def __init__(self, exporter: Any, label: str, provider: MeterProvider, readers: list[MetricReader]) -> None:
        super().__init__("metrics", exporter, label)
        self._provider = provider
        self._readers = readers
        self._interval, deltas, is_exponential = read_settings()
        self._preferences = exporter
        self._histograms: HistogramStore | None = None
        self._instance: Resource | None = None
        self._is_restarting = False
        if self.is_otlp:
            aggregation: Any = {Histogram: ExponentialBucketHistogramAggregation()} if is_exponential else None
            self._preferences = ConsoleMetricExporter(preferred_temporality=deltas, preferred_aggregation=aggregation)
            if isinstance(provider, QuickMeterProvider) and provider.can_store_histograms and not is_exponential:
                self._histograms = HistogramStore(deltas.get(Histogram, AggregationTemporality.CUMULATIVE))
                provider.histogram_stores.append(self._histograms)
        self._start()
        _DESTINATIONS.add(self)

    def __getattr__(self, name: str) -> Any:
        # A reader asks its exporter which temporality and aggregation it prefers.
        return getattr(vars(self).get("_preferences"), name)

    def _start(self) -> None:
        self._reader = PeriodicExportingMetricReader(cast(MetricExporter, self), math.inf)
        if self._histograms is not None:
            cast(QuickMeterProvider, self._provider).add_quick_reader(self._reader)
        else:
            self._provider.add_metric_reader(self._reader)
        self._readers.append(self._reader)
        self._stopped = threading.Event()
        self._is_exiting = False
        self._sent_at_exit: set[str] = set()
        threading.Thread(target=self._tick, name="twinflow collection of metrics", daemon=True).start()

    def _tick(self) -> None:
        while not self._stopped.wait(self._interval):
            self.collect()

    def collect(self) -> None:
        try:
            with _collecting:
                if not self._stopped.is_set():
                    self._reader.collect()
        except Exception:
            _logger.exception("Could not collect metrics for %s.", self.queue.label)

    def collect_at_exit(self) -> None:
        self._is_exiting = True
        self.collect()

    def stop(self) -> None:
        self._stopped.set()

    def export(self, data: MetricsData, **_: Any) -> None:
        if self._histograms is not None:
            data = self._histograms.merged_into(data)
        if self._instance is not None:
            groups = data.resource_metrics
            data = MetricsData([replace(group, resource=group.resource.merge(self._instance)) for group in groups])
        metrics = [each for group in data.resource_metrics for scope in group.scope_metrics for each in scope.metrics]
        if self._is_exiting:
            # Exit collects before and after the application's hooks, which seldom measure anything.
            readings = {_reading(metric.name, point) for metric in metrics for point in metric.data.data_points}
            if readings <= self._sent_at_exit:
                return
            self._sent_at_exit = readings
        self.queue.put(data, _POINT_SIZE * sum(len(metric.data.data_points) for metric in metrics))

    def _export(self, batch: list[MetricsData]) -> bool:
        return super()._export(batch if self.is_otlp else batch[0])

    def shutdown(self, timeout_millis: float = 30_000, **_: Any) -> None:
        if not self._is_restarting:
            self.collect_at_exit()
            self.stop()
            self.queue.close()

    def restart_in_child(self) -> None:
        """The SDK keeps its sums for each reader, so a new reader starts from zero."""
        if self._stopped.is_set():
            return
        self._is_restarting = True
        self._provider.remove_metric_reader(self._reader)
        self._is_restarting = False
        self._readers.remove(self._reader)
        if self._histograms is not None:
            self._histograms.reset()
        # Two processes must not write one series. Only newer SDKs give the child this id themselves.
        self._instance = ServiceInstanceIdResourceDetector().detect()
        self._start()


_DESTINATIONS: "weakref.WeakSet[MetricDestination]" = weakref.WeakSet()


def _restart_in_child() -> None:
    global _collecting
    _collecting = threading.RLock()
    for destination in list(_DESTINATIONS):
        destination.restart_in_child()


after_fork(_restart_in_child)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=lambda: _collecting.acquire(), after_in_parent=lambda: _collecting.release())
