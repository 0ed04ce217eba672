"""Spans from and to the OpenTelemetry SDK."""

from collections.abc import Hashable, Iterable, Sequence
from functools import lru_cache
from typing import Any, cast

from opentelemetry import trace
from opentelemetry.sdk.trace import Event as SdkEvent
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext

from twinflow.traces._spans._span import IS_REMOTE, NO_ATTRIBUTES, Attributes, Emitter, Event, Kind, Link, Span, Status

_KNOWS_IF_REMOTE = 0x100
_NO_SPAN = Span("", "", None, 0, 0)
_KINDS = {kind: cast(Kind, kind.name) for kind in trace.SpanKind}
_SDK_KINDS = {name: kind for kind, name in _KINDS.items()}
_STATUSES = {code: cast(Status, code.name) for code in trace.StatusCode}


def from_sdk(readable_spans: Iterable[ReadableSpan]) -> list[Span]:
    """Turn the OpenTelemetry SDK's finished spans into plain data, in the same order.

    Args:
        readable_spans: Such as those of an `InMemorySpanExporter`.
    """
    emitters: dict[tuple[int, int], Emitter] = {}
    shared: dict[Hashable, Attributes] = {}
    # The list keeps every resource and scope alive, so that their ids stay theirs.
    readables = list(readable_spans)
    spans = []
    for readable in readables:
        key = id(readable.resource), id(readable.instrumentation_scope)
        if key not in emitters:
            emitters[key] = _emitter(readable)
        attributes = _copied(readable.attributes)
        try:  # Equal attributes are shared, since the tools then read them once. The types tell True from 1.
            attributes = shared.setdefault((*attributes.items(), *map(type, attributes.values())), attributes)
        except TypeError:  # A value is a map.
            attributes = dict(attributes)
        spans.append(_span(readable, emitters[key], attributes))
    return spans


def _copied(attributes: Any) -> Attributes:
    """The SDK's mappings are slow to go through, and quick to copy."""
    if not attributes:
        return NO_ATTRIBUTES
    try:
        return cast(Attributes, attributes.copy())
    except AttributeError:
        return dict(attributes)


def _emitter(readable: ReadableSpan) -> Emitter:
    scope, resource = readable.instrumentation_scope, readable.resource
    if scope is None:
        return Emitter(resource=dict(resource.attributes), resource_schema_url=resource.schema_url)
    return Emitter(
        scope.name,
        scope.version or "",
        dict(resource.attributes),
        dict(scope.attributes or {}),
        scope.schema_url or "",
        resource.schema_url,
    )


def _span(readable: ReadableSpan, emitter: Emitter, attributes: Attributes) -> Span:
    context, parent, status = cast(SpanContext, readable.context), readable.parent, readable.status
    start, links, events, state = readable.start_time or 0, readable.links, readable.events, context.trace_state
    return Span(
        _trace_id(context.trace_id),
        context.span_id.to_bytes(8).hex(),
        parent.span_id.to_bytes(8).hex() if parent else None,
        start,
        readable.end_time or start,
        tuple(map(_link, links)) if links else (),
        emitter,
        readable.name,
        attributes,
        _KINDS[readable.kind],
        tuple([Event(event.name, event.timestamp, _copied(event.attributes)) for event in events]) if events else (),
        _STATUSES[status.status_code],
        status.description or "",
        _flags(context, parent is not None and parent.is_remote),
        _header(state),
        (readable.dropped_attributes, readable.dropped_events, readable.dropped_links),
    )


def _link(link: trace.Link) -> Link:
    context = link.context
    flags, state = _flags(context, context.is_remote), _header(context.trace_state)
    return Link(_trace_id(context.trace_id), context.span_id.to_bytes(8).hex(), _copied(link.attributes), flags, state)


def _header(state: trace.TraceState) -> str:
    return "" if state is trace.DEFAULT_TRACE_STATE or not state else state.to_header()


@lru_cache(maxsize=256)
def _trace_id(number: int) -> str:
    return f"{number:032x}"


def _flags(context: SpanContext, remote: bool) -> int:
    return int(context.trace_flags) | _KNOWS_IF_REMOTE | (IS_REMOTE if remote else 0)


def to_sdk(span: Span, like: ReadableSpan, source: Span = _NO_SPAN) -> ReadableSpan:
    """The span as the SDK's, with the resource and trace flags of `like`.

    If `source` is `like` as plain data, the result shares with `like` all that has not changed.
    """
    was = cast(SpanContext, like.context)
    is_same = span.span_id == source.span_id and span.trace_id == source.trace_id
    parent = like.parent
    if not is_same or span.parent_id != source.parent_id:
        parent = _context(span.trace_id, span.parent_id, span.flags, was) if span.parent_id else None
    events: Sequence[SdkEvent] = like.events if span.events and span.events is source.events else ()
    if span.events and not events:
        events = [SdkEvent(event.name, event.attributes, event.time_ns) for event in span.events]
    links: Sequence[trace.Link] = like.links if span.links and span.links is source.links else ()
    if span.links and not links:
        links = [trace.Link(_context(*link.key, link.flags, was), link.attributes) for link in span.links]
    return ReadableSpan(
        span.name,
        was if is_same else _context(span.trace_id, span.span_id, 0, was),
        parent,
        like.resource,
        span.attributes,
        events,
        links,
        kind=_SDK_KINDS[span.kind],
        status=like.status if is_same else trace.Status(trace.StatusCode[span.status], span.status_message or None),
        start_time=span.start_ns,
        end_time=span.end_ns,
        instrumentation_scope=_scope(span.emitter),
    )


def _context(trace_id: str, span_id: str, flags: int, like: SpanContext) -> SpanContext:
    return SpanContext(int(trace_id, 16), int(span_id, 16), bool(flags & IS_REMOTE), like.trace_flags, like.trace_state)


@lru_cache(maxsize=64)
def _scope(emitter: Emitter) -> InstrumentationScope:
    version = emitter.scope_version or None
    return InstrumentationScope(emitter.scope, version, emitter.scope_schema_url, emitter.scope_attributes)
