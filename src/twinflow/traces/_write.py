"""OTLP JSON Lines: one export request a line, as the OpenTelemetry file exporter writes it."""

import base64
import json
import math
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any, BinaryIO

from twinflow.traces._files import write_whole
from twinflow.traces._span import KINDS, STATUSES, Attributes, Emitter, Span

_SPANS_PER_LINE = 512
Json = dict[str, Any]


def write_otlp_json_lines(spans: Iterable[Span], path: str | os.PathLike[str] | BinaryIO) -> None:
    """Write the spans to a file or a binary stream. A failure leaves no partial file."""
    if isinstance(path, str | os.PathLike):
        write_whole(path, _lines(spans))
    else:
        path.writelines(_lines(spans))


def _lines(spans: Iterable[Span]) -> Iterator[bytes]:
    remaining = iter(spans)
    while batch := list(islice(remaining, _SPANS_PER_LINE)):
        by_emitter: dict[Emitter, list[Json]] = defaultdict(list)
        for span in batch:
            by_emitter[span.emitter].append(_span(span))
        request = {"resourceSpans": [_resource_spans(*group) for group in by_emitter.items()]}
        # Unlike orjson, this escapes a lone surrogate, which Python strings can hold.
        yield json.dumps(request, separators=(",", ":")).encode() + b"\n"


def _set(**fields: Any) -> Json:
    return {key: value for key, value in fields.items() if value}


def _resource_spans(emitter: Emitter, spans: list[Json]) -> Json:
    scope = _set(name=emitter.scope, version=emitter.scope_version, attributes=_pairs(emitter.scope_attributes))
    return _set(
        resource={"attributes": _pairs(emitter.resource)},
        scopeSpans=[_set(scope=scope, spans=spans, schemaUrl=emitter.scope_schema_url)],
        schemaUrl=emitter.resource_schema_url,
    )


def _span(span: Span) -> Json:
    return _set(
        traceId=span.trace_id,
        spanId=span.span_id,
        parentSpanId=span.parent_id,
        traceState=span.trace_state,
        flags=span.flags,
        name=span.name,
        kind=KINDS.index(span.kind),
        startTimeUnixNano=str(span.start_ns),
        endTimeUnixNano=str(span.end_ns),
        attributes=_pairs(span.attributes),
        events=[
            _set(timeUnixNano=str(event.time_ns), name=event.name, attributes=_pairs(event.attributes))
            for event in span.events
        ],
        links=[
            _set(
                traceId=link.trace_id,
                spanId=link.span_id,
                traceState=link.trace_state,
                attributes=_pairs(link.attributes),
                flags=link.flags,
            )
            for link in span.links
        ],
        status=_set(code=STATUSES.index(span.status), message=span.status_message),
        droppedAttributesCount=span.dropped[0],
        droppedEventsCount=span.dropped[1],
        droppedLinksCount=span.dropped[2],
    )


def _pairs(attributes: Attributes) -> list[Json]:
    return [{"key": key, "value": _value(value)} for key, value in attributes.items()]


def _value(value: Any) -> Json:
    match value:
        case str():
            return {"stringValue": value}
        case bool():
            return {"boolValue": value}
        case int():
            return {"intValue": str(value)}
        case float():
            return {"doubleValue": value if math.isfinite(value) else json.dumps(value)}
        case bytes():
            return {"bytesValue": base64.b64encode(value).decode()}
        case Mapping():
            return {"kvlistValue": {"values": _pairs(value)}}
        case None:
            return {}
        case _:
            return {"arrayValue": {"values": [_value(item) for item in value]}}
