"""Spans that are plain records, for a provider whose every destination is our own OTLP sender.

An SDK span takes locks and checks every value, and its encoder builds a message for each attribute. A quick span holds
only what needs none of that: plain attributes, bare links and bare events, within the provider's limits. Asked for
anything more, it becomes an SDK span with the same ids, so the SDK's rules are not written a second time.

It is encoded as it ends. Bytes take less memory, and give the garbage collector no work.
"""

from collections.abc import Mapping, Sequence
from itertools import starmap
from operator import length_hint
from struct import error as PackingError  # noqa: N812
from sys import maxsize
from time import time_ns
from typing import Any, cast

from opentelemetry.context import Context, get_current
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor, Tracer, TracerProvider
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import (
    INVALID_SPAN,
    INVALID_SPAN_CONTEXT,
    Link,
    NonRecordingSpan,
    Span,
    SpanContext,
    SpanKind,
    get_current_span,
    set_span_in_context,
)

from twinflow._telemetry.origins import HasOrigin, SpanOrigin
from twinflow._telemetry.providers import QuickProvider
from twinflow.observability._encoding import encode_span, event_part, link_part, trace_part
from twinflow.observability._given_ids import settle, span_limits, start_as
from twinflow.observability._queue import ExportQueue

_PRODUCER = SpanKind.PRODUCER  # A profile's spans are this or INTERNAL.
(_SPAN_KEY,) = set_span_in_context(INVALID_SPAN, Context())
"""Where a context keeps its span. To look there costs a fifth of what `get_current_span` does."""


def _are_plain(attributes: Mapping[str, Any]) -> bool:
    """Whether the SDK would keep them as they are, and nobody can change them later."""
    for key, value in attributes.items():
        kind = type(value)
        is_plain = (
            kind is str
            or kind in (bool, float)
            or (kind is int and -(2**63) <= value < 2**63)
            or (kind is tuple and all(type(item) is str for item in value))
        )
        if not (is_plain and type(key) is str and key):
            return False
    return True


def _longest_text(attributes: Mapping[str, Any]) -> int:
    texts = (text for value in attributes.values() for text in (value if type(value) is tuple else (value,)))
    return max(map(length_hint, texts), default=0)


class QuickTracerProvider(TracerProvider, QuickProvider):
    """Its own tracers are the SDK's. `queues` is None once it has a processor that needs the SDK's spans."""

    def __init__(self, resource: Resource) -> None:
        self.queues: list[ExportQueue[Any]] | None = []
        self.limits = span_limits()
        super().__init__(resource=resource, shutdown_on_exit=False, span_limits=self.limits)
        self._standard_sampler = self.sampler

    def add_span_processor(self, span_processor: SpanProcessor) -> None:
        self.queues = None
        super().add_span_processor(span_processor)

    def add_otlp(self, processor: SpanProcessor, queue: ExportQueue[Any]) -> None:
        super().add_span_processor(processor)
        if self.queues is not None:
            self.queues.append(queue)

    def quick(self, name: str, version: str | None) -> Any:
        tracer = self.get_tracer(name, version)
        is_standard = isinstance(tracer, Tracer) and tracer.sampler is self._standard_sampler
        return QuickTracer(self, cast(Tracer, tracer)) if is_standard else tracer


class QuickTracer:
    """For the emitter alone, which gives it attributes in a dict that it may keep, and bare, valid links."""

    def __init__(self, provider: QuickTracerProvider, tracer: Tracer) -> None:
        self.provider = provider
        self.tracer = tracer
        limits = provider.limits
        self.max_attributes, self.max_links, self.max_events = (
            maxsize if limit is None else limit
            for limit in (limits.max_span_attributes, limits.max_links, limits.max_events)
        )
        # Adding an event copies those before it, so their number is capped.
        self.max_events = min(self.max_events, 128)
        self.max_length = limits.max_span_attribute_length
        self._new_span_id = tracer.id_generator.generate_span_id

    def start_span(
        self,
        name: str,
        context: Context | None,
        kind: SpanKind,
        attributes: dict[str, Any],
        links: Sequence[Link],
        start_time: int | None = None,
    ) -> Span:
        if self.provider.queues is None:
            return self.tracer.start_span(name, context, kind, attributes, links, start_time)
        parent = (get_current() if context is None else context).get(_SPAN_KEY)
        span = QuickSpan()
        if type(parent) is QuickSpan and parent.source is self:
            # Each sampler that the standard variables can name keeps the children of a span that it kept.
            span.trace, span.span_id, span.parent_id = parent.trace, self._new_span_id(), parent.span_id
        else:
            own, _ = settle(self.tracer, name, context, kind, attributes, links)
            if not own.trace_flags.sampled:
                return NonRecordingSpan(own)
            above = get_current_span(context).get_span_context()
            span.trace, span.own_context = (own, trace_part(own)), own
            span.span_id, span.parent_id = own.span_id, above.span_id if above.is_valid else 0
            span.is_parent_remote = above.is_remote
        span.source, span.label, span.role = self, name, kind
        span.fields, span.causes = attributes, links
        span.began = start_time or time_ns()
        return span

    def blank(self) -> ReadableSpan:
        resource, info = self.tracer.resource, self.tracer.instrumentation_info
        scope = InstrumentationScope(info.name, info.version, info.schema_url)
        return ReadableSpan("", INVALID_SPAN_CONTEXT, resource=resource, instrumentation_scope=scope)


class _QuickOrigin(SpanOrigin):
    """The link to a quick span, encoded once for all the spans that will have it."""

    attributes, dropped_attributes = None, 0

    def __init__(self, trace: SpanContext, span_id: int) -> None:
        self._trace, self._span_id = trace, span_id
        self.part = link_part(trace.trace_id, span_id, False)

    @property
    def context(self) -> SpanContext:
        trace = self._trace
        return SpanContext(trace.trace_id, self._span_id, False, trace.trace_flags, trace.trace_state)


def _part_of(link: Link) -> bytes:
    if type(link) is _QuickOrigin:
        return link.part
    context = link.context
    return link_part(context.trace_id, context.span_id, context.is_remote)


class QuickSpan(Span, HasOrigin):
    """Its fields avoid the names of the SDK's, such as `attributes`, which it gets from an SDK span."""

    source: QuickTracer
    trace: tuple[SpanContext, bytes]
    """The context of the first quick span above it, for the trace's id, flags and state; and those as bytes."""
    span_id: int
    parent_id: int
    label: str
    role: SpanKind
    fields: dict[str, Any]
    causes: Sequence[Link]
    began: int
    ended = 0
    is_parent_remote = False
    event_times: tuple[tuple[str, int], ...] = ()
    own_context: SpanContext | None = None
    _sdk_span: Span | None = None

    def get_span_context(self) -> SpanContext:
        if self.own_context is None:
            trace, _ = self.trace
            self.own_context = SpanContext(trace.trace_id, self.span_id, False, trace.trace_flags, trace.trace_state)
        return self.own_context

    def origin(self) -> SpanOrigin:
        return _QuickOrigin(self.trace[0], self.span_id)

    def is_recording(self) -> bool:
        return not self.ended

    def set_attributes(self, attributes: Mapping[str, Any]) -> None:
        if self._sdk_span is None and not self.ended and _are_plain(attributes):
            self.fields.update(attributes)
        else:
            self._as_sdk_span().set_attributes(attributes)

    def set_attribute(self, key: str, value: Any) -> None:
        self.set_attributes({key: value})

    def add_event(self, name: str, attributes: Any = None, timestamp: int | None = None) -> None:
        is_bare = not attributes and type(name) is str and name.isascii()
        if self._sdk_span is None and not self.ended and is_bare and len(self.event_times) < self.source.max_events:
            self.event_times += ((name, timestamp or time_ns()),)
        else:
            self._as_sdk_span().add_event(name, attributes, timestamp)

    def add_link(self, context: SpanContext, attributes: Any = None) -> None:
        self._as_sdk_span().add_link(context, attributes)

    def update_name(self, name: str) -> None:
        self._as_sdk_span().update_name(name)

    def set_status(self, status: Any, description: str | None = None) -> None:
        self._as_sdk_span().set_status(status, description)

    def record_exception(self, *arguments: Any, **keywords: Any) -> None:
        self._as_sdk_span().record_exception(*arguments, **keywords)

    def end(self, end_time: int | None = None) -> None:
        if self.ended:
            return
        source, fields, ended = self.source, self.fields, end_time or time_ns()
        queues = source.provider.queues
        if (
            queues is not None
            and self._sdk_span is None
            and len(fields) <= source.max_attributes
            and len(self.causes) <= source.max_links
            and (source.max_length is None or _longest_text(fields) <= source.max_length)
        ):
            try:
                more = [*map(_part_of, self.causes)] if self.causes else []
                if self.event_times:
                    more += starmap(event_part, self.event_times)
                record = encode_span(
                    self.trace[1],
                    self.span_id,
                    self.parent_id,
                    self.is_parent_remote,
                    self.label,
                    self.role is _PRODUCER,
                    self.began,
                    ended,
                    fields,
                    more,
                )
            except (KeyError, TypeError, ValueError, OverflowError, PackingError):
                pass  # Such as a workflow's name that is an enumeration's member, or is not Unicode.
            else:
                self.ended = ended
                for queue in queues:
                    queue.put((source, record), len(record))
                return
        span, self.ended = self._as_sdk_span(), ended
        span.end(ended)

    def _as_sdk_span(self) -> Span:
        if self._sdk_span is None:
            trace, source = self.trace[0], self.source
            above = SpanContext(
                trace.trace_id, self.parent_id, self.is_parent_remote, trace.trace_flags, trace.trace_state
            )
            parent = set_span_in_context(NonRecordingSpan(above), Context())
            arguments = (self.label, parent, self.role, self.fields, self.causes, self.began)
            span = start_as(self.get_span_context(), source.tracer, *arguments, exports=not self.ended)
            for name, at in self.event_times:
                span.add_event(name, None, at)
            if self.ended:
                span.end(self.ended)
            self._sdk_span = span
        return self._sdk_span


def _read_from_sdk_span(name: str) -> property:
    return property(lambda span: getattr(span._as_sdk_span(), name))


# Instrumentations read the current span's `name`, `attributes` or `resource`, which the API does not promise.
# These are properties, because a `__getattr__` would slow down every other attribute.
for _name in set(dir(ReadableSpan)) - set(dir(QuickSpan)):
    if not _name.startswith("_"):
        setattr(QuickSpan, _name, _read_from_sdk_span(_name))
