"""The global telemetry switch."""

from typing import Any, Unpack

from opentelemetry import metrics, trace

from twinflow._telemetry.application_log import log_notice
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
    """Trace every workflow that has no setting of its own, through the global OpenTelemetry providers.

    It installs no provider: use `configure_otel_providers` for that. What a call leaves out stays as an earlier call
    set it. Agent Framework's own switches, which agents follow, are set to match. With `redact`, which cannot see
    agents' own spans, those hold no prompts.

    Args:
        enable_sensitive_data: Whether messages and exception texts are exported. The default is the variable
            `ENABLE_SENSITIVE_DATA`, or else false.
        enable_message_events: Passed on to Agent Framework, for agents. Workflows do not use it.
        force: Turn telemetry on even after `disable_instrumentation`. Without it, such a call only logs a warning.
        profile: The name of the vocabulary for spans. The default is the variable `TWINFLOW_PROFILE`, or else `python`.
        **options: The other fields of `WorkflowTelemetryOptions`.

    Raises:
        ValueError: The profile is unknown, or an option or environment variable has a bad value.
        TypeError: An option is unknown, or has the wrong type.
    """
    if GLOBAL.is_disabled and not force:
        log_notice("telemetry.stays_off", "disable_instrumentation() was called earlier. Pass force=True to undo it.")
        return
    GLOBAL.enable(enable_sensitive_data=enable_sensitive_data, profile=profile, **options)
    settings = GLOBAL.current()
    assert settings is not None
    is_sensitive, redacts = settings.options.enable_sensitive_data, settings.options.redact is not None

    def enable(upstream: Any) -> None:
        # What the program has asked of upstream itself stays, unless this call says otherwise.
        stays = enable_sensitive_data is None and upstream.OBSERVABILITY_SETTINGS.enable_sensitive_data
        # Upstream writes agents' spans itself, so their prompts would get past `redact`.
        shows_prompts = (is_sensitive or stays) and not redacts
        upstream.enable_instrumentation(
            enable_sensitive_data=shows_prompts, enable_message_events=enable_message_events, force=force
        )

    GLOBAL.tell_agents(enable)


def enable_sensitive_telemetry(*, force: bool = False) -> None:
    """Turn telemetry on, and export messages and exception texts too.

    Args:
        force: Turn it on even after `disable_instrumentation`.
    """
    enable_instrumentation(enable_sensitive_data=True, force=force)


def disable_instrumentation() -> None:
    """Turn the global switch off, for agents too, and forget its options.

    Workflows with a setting of their own keep it. Only `enable_instrumentation(force=True)` turns it on again.
    """
    GLOBAL.disable()
    GLOBAL.tell_agents(lambda upstream: upstream.disable_instrumentation())


class _ObservabilitySettings:
    """A read-only view of the global switch."""

    @property
    def ENABLED(self) -> bool:  # noqa: N802
        """Whether workflows with no setting of their own are traced."""
        return GLOBAL.current() is not None

    @property
    def SENSITIVE_DATA_ENABLED(self) -> bool:  # noqa: N802
        """Whether their messages and exception texts are exported too."""
        settings = GLOBAL.current()
        return settings is not None and settings.options.enable_sensitive_data


OBSERVABILITY_SETTINGS = _ObservabilitySettings()
"""A read-only view of the global switch, with the flags `ENABLED` and `SENSITIVE_DATA_ENABLED`."""


def get_tracer(
    instrumenting_module_name: str = "agent_framework",
    instrumenting_library_version: str = __version__,
    schema_url: str | None = None,
    attributes: dict[str, Any] | None = None,
) -> trace.Tracer:
    """Get a tracer of the global provider, for spans of your own.

    Args:
        instrumenting_module_name: The name of the instrumentation scope. The default is Agent Framework's.
        instrumenting_library_version: The scope's version.
        schema_url: The scope's schema.
        attributes: The scope's attributes.
    """
    return trace.get_tracer(
        instrumenting_module_name, instrumenting_library_version, schema_url=schema_url, attributes=attributes
    )


def get_meter(
    name: str = "agent_framework",
    version: str = __version__,
    schema_url: str | None = None,
    attributes: dict[str, Any] | None = None,
) -> metrics.Meter:
    """Get a meter of the global provider, for metrics of your own.

    Args:
        name: The name of the instrumentation scope. The default is Agent Framework's.
        version: The scope's version.
        schema_url: The scope's schema.
        attributes: The scope's attributes.
    """
    return metrics.get_meter(name, version, schema_url=schema_url, attributes=attributes)
