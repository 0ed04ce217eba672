"""One call that sets up all three signals."""

import functools
import logging
import os
import threading
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from twinflow._telemetry.process import notice_fork
from twinflow._telemetry.settings import read_flag
from twinflow.observability._environment import is_sdk_disabled, load_env_file, read_number
from twinflow.observability._otlp import SIGNALS, OtlpArguments, Signal, local_grpc_target
from twinflow.observability._resource import create_resource
from twinflow.observability._switch import enable_instrumentation

if TYPE_CHECKING:
    from opentelemetry.sdk.logs.export import LogRecordExporter
    from opentelemetry.sdk.metrics.export import MetricExporter, MetricReader
    from opentelemetry.sdk.metrics.view import View
    from opentelemetry.sdk.trace.export import SpanExporter

    from twinflow.observability._providers import Providers

_logger = logging.getLogger("twinflow.export")
_lock = threading.RLock()


def configure_otel_providers(
    *,
    service_name: str | None = None,
    service_version: str | None = None,
    resource_attributes: Mapping[str, Any] | None = None,
    otlp_endpoint: str | None = None,
    otlp_protocol: str | None = None,
    otlp_headers: Mapping[str, str] | None = None,
    otlp_timeout: float | None = None,
    otlp_compression: str | None = None,
    enable_console_exporters: bool | None = None,
    exporters: "Iterable[SpanExporter | MetricExporter | MetricReader | LogRecordExporter] | None" = None,
    views: "Sequence[View] | None" = None,
    vs_code_extension_port: int | None = None,
    env_file_path: str | os.PathLike[str] | None = None,
    env_file_encoding: str | None = None,
    flush_on_sigterm: bool | None = None,
    enable_sensitive_data: bool | None = None,
    profile: str | None = None,
    **options: Any,
) -> None:
    """Turn telemetry on, and export traces, metrics and logs.

    A signal goes over OTLP if it has an endpoint, to the console if that is asked for, and to each of `exporters` that
    takes it. A provider that the application has installed is kept, and gains the destinations that this call names.
    A second call adds what is new. Everything is flushed at exit and on SIGTERM. With `OTEL_SDK_DISABLED=true`,
    nothing is set up.

    An argument that is left out is read from its standard variable, such as `OTEL_EXPORTER_OTLP_ENDPOINT`.

    Args:
        service_name: The resource's `service.name`. The default is `twinflow`.
        service_version: The resource's `service.version`.
        resource_attributes: More attributes of the resource.
        otlp_endpoint: The receiver's base URL. With none, nothing goes over OTLP.
        otlp_protocol: `grpc` or `http/protobuf`. The default is gRPC, or HTTP if the URL has a path or port 4318.
        otlp_headers: Headers for each request.
        otlp_timeout: The seconds that one request may take. The default is 30.
        otlp_compression: `gzip`, `deflate` or `none`.
        enable_console_exporters: Whether to print all three signals to stdout too.
        exporters: Your own exporters of spans, metrics or logs, and metric readers.
        views: Metric views, such as those of `create_metric_views`.
        vs_code_extension_port: A port of `localhost` that gets all three signals too, over gRPC.
        env_file_path: A `.env` file to load first. Variables that are already set win.
        env_file_encoding: That file's encoding. The default is UTF-8.
        flush_on_sigterm: False leaves SIGTERM's handler alone. The default is as an earlier call said, or else true.
        enable_sensitive_data: As for `enable_instrumentation`.
        profile: As for `enable_instrumentation`.
        **options: The other arguments of `enable_instrumentation`.

    Raises:
        ValueError: An argument or environment variable is malformed. No provider has been changed.
        TypeError: `exporters` holds something that is no exporter, or an option is unknown.
        RuntimeError: The application has installed a provider that takes no exporters.
        ModuleNotFoundError: The `otlp` extra is needed, and is not installed.
    """
    from twinflow.observability._outlets import callers_outlet, console_outlet, otlp_outlet, standard_outlets

    load_env_file(env_file_path, env_file_encoding)
    if is_sdk_disabled():
        enable_instrumentation(enable_sensitive_data=enable_sensitive_data, profile=profile, **options)
        return
    arguments = OtlpArguments(otlp_endpoint, otlp_protocol, otlp_headers, otlp_timeout, otlp_compression)
    console = read_flag("ENABLE_CONSOLE_EXPORTERS") if enable_console_exporters is None else enable_console_exporters
    port = vs_code_extension_port or read_number("VS_CODE_EXTENSION_PORT", highest=65535)
    resource = create_resource(service_name, service_version, attributes=resource_attributes)

    notice_fork()
    with _lock:
        providers = _providers()
        outlets = [outlet for signal in SIGNALS for outlet in standard_outlets(signal, arguments)]
        # An application's provider most likely exports where the environment says already.
        left_alone = [each for each in outlets if providers.is_applications(each.signal) and not otlp_endpoint]
        outlets = [outlet for outlet in outlets if outlet not in left_alone]
        outlets += [otlp_outlet(local_grpc_target(signal, port)) for signal in SIGNALS if port]
        outlets += [callers_outlet(exporter) for exporter in exporters or ()]
        outlets += [console_outlet(signal) for signal in SIGNALS if console]
        prepared = providers.prepare(outlets)
        enable_instrumentation(enable_sensitive_data=enable_sensitive_data, profile=profile, **options)

        if flush_on_sigterm is not None:
            providers.handles_sigterm = flush_on_sigterm
        if any(service := (service_name, service_version, resource_attributes)):
            providers.warn_if_too_late("the service's name and attributes", service, SIGNALS)
        if views:
            providers.warn_if_too_late("views", views, ["metrics"])
        for outlet in left_alone:
            _warn_of_own_provider(outlet.signal, outlet.label)
        for outlet, exporter in prepared:
            providers.add(outlet, exporter, resource, views or ())
        providers.flush_at_end()


def flush_otel_providers(timeout: float = 30.0) -> bool:
    """Export all that `configure_otel_providers` has queued, and wait for it to arrive.

    Call it before a process ends or freezes without running exit hooks. It blocks, so from a coroutine call it through
    `asyncio.to_thread`.

    Args:
        timeout: The most seconds to wait.

    Returns:
        False if time ran out, or if something was lost since the last flush.
    """
    return _providers().flush(timeout)


@functools.cache
def _providers() -> "Providers":
    from twinflow.observability._providers import Providers

    return Providers()


def _warn_of_own_provider(signal: Signal, label: str) -> None:
    _logger.warning(
        "The application has its own provider of %s, so exporting them to %s is left to it. "
        "Pass otlp_endpoint to add an exporter to that provider, or set OTEL_%s_EXPORTER=none to drop this warning.",
        signal,
        label,
        signal.upper(),
    )
