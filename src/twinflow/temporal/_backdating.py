"""Spans that begin in one process and end in another, or that happened a while ago.

OpenTelemetry cannot hand a span over. So a span is first started where no processor sees it, which settles its ids and
whether it is sampled. When it ends, it is made again with those ids and its first start time, and exported once.
"""

from collections.abc import Sequence
from copy import copy
from time import time_ns
from typing import Any, cast

from opentelemetry.context import Context
from opentelemetry.sdk.trace import SpanProcessor, Tracer
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF, ALWAYS_ON
from opentelemetry.trace import Link, NonRecordingSpan, Span, SpanContext, SpanKind

from twinflow._core.wire import Json
from twinflow._telemetry.origins import SpanOrigin, link_to


class _GivenIds(IdGenerator):
    def __init__(self, context: SpanContext) -> None:
        self._context = context

    def generate_span_id(self) -> int:
        return self._context.span_id

    def generate_trace_id(self) -> int:
        return self._context.trace_id

    def is_trace_id_random(self) -> bool:
        return self._context.trace_flags.random_trace_id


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
        """By span name: the `traceparent` and the start time."""
        self.exports = False
        self._tracer = tracer

    def start_span(
        self, name: str, context: Context | None, kind: SpanKind, attributes: Any, links: Sequence[Link]
    ) -> Span:
        tracer, start = copy(self._tracer), time_ns()
        if name in self.pins:
            origin, start = self.pins[name]
            pinned = link_to(origin).context
            tracer.id_generator = _GivenIds(pinned)
            tracer.sampler = ALWAYS_ON if pinned.trace_flags.sampled else ALWAYS_OFF
        if not self.exports:
            tracer.span_processor = cast(Any, SpanProcessor())
        span = tracer.start_span(name, context, kind, attributes, links, start)
        self.pins[name] = [str(SpanOrigin(span.get_span_context())), start]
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
