"""Formats that list spans one by one, with their attributes as text: MLflow, Zipkin and Aspire's command line."""

import json
from contextlib import suppress
from typing import Any

from twinflow.traces._facts._vocabulary import operation_named, with_unknown
from twinflow.traces._read._common import checked_time, hex_id, iso_time, parent_id, plain_value, text
from twinflow.traces._read._retyping import retyped
from twinflow.traces._spans._span import KINDS, STATUSES, Emitter, Event, Kind, Link, Span, Status

Json = dict[str, Any]
Emitters = dict[Emitter, Emitter]
_RESOURCE_PREFIXES = ("service.", "telemetry.")


def from_mlflow(span: Json) -> Span:
    status, start = span.get("status") or {}, checked_time(int(span["start_time_unix_nano"]))
    return Span(
        *_mlflow_ids(span),
        parent_id(span.get("parent_span_id")),
        start,
        checked_time(int(span.get("end_time_unix_nano") or start)),
        tuple(Link(*_mlflow_ids(link)) for link in span.get("links") or ()),
        name=text(span["name"]),
        attributes=_with_gaps(span["name"], _mlflow_attributes(span), *["links"] * ("links" not in span)),
        kind=_kind(span.get("kind"), span["name"]),
        events=tuple(
            Event(text(event["name"]), checked_time(int(event["time_unix_nano"])), _plain(event.get("attributes")))
            for event in span.get("events") or ()
        ),
        status=_status(status.get("code")),
        status_message=text(status.get("message") or ""),
    )


def _mlflow_ids(span: Json) -> tuple[str, str]:
    return hex_id(span["trace_id"].removeprefix("tr-"), 32), hex_id(span["span_id"], 16)


def _mlflow_attributes(span: Json) -> Json:
    attributes = dict(span.get("attributes") or {})
    for key, value in attributes.items():
        with suppress(ValueError, TypeError):
            attributes[key] = json.loads(value)
    return _plain(attributes)


def from_zipkin(span: Json, emitters: Emitters) -> Span:
    tags, start = _plain(span.get("tags")), int(span["timestamp"]) * 1000
    resource = {key: tags.pop(key) for key in list(tags) if key.startswith(_RESOURCE_PREFIXES)}
    resource.setdefault("service.name", (span.get("localEndpoint") or {}).get("serviceName", ""))
    scope = [tags.pop(f"otel.scope.{part}", tags.pop(f"otel.library.{part}", "")) for part in ("name", "version")]
    emitter, error = Emitter(text(scope[0]), text(scope[1]), resource), tags.pop("error", None)
    status = _status(tags.pop("otel.status_code", None if error is None else "ERROR"))
    return Span(
        hex_id(span["traceId"], 32),
        hex_id(span["id"], 16),
        parent_id(span.get("parentId")),
        checked_time(start),
        checked_time(start + int(span.get("duration") or 0) * 1000),
        (),
        emitters.setdefault(emitter, emitter),
        text(span["name"]),
        _with_gaps(span["name"], tags, *["links"] * (operation_named(span["name"]) in ("handle", "route"))),
        _kind(span.get("kind"), span["name"]),
        tuple(map(_annotation, span.get("annotations") or ())),
        status,
        str(error or ""),
    )


def _annotation(annotation: Json) -> Event:
    """Python writes an event as `{"name": attributes}`, and .NET writes only its name."""
    name, attributes = text(annotation["value"]), {}
    with suppress(ValueError, AttributeError):
        ((name, attributes),) = json.loads(name).items()
    return Event(name, checked_time(int(annotation["timestamp"]) * 1000), _plain(attributes))


def from_aspire(span: Json, emitters: Emitters) -> Span:
    start, name = iso_time(span["timestamp"]), text(span["name"])
    emitter = Emitter(resource={"service.name": text(span.get("source") or "")})
    has_events = operation_named(name) in ("build", "session", "run")
    return Span(
        hex_id(span["traceId"], 32),
        hex_id(span["spanId"], 16),
        parent_id(span.get("parentSpanId")),
        start,
        checked_time(start + round((span.get("durationMs") or 0) * 1e6)),
        tuple(Link(hex_id(link["traceId"], 32), hex_id(link["spanId"], 16)) for link in span.get("links") or ()),
        emitters.setdefault(emitter, emitter),
        name,
        _with_gaps(name, _plain(span.get("attributes")), *["events"] * has_events),
        _kind(span.get("kind"), name),
        status=_status(span.get("status")),
        status_message=text(span.get("statusMessage") or ""),
    )


def _plain(attributes: Any) -> Json:
    return {key: plain_value(value) for key, value in (attributes or {}).items()}


def _with_gaps(name: str, attributes: Json, *lost: str) -> Any:
    return with_unknown(retyped(attributes), *(lost if operation_named(name) else ()))


def _kind(written: Any, name: str) -> Kind:
    word = str(written).upper().removeprefix("SPAN_KIND_")
    return next((kind for kind in KINDS if kind == word), "PRODUCER" if name == "message.send" else "INTERNAL")


def _status(written: Any) -> Status:
    word = str(written).upper().removeprefix("STATUS_CODE_")
    return next((status for status in STATUSES if status == word), "UNSET")
