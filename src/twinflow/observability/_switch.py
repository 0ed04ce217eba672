"""The global telemetry switch."""

from typing import Any, Unpack

from opentelemetry import metrics, trace

from twinflow._telemetry.settings import GLOBAL, OptionKeywords, WorkflowTelemetryOptions
from twinflow._telemetry.type_names import clr_name
from twinflow._version import __version__

__all__ = [
    "OBSERVABILITY_SETTINGS",
    "WorkflowTelemetryOptions",
    "clr_name",
    "disable_instrumentation",
    "enable_instrumentation",
    "enable_sensitive_telemetry",
    "get_meter",
    "get_tracer",
]


def enable_instrumentation(
    *,
    enable_sensitive_data: bool | None = None,
    enable_message_events: bool | None = None,
    force: bool = False,
    profile: str | None = None,
    **options: Unpack[OptionKeywords],
) -> None:
    """Trace every workflow that has no setting of its own, under the `python` profile by default.

    What a call leaves out stays as an earlier call set it. After `disable_instrumentation()`, only a call with
    `force=True` has any effect. Upstream's switches, which agents follow, are set to match, and
    `enable_message_events` is for them alone.
    """
    if GLOBAL.is_disabled and not force:
        from twinflow._telemetry.logs import log_notice

        log_notice("telemetry.stays_off", "disable_instrumentation() was called earlier. Pass force=True to undo it.")
        return
    GLOBAL.enable(enable_sensitive_data=enable_sensitive_data, profile=profile, **options)
    is_sensitive = OBSERVABILITY_SETTINGS.SENSITIVE_DATA_ENABLED

    def enable(upstream: Any) -> None:
        # What the program has asked of upstream itself stays, unless this call says otherwise.
        stays = enable_sensitive_data is None and upstream.OBSERVABILITY_SETTINGS.enable_sensitive_data
        upstream.enable_instrumentation(
            enable_sensitive_data=is_sensitive or stays, enable_message_events=enable_message_events, force=force
        )

    GLOBAL.tell_agents(enable)


def enable_sensitive_telemetry(*, force: bool = False) -> None:
    """Turn instrumentation on, with payloads and exception texts."""
    enable_instrumentation(enable_sensitive_data=True, force=force)


def disable_instrumentation() -> None:
    """Turn the global switch off and forget its options. Workflows with a setting of their own keep it."""
    GLOBAL.disable()
    GLOBAL.tell_agents(lambda upstream: upstream.disable_instrumentation())


class _ObservabilitySettings:
    """A read-only view of the global switch."""

    @property
    def ENABLED(self) -> bool:  # noqa: N802
        return GLOBAL.current() is not None

    @property
    def SENSITIVE_DATA_ENABLED(self) -> bool:  # noqa: N802
        settings = GLOBAL.current()
        return settings is not None and settings.options.enable_sensitive_data


OBSERVABILITY_SETTINGS = _ObservabilitySettings()


def get_tracer(
    instrumenting_module_name: str = "agent_framework",
    instrumenting_library_version: str = __version__,
    schema_url: str | None = None,
    attributes: dict[str, Any] | None = None,
) -> trace.Tracer:
    """A tracer of the global provider, under upstream's scope name by default."""
    return trace.get_tracer(
        instrumenting_module_name, instrumenting_library_version, schema_url=schema_url, attributes=attributes
    )


def get_meter(
    name: str = "agent_framework",
    version: str = __version__,
    schema_url: str | None = None,
    attributes: dict[str, Any] | None = None,
) -> metrics.Meter:
    """A meter of the global provider, under upstream's scope name by default."""
    return metrics.get_meter(name, version, schema_url=schema_url, attributes=attributes)
