"""The mark on a message or request that names the span it came from."""

from opentelemetry.trace import Link, SpanContext, TraceFlags

from twinflow._core.messages import Origin


class SpanOrigin(Link):
    """In this process an origin is the link itself. Anywhere else it is a W3C `traceparent`."""

    def __str__(self) -> str:
        context = self.context
        return f"00-{context.trace_id:032x}-{context.span_id:016x}-{context.trace_flags:02x}"


def link_to(origin: Origin) -> Link:
    if type(origin) is SpanOrigin:
        return origin
    _, trace_id, span_id, flags = str(origin).split("-")
    return SpanOrigin(SpanContext(int(trace_id, 16), int(span_id, 16), True, TraceFlags(int(flags, 16))))
