"""OTLP JSON Lines: one export request a line, as the OpenTelemetry file exporter writes it."""

import base64
import json
import math
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import islice
from json.encoder import encode_basestring_ascii
from typing import Any, BinaryIO

from twinflow.traces._spans._files import write_whole
from twinflow.traces._spans._span import KINDS, STATUSES, Attributes, Emitter, Event, Link, Span

_SPANS_PER_LINE = 512
_KEPT = 20_000
Json = dict[str, Any]

# Unlike orjson, these escape a lone surrogate, which Python strings can hold.
_dumps = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
_quoted = encode_basestring_ascii


def write_otlp_json_lines(spans: Iterable[Span], path: str | os.PathLike[str] | BinaryIO) -> None:
    """Write spans as OTLP JSON Lines. A failure leaves no partial file.

    Args:
        spans: In the order in which they are to be written.
        path: A file, which is replaced if it exists, or a binary stream.

    Raises:
        OSError: It cannot be written.
    """
    if isinstance(path, str | os.PathLike):
        write_whole(path, _OtlpWriter().lines(spans))
    else:
        path.writelines(_OtlpWriter().lines(spans))


class _OtlpWriter:
    """It joins text itself, since spans share their attributes, and the JSON of those can then be shared too."""

    def __init__(self) -> None:
        self._written: dict[int, tuple[str, Attributes]] = {}
        """By the id of the attributes, which are kept so that the id stays theirs."""

    def lines(self, spans: Iterable[Span]) -> Iterator[bytes]:
        remaining = iter(spans)
        while batch := list(islice(remaining, _SPANS_PER_LINE)):
            if len(self._written) > _KEPT:
                self._written.clear()
            by_emitter: dict[Emitter, list[str]] = defaultdict(list)
            emitter = None
            for span in batch:
                if span.emitter is not emitter:
                    emitter, texts = span.emitter, by_emitter[span.emitter]
                texts.append(self._span(span))
            groups = ",".join([self._resource_spans(*group) for group in by_emitter.items()])
            yield f'{{"resourceSpans":[{groups}]}}\n'.encode()

    def _resource_spans(self, emitter: Emitter, spans: list[str]) -> str:
        scope = f'"name":{_quoted(emitter.scope)}{_text("version", emitter.scope_version)}'
        return (
            f'{{"resource":{{{self._attributes(emitter.resource)[1:]}}},"scopeSpans":[{{'
            f'"scope":{{{scope}{self._attributes(emitter.scope_attributes)}}},"spans":[{",".join(spans)}]'
            f"{_text('schemaUrl', emitter.scope_schema_url)}}}]{_text('schemaUrl', emitter.resource_schema_url)}}}"
        )

    def _span(self, span: Span) -> str:
        more = f',"parentSpanId":{_quoted(span.parent_id)}' if span.parent_id else ""
        if span.events:
            more += f',"events":[{",".join(map(self._event, span.events))}]'
        if links := span.links:
            more += f',"links":[{self._link(links[0]) if len(links) == 1 else ",".join(map(self._link, links))}]'
        written = self._written.get(id(span.attributes))
        usual = _usual(
            span.name, span.kind, span.flags, span.trace_state, span.status, span.status_message, span.dropped
        )
        return (
            f'{{"traceId":{_quoted(span.trace_id)},"spanId":{_quoted(span.span_id)},{usual}'
            f',"startTimeUnixNano":"{span.start_ns}","endTimeUnixNano":"{span.end_ns}"'
            f"{written[0] if written else self._attributes(span.attributes)}{more}}}"
        )

    def _event(self, event: Event) -> str:
        attributes = self._attributes(event.attributes) if event.attributes else ""
        return f'{{"timeUnixNano":"{event.time_ns}","name":{_quoted(event.name)}{attributes}}}'

    def _link(self, link: Link) -> str:
        more = f',"flags":{link.flags}' if link.flags else ""
        if link.trace_state or link.attributes:
            more += _text("traceState", link.trace_state) + self._attributes(link.attributes)
        return f'{{"traceId":{_quoted(link.trace_id)},"spanId":{_quoted(link.span_id)}{more}}}'

    def _attributes(self, attributes: Attributes) -> str:
        """The field, with the comma before it."""
        if id(attributes) not in self._written:
            pairs = [
                f'{{"key":{_quoted(key)},"value":{{"stringValue":{_quoted(value)}}}}}'
                if type(value) is str
                else _texts_pair(key, value)
                if type(value) is tuple and all(type(item) is str for item in value)
                else _dumps({"key": key, "value": _value(value)})
                for key, value in attributes.items()
            ]
            self._written[id(attributes)] = f',"attributes":[{",".join(pairs)}]' if pairs else "", attributes
        return self._written[id(attributes)][0]


@lru_cache(maxsize=256)
def _texts_pair(key: str, texts: tuple[str, ...]) -> str:
    """Each translated run lists the same few keys as inferred or unknown."""
    return _dumps({"key": key, "value": _value(texts)})


def _text(key: str, value: str) -> str:
    return f',"{key}":{_quoted(value)}' if value else ""


@lru_cache(maxsize=4096)
def _usual(name: str, kind: Any, flags: int, state: str, status: Any, message: str, dropped: tuple[int, ...]) -> str:
    """The fields that many spans have alike."""
    fields = _set(
        traceState=state,
        flags=flags,
        kind=KINDS.index(kind),
        status=_set(code=STATUSES.index(status), message=message),
        droppedAttributesCount=dropped[0],
        droppedEventsCount=dropped[1],
        droppedLinksCount=dropped[2],
    )
    return _dumps({"name": name, **fields})[1:-1]


def _set(**fields: Any) -> Json:
    return {key: value for key, value in fields.items() if value}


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
            return {"kvlistValue": {"values": [{"key": key, "value": _value(item)} for key, item in value.items()]}}
        case None:
            return {}
        case _:
            return {"arrayValue": {"values": [_value(item) for item in value]}}
