"""The mark on a message or request that names the span it came from."""

from opentelemetry.trace import Link, Span, SpanContext, TraceFlags

from twinflow._core.messages import Origin


class SpanOrigin(Link):
    """In this process an origin is the link itself. Anywhere else it is a W3C `traceparent`."""

    send: Span | None = None
    """The span itself, where it will be a parent: some samplers read their parent's attributes."""

    def __str__(self) -> str:
        context = self.context
        return f"00-{context.trace_id:032x}-{context.span_id:016x}-{context.trace_flags:02x}"


class HasOrigin:
    """A span that makes its origin more cheaply than it does its context."""

    def origin(self) -> SpanOrigin:
        raise NotImplementedError


def origin_of(span: Span) -> SpanOrigin | None:
    """None for a span that could not be made."""
    if isinstance(span, HasOrigin):
        return span.origin()
    context = span.get_span_context()
    return SpanOrigin(context) if context.is_valid else None


def link_to(origin: Origin) -> SpanOrigin:
    if not isinstance(origin, str):
        return origin  # type: ignore[return-value]
    _, trace_id, span_id, flags = origin.split("-")
    return SpanOrigin(SpanContext(int(trace_id, 16), int(span_id, 16), True, TraceFlags(int(flags, 16))))
