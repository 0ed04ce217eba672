"""The process's providers, and the destinations that we have added to them."""

import atexit
import logging
import sys
from collections.abc import Callable, Hashable, Iterable, Sequence
from time import monotonic
from typing import Any

from attrs import frozen
from opentelemetry import logs, metrics, trace
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import ConsoleLogRecordExporter, LogRecordExporter
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import (
    ConsoleMetricExporter,
    MetricExporter,
    MetricReader,
)
from opentelemetry.sdk.metrics.view import View
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import SpanLimits, TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SpanExporter

from twinflow._telemetry.run_spans import end_open_spans
from twinflow._telemetry.stand_ins import is_stand_in
from twinflow.observability._destinations import (
    Destination,
    LogDestination,
    MetricDestination,
    SpanDestination,
    limits_of,
)
from twinflow.observability._environment import read_text
from twinflow.observability._otlp import Signal

_logger = logging.getLogger("twinflow.export")

MAX_LINKS = 50_000
"""A fan-in has one link for each message. This many still fit in one gRPC message."""

_GLOBAL_PROVIDER: dict[Signal, Callable[[], Any]] = {
    "traces": trace.get_tracer_provider,
    "metrics": metrics.get_meter_provider,
    "logs": logs.get_logger_provider,
}
_SDK_PROVIDER = {"traces": TracerProvider, "metrics": MeterProvider, "logs": LoggerProvider}
_CONSOLE_EXPORTER = {"traces": ConsoleSpanExporter, "metrics": ConsoleMetricExporter, "logs": ConsoleLogRecordExporter}


@frozen
class Outlet:
    """An exporter to add. One whose signal and `identity` have been added before is ignored, unless it `replaces`."""

    signal: Signal
    identity: Hashable
    label: str
    exporter: Any
    replaces: bool = False


def console_outlet(signal: Signal) -> Outlet:
    return Outlet(signal, "console", "the console", _CONSOLE_EXPORTER[signal](out=sys.stdout))


def callers_outlet(exporter: object) -> Outlet:
    kinds: dict[Signal, Any] = {
        "traces": SpanExporter,
        "metrics": (MetricExporter, MetricReader),
        "logs": LogRecordExporter,
    }
    for signal, kind in kinds.items():
        if isinstance(exporter, kind):
            return Outlet(signal, id(exporter), type(exporter).__name__, exporter)
    given = f"the class {exporter.__name__}" if isinstance(exporter, type) else f"a {type(exporter).__name__}"
    raise TypeError(
        f"exporters holds {given}. Give instances of SpanExporter, MetricExporter, MetricReader or LogRecordExporter."
    )


class _HashedResource(Resource):
    """The OTLP encoders hash the resource for every record, and the SDK's hash writes it out as JSON each time."""

    def __init__(self, resource: Resource) -> None:
        super().__init__(resource.attributes, resource.schema_url)
        self._hash = hash(resource)

    def __hash__(self) -> int:
        return self._hash


class Providers:
    """Installs a provider for a signal when its first outlet arrives, unless the application has installed one."""

    def __init__(self) -> None:
        self._own: set[Signal] = set()
        self._asked: list[object] = []
        self._outlets: dict[tuple[Signal, Hashable], Outlet] = {}
        self._destinations: list[Destination] = []
        self._readers: list[MetricReader] = []

    def has(self, signal: Signal, identity: Hashable) -> bool:
        return (signal, identity) in self._outlets

    def is_installed(self, signal: Signal) -> bool:
        return not is_stand_in(_GLOBAL_PROVIDER[signal]())

    def is_applications(self, signal: Signal) -> bool:
        return self.is_installed(signal) and signal not in self._own

    def warn_if_too_late(self, what: str, setting: object, signals: Iterable[Signal]) -> None:
        """A provider takes its resource and views only when it is made. Asking again for the same is harmless."""
        if setting in self._asked:
            return
        self._asked.append(setting)
        if installed := [signal for signal in signals if self.is_installed(signal)]:
            _logger.warning(
                "configure_otel_providers() cannot apply %s to %s, which already have a provider. "
                "Set them where that provider is made; OTEL_SERVICE_NAME holds for every provider.",
                what,
                " and ".join(installed),
            )

    def check(self, outlets: Iterable[Outlet]) -> None:
        """Raise now what `add` would raise halfway."""
        for outlet in outlets:
            limits_of(outlet.signal)
            provider = _GLOBAL_PROVIDER[outlet.signal]()
            if self.is_installed(outlet.signal) and not isinstance(provider, _SDK_PROVIDER[outlet.signal]):
                raise RuntimeError(
                    f"Cannot export {outlet.signal} to {outlet.label}: the application has installed a "
                    f"{type(provider).__name__}, which takes no exporters. Export through that provider, "
                    "and call enable_instrumentation() in place of configure_otel_providers()."
                )

    def add(self, outlet: Outlet, resource: Resource, views: Sequence[View]) -> None:
        if self.has(outlet.signal, outlet.identity):
            if outlet.replaces:
                self._replace(outlet)
            return
        if not self.is_installed(outlet.signal):
            self._install(outlet.signal, _HashedResource(resource), views)
        provider = _GLOBAL_PROVIDER[outlet.signal]()
        destination: Destination | None = None
        if outlet.signal == "traces":
            provider.add_span_processor(destination := SpanDestination(outlet.exporter, outlet.label))
        elif outlet.signal == "logs":
            provider.add_log_record_processor(destination := LogDestination(outlet.exporter, outlet.label))
        else:
            reader = outlet.exporter
            if not isinstance(reader, MetricReader):
                destination = MetricDestination(outlet.exporter, outlet.label)
                reader = destination.reader
            provider.add_metric_reader(reader)
            self._readers.append(reader)
        self._outlets[outlet.signal, outlet.identity] = outlet
        if destination is not None:
            self._destinations.append(destination)
        # Exit hooks run last to first. Ours must precede the providers', which wait for each destination in turn.
        atexit.unregister(self.shut_down)
        atexit.register(self.shut_down)

    def _replace(self, outlet: Outlet) -> None:
        """Put a new exporter behind an outlet that has been added. What is still queued goes to the new one."""
        old = self._outlets[outlet.signal, outlet.identity].exporter
        destination = next(destination for destination in self._destinations if destination.exporter is old)
        destination.exporter, destination.queue.label = outlet.exporter, outlet.label
        self._outlets[outlet.signal, outlet.identity] = outlet

    def _install(self, signal: Signal, resource: Resource, views: Sequence[View]) -> None:
        if signal == "traces":
            limits = SpanLimits(max_links=None if read_text("OTEL_SPAN_LINK_COUNT_LIMIT") else MAX_LINKS)
            trace.set_tracer_provider(TracerProvider(resource=resource, span_limits=limits))
        elif signal == "logs":
            logs.set_logger_provider(LoggerProvider(resource))
        else:
            # The SDK flushes only the readers in the list that it was given, so that list is the one we add to.
            metrics.set_meter_provider(MeterProvider(self._readers, resource, views=views, shutdown_on_exit=False))
        self._own.add(signal)

    def flush(self, seconds: float) -> bool:
        deadline = monotonic() + seconds
        for reader in self._open_readers():
            reader.collect()
        flushed = [destination.queue.flush(max(0, deadline - monotonic())) for destination in self._destinations]
        return all(flushed)

    def shut_down(self) -> None:
        end_open_spans()
        for destination in self._destinations:
            destination.queue.begin_exit()
        for reader in self._open_readers():
            reader.shutdown()
        for destination in self._destinations:
            destination.queue.close()

    def _open_readers(self) -> list[MetricReader]:
        closed = [
            each.reader for each in self._destinations if isinstance(each, MetricDestination) and each.queue.closed
        ]
        return [reader for reader in self._readers if reader not in closed]
