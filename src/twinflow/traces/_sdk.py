"""Spans from and to the OpenTelemetry SDK."""

from collections.abc import Iterable
from typing import cast

from opentelemetry import trace
from opentelemetry.sdk.trace import Event as SdkEvent
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext

from twinflow.traces._span import IS_REMOTE, Emitter, Event, Kind, Link, Span, Status

_KNOWS_IF_REMOTE = 0x100


def from_sdk(readable_spans: Iterable[ReadableSpan]) -> list[Span]:
    """The SDK's finished spans as plain data, in the same order."""
    emitters: dict[tuple[int, int], Emitter] = {}
    # The list keeps every resource and scope alive, so that their ids stay theirs.
    readables = list(readable_spans)
    spans = []
    for readable in readables:
        key = id(readable.resource), id(readable.instrumentation_scope)
        if key not in emitters:
            emitters[key] = _emitter(readable)
        spans.append(_span(readable, emitters[key]))
    return spans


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


def _span(readable: ReadableSpan, emitter: Emitter) -> Span:
    context, parent = cast(SpanContext, readable.context), readable.parent
    start = readable.start_time or 0
    return Span(
        f"{context.trace_id:032x}",
        f"{context.span_id:016x}",
        f"{parent.span_id:016x}" if parent else None,
        start,
        readable.end_time or start,
        tuple(
            Link(
                f"{link.context.trace_id:032x}",
                f"{link.context.span_id:016x}",
                dict(link.attributes or {}),
                _flags(link.context, link.context.is_remote),
                link.context.trace_state.to_header(),
            )
            for link in readable.links
        ),
        emitter,
        readable.name,
        dict(readable.attributes or {}),
        cast(Kind, readable.kind.name),
        tuple(Event(event.name, event.timestamp, dict(event.attributes or {})) for event in readable.events),
        cast(Status, readable.status.status_code.name),
        readable.status.description or "",
        _flags(context, parent is not None and parent.is_remote),
        context.trace_state.to_header(),
        (readable.dropped_attributes, readable.dropped_events, readable.dropped_links),
    )


def _flags(context: SpanContext, remote: bool) -> int:
    return int(context.trace_flags) | _KNOWS_IF_REMOTE | (IS_REMOTE if remote else 0)


def to_sdk(span: Span, like: ReadableSpan) -> ReadableSpan:
    """The span as the SDK's, with the resource and the trace flags of the one that it was made from."""
    was = cast(SpanContext, like.context)

    def context(trace_id: str, span_id: str, flags: int) -> SpanContext:
        return SpanContext(
            int(trace_id, 16), int(span_id, 16), bool(flags & IS_REMOTE), was.trace_flags, was.trace_state
        )

    emitter = span.emitter
    return ReadableSpan(
        span.name,
        context(span.trace_id, span.span_id, 0),
        context(span.trace_id, span.parent_id, span.flags) if span.parent_id else None,
        like.resource,
        span.attributes,
        [SdkEvent(event.name, event.attributes, event.time_ns) for event in span.events],
        [trace.Link(context(*link.key, link.flags), link.attributes) for link in span.links],
        kind=trace.SpanKind[span.kind],
        status=trace.Status(trace.StatusCode[span.status], span.status_message or None),
        start_time=span.start_ns,
        end_time=span.end_ns,
        instrumentation_scope=InstrumentationScope(
            emitter.scope, emitter.scope_version or None, emitter.scope_schema_url, emitter.scope_attributes
        ),
    )
