"""Turn telemetry on, and send it somewhere. Importing this package does not load the OpenTelemetry SDK."""

from typing import TYPE_CHECKING, Any

from twinflow._lazy import lazy_export
from twinflow.observability._azure import azure_monitor_options
from twinflow.observability._configure import configure_otel_providers, flush_otel_providers
from twinflow.observability._resource import create_metric_views, create_resource
from twinflow.observability._switch import (
    OBSERVABILITY_SETTINGS,
    WorkflowTelemetryOptions,
    clr_name,
    disable_instrumentation,
    enable_instrumentation,
    enable_sensitive_telemetry,
    get_meter,
    get_tracer,
)

if TYPE_CHECKING:
    from twinflow.observability._tap import SpanTap
else:

    def __getattr__(name: str) -> Any:
        return lazy_export(__name__, {"SpanTap": "_tap"}, name)


__all__ = [
    "OBSERVABILITY_SETTINGS",
    "SpanTap",
    "WorkflowTelemetryOptions",
    "azure_monitor_options",
    "clr_name",
    "configure_otel_providers",
    "create_metric_views",
    "create_resource",
    "disable_instrumentation",
    "enable_instrumentation",
    "enable_sensitive_telemetry",
    "flush_otel_providers",
    "get_meter",
    "get_tracer",
]
