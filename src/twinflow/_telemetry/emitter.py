"""Starts, marks and ends spans for one setting. Nothing that the SDK or a processor raises gets past it."""

from collections.abc import Sequence
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import INVALID_SPAN, Link, Span, StatusCode, Tracer

from twinflow._core.graph import Graph
from twinflow._telemetry.application_log import log_failure, log_notice
from twinflow._telemetry.dotnet_ids import Ids, dotnet_ids, respelled_facts
from twinflow._telemetry.payloads import Payloads, exception_fields
from twinflow._telemetry.process import before_recording
from twinflow._telemetry.providers import QuickProvider, once_per_provider
from twinflow._telemetry.settings import GLOBAL, Settings
from twinflow._telemetry.spelling import FactValues, Speller, spellers_of
from twinflow._version import __version__


class Emitter:
    ids: Ids = {}  # noqa: RUF012

    def __init__(self, settings: Settings) -> None:
        before_recording()
        profile = self.profile = settings.profile
        self.options = settings.options
        self.spellers = spellers_of(profile.name)
        self.payloads = Payloads(settings) if settings.options.enable_sensitive_data else None
        source: Any = settings.tracer or trace.get_tracer_provider()
        version = __version__ if profile.scope_has_version else None
        self.tracer: Tracer = source if hasattr(source, "start_span") else _tracer_of(source, profile.scope, version)
        self._has_reported = False
        self._copies = GLOBAL.copy_attributes

    def describing(self, graph: Graph) -> "Emitter":
        """From here on, it spells executors' ids as its profile has them for this graph."""
        if self.profile.runtime == "dotnet":
            self.ids = dotnet_ids(graph)
        return self

    def start(
        self,
        speller: Speller,
        facts: FactValues,
        parent: Context | None,
        links: Sequence[Link] = (),
        known: dict[str, Any] | None = None,
    ) -> Span:
        """`known` holds attributes that `Speller.common` has spelled already."""
        try:
            if self.ids:
                facts = respelled_facts(facts, self.ids)
            attributes = speller.attributes(facts, speller.constants if known is None else known)
            if self._copies is not None:
                attributes |= self._copies(attributes)
            suffix = attributes.get(speller.name_suffix)
            name = speller.name if suffix is None else f"{speller.name} {suffix}"
            return self.tracer.start_span(name, parent, speller.kind, attributes, links)
        except Exception as error:
            self.report_failure(error)
            return INVALID_SPAN

    def add(self, span: Span, speller: Speller, facts: FactValues) -> None:
        try:
            facts = respelled_facts(facts, self.ids) if self.ids else facts
            span.set_attributes(self._with_copies(speller.attributes(facts)))
        except Exception as error:
            self.report_failure(error)

    def is_recording(self, span: Span) -> bool:
        try:
            return span.is_recording()
        except Exception as error:
            self.report_failure(error)
            return False

    def event(self, span: Span, name: str, attributes: dict[str, Any] | None = None) -> None:
        try:
            span.add_event(name, attributes)
        except Exception as error:
            self.report_failure(error)

    def end(self, span: Span) -> None:
        try:
            span.end()
        except Exception as error:
            self.report_failure(error)

    def mark_failed(self, span: Span, speller: Speller, error: BaseException, *, private: bool = False) -> None:
        """`private` withholds the exception's text even though sensitive data is on."""
        try:
            if span.is_recording():
                self._mark_failed(span, speller, error, private)
        except Exception as failure:
            self.report_failure(failure)

    def _mark_failed(self, span: Span, speller: Speller, error: BaseException, private: bool) -> None:
        error_type = speller.attributes({"error_type": type(error)})
        exception = exception_fields(error, None if private else self.payloads)
        message = exception.get("exception.message")
        span.set_attributes(self._with_copies(error_type))
        span.set_status(StatusCode.ERROR, message)
        if (events := speller.shape.events) is not None:
            details = self._with_copies({events.error_type_key: error_type["error.type"]})
            span.add_event(events.error, details if message is None else {**details, events.error_message_key: message})
        if message is not None:
            span.add_event("exception", exception)

    def _with_copies(self, attributes: dict[str, Any]) -> dict[str, Any]:
        return attributes if self._copies is None else attributes | self._copies(attributes)

    def report_failure(self, error: Exception) -> None:
        """Once a session, since a broken processor would raise for every span."""
        if not self._has_reported:
            self._has_reported = True
            log_notice(
                "telemetry.failed",
                f"A tracer, sampler or span processor raised {type(error).__name__}. The workflow goes on, "
                "but its trace may lack spans.",
            )


@once_per_provider
def _tracer_of(provider: trace.TracerProvider, scope: str, version: str | None) -> Any:
    try:
        if isinstance(provider, QuickProvider):
            return provider.quick(scope, version)
        return provider.get_tracer(scope, version)
    except Exception as error:
        log_failure("The tracer provider", type(error).__name__)
        return trace.NoOpTracer()
