"""Starts, marks and ends spans for one setting. Nothing that the SDK or a processor raises gets past it."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import INVALID_SPAN, Link, Span, StatusCode, Tracer

from twinflow._telemetry.logs import log_notice
from twinflow._telemetry.payloads import Payloads, exception_fields
from twinflow._telemetry.settings import Settings
from twinflow._telemetry.spelling import Facts, Speller, spellers_of
from twinflow._version import __version__


class Emitter:
    def __init__(self, settings: Settings) -> None:
        profile = self.profile = settings.profile
        self.options = settings.options
        self.spellers = spellers_of(profile.name)
        self.payloads = Payloads(settings) if settings.options.enable_sensitive_data else None
        source: Any = settings.tracer or trace.get_tracer_provider()
        version = __version__ if profile.scope_has_version else None
        self.tracer: Tracer = source if hasattr(source, "start_span") else _tracer_of(source, profile.scope, version)
        self._has_complained = False

    def start(
        self,
        speller: Speller,
        facts: Facts,
        parent: Context | None,
        links: Sequence[Link] = (),
        known: dict[str, Any] | None = None,
    ) -> Span:
        """`known` holds attributes that `Speller.common` has spelled already."""
        try:
            attributes = speller.attributes(facts, speller.constants if known is None else known)
            suffix = attributes.get(speller.name_suffix)
            name = speller.name if suffix is None else f"{speller.name} {suffix}"
            return self.tracer.start_span(name, parent, speller.kind, attributes, links)
        except Exception as error:
            self.complain(error)
            return INVALID_SPAN

    def add(self, span: Span, speller: Speller, facts: Facts) -> None:
        try:
            span.set_attributes(speller.attributes(facts))
        except Exception as error:
            self.complain(error)

    def end(self, span: Span) -> None:
        try:
            span.end()
        except Exception as error:
            self.complain(error)

    def mark_failed(self, span: Span, speller: Speller, error: BaseException, *, private: bool = False) -> None:
        """`private` withholds the exception's text even though sensitive data is on."""
        if not span.is_recording():
            return
        error_type = speller.attributes({"error_type": type(error)})
        exception = exception_fields(error, None if private else self.payloads)
        message = exception.get("exception.message")
        span.set_attributes(error_type)
        span.set_status(StatusCode.ERROR, message)
        if (events := speller.shape.events) is not None:
            details = dict.fromkeys([events.error_type_key], error_type["error.type"])
            span.add_event(events.error, details if message is None else {**details, events.error_message_key: message})
        if message is not None:
            span.add_event("exception", exception)

    def complain(self, error: Exception) -> None:
        """Once a session, since a broken processor would raise for every span."""
        if not self._has_complained:
            self._has_complained = True
            log_notice(
                "telemetry.failed",
                f"A tracer, sampler or span processor raised {type(error).__name__}. The workflow goes on, "
                "but its trace may lack spans.",
            )


@lru_cache(maxsize=8)
def _tracer_of(provider: trace.TracerProvider, scope: str, version: str | None) -> Tracer:
    return provider.get_tracer(scope, version)
