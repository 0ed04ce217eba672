"""Spans that begin in one process and end in another, or that happened a while ago.

OpenTelemetry cannot hand a span over. So when a span begins, only its ids and its sampling are settled. When it ends,
it is made with those and its true start time, and exported once.
"""

from collections.abc import Sequence
from time import time_ns
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.trace import Tracer
from opentelemetry.trace import Link, NonRecordingSpan, Span, SpanContext, SpanKind, TraceFlags

from twinflow._core.wire import Json
from twinflow._telemetry.origins import SpanOrigin, link_to
from twinflow._telemetry.providers import is_stand_in, once_per_provider
from twinflow.observability._given_ids import settle, start_as

_MOST_WRAPPERS = 4


def sdk_tracer_behind(tracer: Any) -> Tracer | None:
    """Wrappers, such as Logfire's and our own, have the tracer that they wrap as `tracer`."""
    for _ in range(_MOST_WRAPPERS):
        if isinstance(tracer, Tracer):
            return tracer
        if isinstance(tracer, trace.ProxyTracer) and not is_stand_in(provider := trace.get_tracer_provider()):
            tracer = _resolved(tracer, id(provider))
        else:
            tracer = getattr(tracer, "tracer", None)
    return None


@once_per_provider
def _resolved(proxy: trace.ProxyTracer, _: int) -> trace.Tracer | None:
    """A tracer that was got before the provider was installed tells its scope only through a span. That never ends."""
    sampled = NonRecordingSpan(SpanContext(1, 1, False, TraceFlags(TraceFlags.SAMPLED)))
    span = proxy.start_span("twinflow.probe", trace.set_span_in_context(sampled, Context()))
    scope = getattr(span, "instrumentation_scope", None)
    return scope and trace.get_tracer(scope.name, scope.version, schema_url=scope.schema_url)


class _TimedSpan(NonRecordingSpan):
    """Its first event is at its start. It ends at `end`, or else when it is ended."""

    def __init__(self, span: Span, start: int, end: int | None) -> None:
        super().__init__(span.get_span_context())
        self._span, self._end = span, end
        self._next_event_at: int | None = start

    def is_recording(self) -> bool:
        return self._span.is_recording()

    def set_attributes(self, attributes: Any) -> None:
        self._span.set_attributes(attributes)

    def set_status(self, status: Any, description: str | None = None) -> None:
        self._span.set_status(status, description)

    def add_event(self, name: str, attributes: Any = None, timestamp: int | None = None) -> None:
        self._span.add_event(name, attributes, self._next_event_at)
        self._next_event_at = self._end

    def end(self, end_time: int | None = None) -> None:
        self._span.end(self._end)


class PinningTracer:
    """Makes each span as its pin says, and adds a pin for one that has none. Only if `exports` does it leave."""

    def __init__(self, tracer: Tracer) -> None:
        self.pins: Json = {}
        """By span name: the `traceparent`, the start time, and any attributes that the sampler added."""
        self.exports = False
        self._tracer = tracer

    def start_span(
        self, name: str, context: Context | None, kind: SpanKind, attributes: Any, links: Sequence[Link]
    ) -> Span:
        if name not in self.pins:
            settled, sampled = settle(self._tracer, name, context, kind, attributes, links)
            added = {key: value for key, value in sampled.items() if key not in attributes}
            self.pins[name] = [str(SpanOrigin(settled)), time_ns(), *([added] if added else [])]
        origin, start, *more = self.pins[name]
        pinned, state = link_to(origin).context, trace.get_current_span(context).get_span_context().trace_state
        own = SpanContext(pinned.trace_id, pinned.span_id, False, pinned.trace_flags, state)
        arguments = (name, context, kind, attributes | dict(*more), links, start)
        span = start_as(own, self._tracer, *arguments, exports=self.exports)
        return _TimedSpan(span, start, None)


class BackdatingTracer:
    """Makes each span at the moment `at`."""

    def __init__(self, tracer: Any) -> None:
        self.at = 0
        self._tracer = tracer

    def start_span(
        self, name: str, context: Context | None, kind: SpanKind, attributes: Any, links: Sequence[Link]
    ) -> Span:
        return _TimedSpan(self._tracer.start_span(name, context, kind, attributes, links, self.at), self.at, self.at)
