"""The process's providers, and the destinations that we have added to them."""

import atexit
import logging
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing import Process, current_process, get_context, get_start_method, parent_process
from multiprocessing.util import Finalize, register_after_fork
from time import monotonic
from typing import Any

from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics.export import MetricReader
from opentelemetry.sdk.metrics.view import View
from opentelemetry.sdk.resources import Resource

from twinflow._telemetry.process import notice_fork
from twinflow._telemetry.providers import QuickProvider, is_stand_in, logs_module
from twinflow._telemetry.run_spans import end_unfinished
from twinflow.observability._destinations import Destination, LogDestination, SpanDestination, limits_of
from twinflow.observability._metric_destination import MetricDestination, read_settings
from twinflow.observability._otlp import SIGNALS, Signal
from twinflow.observability._outlets import Outlet
from twinflow.observability._queue import Limits
from twinflow.observability._quick_logs import QuickLoggerProvider
from twinflow.observability._quick_metrics import QuickMeterProvider
from twinflow.observability._quick_spans import QuickTracerProvider
from twinflow.observability._sigterm import flush_on_sigterm

_logger = logging.getLogger("twinflow.export")
_logs = logs_module("opentelemetry.{_}logs")

# Looked up on each call: this module is imported late, perhaps while a test has patched those getters.
_GLOBAL_PROVIDER: dict[Signal, Callable[[], Any]] = {
    "traces": lambda: trace.get_tracer_provider(),
    "metrics": lambda: metrics.get_meter_provider(),
    "logs": lambda: _logs.get_logger_provider(),
}
_ADD_METHOD = {"traces": "add_span_processor", "metrics": "add_metric_reader", "logs": "add_log_record_processor"}
_APPLICATIONS_FLUSH_MILLISECONDS = 5000
_AFTER_OTHER_FINALIZERS = -1000


class _HashedResource(Resource):
    """The OTLP encoders hash the resource for every record, and the SDK's hash writes it out as JSON each time."""

    def __init__(self, resource: Resource) -> None:
        super().__init__(resource.attributes, resource.schema_url)
        self._hash = hash(resource)

    def __hash__(self) -> int:
        return self._hash


class _AfterExitHooks:
    """An argument for an exit hook. `atexit` lets go of those once every hook has run, and `action` is called then."""

    action: Callable[[], None] | None = None

    def __del__(self) -> None:
        if self.action is not None:
            self.action()


def _was_spawned() -> bool:
    process = current_process()
    if type(process) is Process:
        return get_start_method() == "spawn"
    return isinstance(process, get_context("spawn").Process)


class Providers:
    """Installs a provider for a signal when its first outlet arrives, unless the application has installed one."""

    def __init__(self) -> None:
        self._asked: list[object] = []
        self._exporters: dict[tuple[Signal, Hashable], Any] = {}
        self._destinations: list[Destination] = []
        self._readers: list[MetricReader] = []
        self._callers_readers: list[MetricReader] = []
        self._own: list[Any] = []
        self.handles_sigterm = True
        register_after_fork(self, Providers._shut_down_with_worker)
        self._shut_down_with_celery_worker()
        if parent_process() is not None:
            self._shut_down_with_worker()

    def _shut_down_with_worker(self) -> None:
        """A process that `multiprocessing` forks runs no exit hook, but only that module's own finalizers."""
        self._shut_down_with_celery_worker()
        if not _was_spawned():
            Finalize(None, self.shut_down, exitpriority=_AFTER_OTHER_FINALIZERS)

    def _shut_down_with_celery_worker(self) -> None:
        """Celery's prefork workers skip those finalizers too. To connect a second time changes nothing."""
        if celery_signals := sys.modules.get("celery.signals"):
            celery_signals.worker_process_shutdown.connect(self._on_celery_shutdown, weak=False)

    def _on_celery_shutdown(self, **_: object) -> None:
        self.shut_down()

    def is_installed(self, signal: Signal) -> bool:
        return not is_stand_in(_GLOBAL_PROVIDER[signal]())

    def is_applications(self, signal: Signal) -> bool:
        return self.is_installed(signal) and not isinstance(_GLOBAL_PROVIDER[signal](), QuickProvider)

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

    def prepare(self, outlets: Iterable[Outlet]) -> list[tuple[Outlet, Any]]:
        """The outlets that change something, each with its exporter. It raises now what `add` would raise halfway."""
        prepared: dict[tuple[Signal, Hashable], tuple[Outlet, Any]] = {}
        for outlet in outlets:
            limits_of(outlet.signal, Limits())
            if outlet.signal == "metrics":
                read_settings()
            provider, key = _GLOBAL_PROVIDER[outlet.signal](), (outlet.signal, outlet.identity)
            if self.is_installed(outlet.signal) and not hasattr(provider, _ADD_METHOD[outlet.signal]):
                raise RuntimeError(
                    f"Cannot export {outlet.signal} to {outlet.label}: the application has installed a "
                    f"{type(provider).__name__}, which takes no exporters. Export through that provider, "
                    f"and name no destination for {outlet.signal} here."
                )
            if key not in prepared and (outlet.replaces or key not in self._exporters):
                prepared[key] = (outlet, outlet.make_exporter())
        return list(prepared.values())

    def add(self, outlet: Outlet, exporter: Any, resource: Resource, views: Sequence[View]) -> None:
        signal = outlet.signal
        if (earlier := self._exporters.setdefault((signal, outlet.identity), exporter)) is not exporter:
            if outlet.replaces:
                earlier.transport = exporter.transport  # What is still queued goes the new way too.
            return
        if not self.is_installed(signal):
            self._install(signal, _HashedResource(resource), views)
        provider = _GLOBAL_PROVIDER[signal]()
        if isinstance(exporter, MetricReader):
            provider.add_metric_reader(exporter)
            self._readers.append(exporter)
            self._callers_readers.append(exporter)
        elif signal == "metrics":
            self.watch(MetricDestination(exporter, outlet.label, provider, self._readers))
        else:
            destination = (SpanDestination if signal == "traces" else LogDestination)(exporter, outlet.label)
            if destination.is_otlp and isinstance(provider, QuickTracerProvider | QuickLoggerProvider):
                provider.add_otlp(destination, destination.queue)  # type: ignore[arg-type]
            else:
                getattr(provider, _ADD_METHOD[signal])(destination)
            self.watch(destination)

    def watch(self, destination: Destination) -> None:
        """Flush it and shut it down with the rest."""
        self._destinations.append(destination)
        self.flush_at_end()

    def flush_at_end(self) -> None:
        # Exit hooks run last to first. Ours must precede the providers', which wait for each destination in turn.
        atexit.unregister(self.flush_at_exit)
        atexit.register(self.flush_at_exit, _AfterExitHooks())
        flush_on_sigterm((self._gather, self._deliver_before_death) if self.handles_sigterm else None)

    def flush_at_exit(self, after_hooks: _AfterExitHooks) -> None:
        """Send what there is while the application's files and log handlers are open. Later hooks may record more."""
        after_hooks.action = self.shut_down
        with self._until_ctrl_c():
            self._gather()
            for destination in self._destinations:
                destination.queue.flush_at_exit()

    @contextmanager
    def _until_ctrl_c(self) -> Iterator[None]:
        """Ctrl+C ends this wait at exit, and every later one."""
        try:
            yield
        except KeyboardInterrupt:
            for destination in self._destinations:
                destination.queue.close_now()

    def _install(self, signal: Signal, resource: Resource, views: Sequence[View]) -> None:
        if signal == "traces":
            trace.set_tracer_provider(QuickTracerProvider(resource))
            self._own.append(trace.get_tracer_provider())
        elif signal == "logs":
            _logs.set_logger_provider(QuickLoggerProvider(resource))
            self._own.append(_logs.get_logger_provider())
        else:
            # The SDK flushes only the readers in the list that it was given, so that list is the one we add to.
            metrics.set_meter_provider(QuickMeterProvider(self._readers, resource, views))

    def flush(self, seconds: float) -> bool:
        notice_fork()
        deadline = monotonic() + seconds
        for destination in self._destinations:
            destination.queue.hurry()
        for reader in self._callers_readers:
            reader.collect()
        for metric_destination in self._metric_destinations():
            metric_destination.collect()
        flushed = [destination.queue.flush(max(0, deadline - monotonic())) for destination in self._destinations]
        return all(flushed)

    def shut_down(self) -> None:
        with self._until_ctrl_c():
            self._gather()
            self._deliver()

    def _gather(self) -> None:
        end_unfinished()
        for metric_destination in self._metric_destinations():
            metric_destination.collect_at_exit()
        for destination in self._destinations:
            destination.queue.begin_exit()

    def _deliver(self) -> None:
        while self._callers_readers:
            self._callers_readers.pop().shutdown()
        for metric_destination in self._metric_destinations():
            metric_destination.stop()
        for destination in self._destinations:
            destination.queue.close()
        while self._own:
            self._own.pop().shutdown()  # For the processors that the application has added.

    def _deliver_before_death(self) -> None:
        """The application's own providers count on their exit hooks, which will not run."""
        for signal in filter(self.is_applications, SIGNALS):
            with suppress(Exception):
                _GLOBAL_PROVIDER[signal]().force_flush(_APPLICATIONS_FLUSH_MILLISECONDS)
        self._deliver()

    def _metric_destinations(self) -> list[MetricDestination]:
        return [each for each in self._destinations if isinstance(each, MetricDestination)]
