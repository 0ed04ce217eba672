"""Which telemetry a workflow gets: its own setting, or else the global one."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from contextvars import ContextVar
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypedDict

from attrs import define, evolve, field, frozen, validators

if TYPE_CHECKING:
    from opentelemetry.trace import Tracer, TracerProvider

    from twinflow.profiles import Profile

Redactor = Callable[[str, Any], Any]

DEFAULT_MAX_PAYLOAD_LENGTH = 16_384
_FLAG = validators.instance_of(bool)
_WORDS = dict.fromkeys(("true", "1", "yes", "on"), True) | dict.fromkeys(("false", "0", "no", "off"), False)


@define(kw_only=True)
class WorkflowTelemetryOptions:
    """What a workflow's telemetry holds.

    Attributes:
        enable_sensitive_data: Export messages and exception texts.
        disable_workflow_build: Make no span for a build.
        disable_workflow_run: Make no span for a run or a session.
        disable_executor_process: Make no span when an executor handles a message.
        disable_edge_group_process: Make no span when an edge routes a message.
        disable_message_send: Make no span when a message is sent.
        max_payload_length: The characters after which an exported value is cut.
        redact: Called as `redact(kind, value)` with a copy of each value, and returns what to export in its place.
            If it raises, or the value cannot be copied, `[Withheld]` is exported.

    Raises:
        TypeError: An option has the wrong type.
        ValueError: `max_payload_length` is not positive.
    """

    enable_sensitive_data: bool = field(default=False, validator=_FLAG)
    disable_workflow_build: bool = field(default=False, validator=_FLAG)
    disable_workflow_run: bool = field(default=False, validator=_FLAG)
    disable_executor_process: bool = field(default=False, validator=_FLAG)
    disable_edge_group_process: bool = field(default=False, validator=_FLAG)
    disable_message_send: bool = field(default=False, validator=_FLAG)
    max_payload_length: int = field(
        default=DEFAULT_MAX_PAYLOAD_LENGTH, validator=[validators.instance_of(int), validators.gt(0)]
    )
    redact: Redactor | None = field(default=None, validator=validators.optional(validators.is_callable()))


class OptionKeywords(TypedDict, total=False):
    """The options as keyword arguments, but for `enable_sensitive_data`, which upstream lets be None."""

    disable_workflow_build: bool
    disable_workflow_run: bool
    disable_executor_process: bool
    disable_edge_group_process: bool
    disable_message_send: bool
    max_payload_length: int
    redact: Redactor | None


@frozen(eq=False)
class Settings:
    """`tracer` is None for the global provider. With `spans_only`, the other global providers get nothing."""

    profile: Profile
    options: WorkflowTelemetryOptions
    tracer: Tracer | TracerProvider | None = None
    spans_only: bool = False


def read_flag(name: str) -> bool | None:
    """A boolean environment variable, or None if it is unset or empty."""
    text = os.environ.get(name)
    word = text and text.strip().lower()
    if not word:
        return None
    if word not in _WORDS:
        raise ValueError(f"The environment variable {name} is {text!r}. Set it to true or false.")
    return _WORDS[word]


def choose_profile(name: str | None, default: str) -> Profile:
    from twinflow.profiles import UnknownProfileError, get_profile

    if name is not None:
        return get_profile(name)
    try:
        return get_profile(os.environ.get("TWINFLOW_PROFILE", "").strip() or default)
    except UnknownProfileError as error:
        raise UnknownProfileError(f"TWINFLOW_PROFILE: {error}") from None


def own_settings(
    options: WorkflowTelemetryOptions, profile: str | None, tracer: Tracer | TracerProvider | None
) -> Settings:
    """The setting of one workflow, as either builder makes it."""
    if tracer is not None and not hasattr(tracer, "start_span") and not hasattr(tracer, "get_tracer"):
        raise TypeError(f"Pass an OpenTelemetry Tracer or TracerProvider, not a {type(tracer).__name__}.")
    return Settings(choose_profile(profile, "dotnet"), evolve(options), tracer)


class GlobalSwitch:
    """The setting of every workflow that has none of its own."""

    def __init__(self) -> None:
        self.copy_attributes: Callable[[dict[str, Any]], dict[str, Any]] | None = None
        """Gives more attributes for each workflow span and event, for an exporter that drops some of ours."""
        self.reset()

    def reset(self) -> None:
        self._enabled: Settings | None = None
        self._choices: dict[str, Any] = {}
        self.is_disabled = False
        self._for_agents: list[Callable[[Any], None]] = []

    def tell_agents(self, *changes: Callable[[Any], None]) -> None:
        """Apply these to upstream's `observability` module, or keep them until the program has imported upstream."""
        self._for_agents += changes
        while self._for_agents and sys.modules.get("agent_framework") is not None:
            self._for_agents.pop(0)(import_module("agent_framework.observability"))

    def enable(self, **choices: Any) -> None:
        """What is left out, or None, stays as an earlier call set it."""
        read_flag("ENABLE_INSTRUMENTATION")
        merged = self._choices | {key: value for key, value in choices.items() if value is not None or key == "redact"}
        self._enabled = _global_settings(**merged)
        self._choices, self.is_disabled = merged, False

    def disable(self) -> None:
        self.reset()
        self.is_disabled = True

    def current(self) -> Settings | None:
        if self._enabled is not None or self.is_disabled:
            return self._enabled
        return _global_settings() if read_flag("ENABLE_INSTRUMENTATION") else None


def _global_settings(profile: str | None = None, **options: Any) -> Settings:
    options = {"enable_sensitive_data": bool(read_flag("ENABLE_SENSITIVE_DATA")), **options}
    return Settings(choose_profile(profile, "python"), WorkflowTelemetryOptions(**options))


GLOBAL = GlobalSwitch()

OVERRIDE: ContextVar[Callable[[Settings | None], Settings | None] | None] = ContextVar(
    "twinflow.telemetry_override", default=None
)
"""Lets a test capture or re-profile workflows without touching them or the global switch."""


def settings_for(own: object) -> Settings | None:
    settings = own if isinstance(own, Settings) else GLOBAL.current()
    override = OVERRIDE.get()
    return settings if override is None else override(settings)
