"""Spans from the OpenTelemetry SDK."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, cast

from twinflow.traces._span import Emitter, Event, Kind, Link, Span, Status

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import ReadableSpan
    from opentelemetry.trace import SpanContext

_KNOWS_IF_REMOTE = 0x100
IS_REMOTE = 0x200


def from_sdk(readable_spans: Iterable["ReadableSpan"]) -> list[Span]:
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


def _emitter(readable: "ReadableSpan") -> Emitter:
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


def _span(readable: "ReadableSpan", emitter: Emitter) -> Span:
    context, parent = cast("SpanContext", readable.context), readable.parent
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


def _flags(context: "SpanContext", remote: bool) -> int:
    return int(context.trace_flags) | _KNOWS_IF_REMOTE | (IS_REMOTE if remote else 0)
