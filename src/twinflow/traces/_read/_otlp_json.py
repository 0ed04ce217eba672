"""OTLP JSON, also as protobuf's own JSON mapping writes it: base64 ids, named enums, or snake_case keys."""

import base64
import re
from collections.abc import Iterator
from typing import Any

import orjson

from twinflow.traces._read._common import (
    BATCH,
    MALFORMED,
    Decoded,
    check_depth,
    checked_time,
    hex_id,
    in_span,
    parent_id,
    text,
)
from twinflow.traces._read._retyping import retyped
from twinflow.traces._spans._span import (
    KINDS,
    NO_ATTRIBUTES,
    STATUSES,
    Attributes,
    Emitter,
    Event,
    Kind,
    Link,
    Span,
    Status,
)

Json = dict[str, Any]
_KINDS: dict[Any, Kind] = {key: kind for n, kind in enumerate(KINDS) for key in (n, str(n), f"SPAN_KIND_{kind}")}
_STATUSES: dict[Any, Status] = {
    key: code for n, code in enumerate(STATUSES) for key in (n, str(n), f"STATUS_CODE_{code}")
}
_NOTHING_DROPPED = (0, 0, 0)
_NOTHING: Json = {}


class Reader:
    def __init__(self, emitters: dict[Emitter, Emitter]) -> None:
        self._emitters = emitters
        self._attributes = Decoded[bytes, Attributes](lambda raw: _span_attributes(orjson.loads(raw)))
        self._trace_ids = Decoded[str, str](lambda written: hex_id(written, 32))
        self._parent_ids = Decoded(parent_id)
        self._names = Decoded[Any, str](text)

    def batches(self, request: Json) -> Iterator[list[Span]]:
        if "resource_spans" in request:
            request = _camel_case(request)
        for resource_spans in request.get("resourceSpans") or request.get("batches") or ():
            resource = _attributes((resource_spans.get("resource") or _NOTHING).get("attributes"))
            # OTLP had other names for scopes before 0.15, and Tempo's download still uses them.
            for group in resource_spans.get("scopeSpans") or resource_spans.get("instrumentationLibrarySpans") or ():
                scope = group.get("scope") or group.get("instrumentationLibrary") or _NOTHING
                emitter = Emitter(
                    text(scope.get("name") or ""),
                    text(scope.get("version") or ""),
                    resource,
                    _attributes(scope.get("attributes")),
                    text(group.get("schemaUrl") or ""),
                    text(resource_spans.get("schemaUrl") or ""),
                )
                emitter = self._emitters.setdefault(emitter, emitter)
                listed = group.get("spans") or []
                for start in range(0, len(listed), BATCH):
                    yield [self._span(span, emitter) for span in listed[start : start + BATCH]]

    def _span(self, span: Json, emitter: Emitter) -> Span:
        get = span.get
        try:
            links, events, status = get("links"), get("events"), get("status")
            dropped = get("droppedAttributesCount"), get("droppedEventsCount"), get("droppedLinksCount")
            return Span(
                self._trace_ids[span["traceId"]],
                hex_id(span["spanId"], 16),
                self._parent_ids[get("parentSpanId")],
                checked_time(int(get("startTimeUnixNano") or 0)),
                checked_time(int(get("endTimeUnixNano") or 0)),
                tuple([self._link(link) for link in links]) if links else (),
                emitter,
                self._names[get("name") or ""],
                self._shared_attributes(get("attributes")),
                _KINDS.get(get("kind"), "UNSPECIFIED"),
                tuple([_event(event) for event in events]) if events else (),
                _STATUSES.get(status.get("code"), "UNSET") if status else "UNSET",
                text(status.get("message") or "") if status else "",
                int(get("flags") or 0),
                text(get("traceState") or ""),
                _counts(*dropped) if any(dropped) else _NOTHING_DROPPED,
            )
        except MALFORMED as error:
            raise in_span(get("name"), error) from None

    def _shared_attributes(self, pairs: Any) -> Attributes:
        try:
            key = orjson.dumps(pairs)
        except orjson.JSONEncodeError:  # A lone surrogate, a huge integer or deep nesting.
            return _attributes(pairs)
        return _attributes(pairs) if b":null" in key else self._attributes[key]  # orjson writes NaN as null.

    def _link(self, link: Json) -> Link:
        return Link(
            self._trace_ids[link["traceId"]],
            hex_id(link["spanId"], 16),
            _attributes(link.get("attributes")),
            int(link.get("flags") or 0),
            text(link.get("traceState") or ""),
        )


def _counts(attributes: Any, events: Any, links: Any) -> tuple[int, int, int]:
    return int(attributes or 0), int(events or 0), int(links or 0)


def _event(event: Json) -> Event:
    time = checked_time(int(event.get("timeUnixNano") or 0))
    return Event(text(event.get("name") or ""), time, _attributes(event.get("attributes")))


def _span_attributes(pairs: Any) -> Attributes:
    """Aspire writes every value as text."""
    attributes = _attributes(pairs)
    return retyped(attributes) if all(isinstance(value, str) for value in attributes.values()) else attributes


def _attributes(pairs: Any, depth: int = 0) -> Attributes:
    if not pairs:
        return NO_ATTRIBUTES if depth == 0 else {}
    return {text(pair.get("key", "")): _value(pair.get("value") or _NOTHING, depth) for pair in pairs}


def _value(value: Json, depth: int) -> Any:
    if "stringValue" in value:
        return text(value["stringValue"])
    if "boolValue" in value:
        return value["boolValue"] in (True, "true")
    if "intValue" in value:
        return int(value["intValue"])
    if "doubleValue" in value:
        return float(value["doubleValue"])
    if "bytesValue" in value:
        return base64.b64decode(value["bytesValue"], altchars="-_")
    check_depth(depth + 1)
    if "arrayValue" in value:
        return tuple(_value(item, depth + 1) for item in value["arrayValue"].get("values") or ())
    if "kvlistValue" in value:
        return _attributes(value["kvlistValue"].get("values"), depth + 1)
    if value:
        raise ValueError(f"{str(value)[:60]} is not an OTLP attribute value")
    return None


def _camel_case(value: Any) -> Any:
    """OTLP has no maps, so every key is a field's name."""
    if isinstance(value, dict):
        return {_CAMEL_KEYS[key]: _camel_case(item) for key, item in value.items()}
    return [_camel_case(item) for item in value] if isinstance(value, list) else value


_CAMEL_KEYS = Decoded[str, str](lambda key: re.sub("_(.)", lambda match: match[1].upper(), key))
