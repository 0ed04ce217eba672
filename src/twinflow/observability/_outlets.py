"""The exporters that a call's arguments and the environment ask for."""

import logging
import sys
from collections.abc import Callable, Hashable
from functools import partial
from importlib.metadata import entry_points
from typing import Any

from attrs import frozen
from opentelemetry.sdk.metrics.export import ConsoleMetricExporter, MetricExporter, MetricReader
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SpanExporter

from twinflow._telemetry.providers import logs_module
from twinflow.observability._otlp import OtlpArguments, OtlpTarget, Signal, exporter_names, find_target
from twinflow.observability._sender import OtlpSender

_logger = logging.getLogger("twinflow.export")
_log_export = logs_module("opentelemetry.sdk.{_}logs.export")

_CONSOLE_EXPORTER = {
    "traces": ConsoleSpanExporter,
    "metrics": ConsoleMetricExporter,
    "logs": _log_export.ConsoleLogRecordExporter,
}
_KINDS: dict[Signal, Any] = {
    "traces": SpanExporter,
    "metrics": (MetricExporter, MetricReader),
    "logs": _log_export.LogRecordExporter,
}


@frozen
class Outlet:
    """An exporter to add. One whose signal and `identity` have been added before is ignored, unless it `replaces`."""

    signal: Signal
    identity: Hashable
    label: str
    make_exporter: Callable[[], Any]
    replaces: bool = False


def console_outlet(signal: Signal) -> Outlet:
    return Outlet(signal, "console", "the console", partial(_CONSOLE_EXPORTER[signal], out=sys.stdout))


def otlp_outlet(target: OtlpTarget, *, replaces: bool = False) -> Outlet:
    return Outlet(target.signal, target.endpoint.rstrip("/"), target.label, partial(OtlpSender, target), replaces)


def callers_outlet(exporter: object) -> Outlet:
    for signal, kind in _KINDS.items():
        if isinstance(exporter, kind):
            return Outlet(signal, id(exporter), type(exporter).__name__, lambda: exporter)
    given = f"the class {exporter.__name__}" if isinstance(exporter, type) else f"a {type(exporter).__name__}"
    raise TypeError(
        f"exporters holds {given}. Give instances of SpanExporter, MetricExporter, MetricReader or LogRecordExporter."
    )


def standard_outlets(signal: Signal, arguments: OtlpArguments) -> list[Outlet]:
    """OTLP if the signal has an endpoint, or else what `OTEL_TRACES_EXPORTER` or its like names."""
    outlets = []
    if target := find_target(signal, arguments):
        # An endpoint that is already in use is reached in a new way only if this call says how.
        outlets.append(otlp_outlet(target, replaces=arguments != OtlpArguments(arguments.endpoint)))
    for name in exporter_names(signal) or ():
        if name == "console":
            outlets.append(console_outlet(signal))
        elif name != "otlp":
            outlets += _installed_outlets(signal, name)
    return outlets


def _installed_outlets(signal: Signal, name: str) -> list[Outlet]:
    for entry in entry_points(group=f"opentelemetry_{signal}_exporter", name=name):
        return [Outlet(signal, name, name, entry.load())]
    _logger.warning(
        "OTEL_%s_EXPORTER names %r, which is ignored: no installed package provides it. Choose otlp, console or none.",
        signal.upper(),
        name,
    )
    return []
