"""What the Python SDK's `ConsoleSpanExporter` prints. It leaves out the scope."""

from typing import Any

from twinflow.traces._read._common import hex_id, iso_time, parent_id, plain_value, text
from twinflow.traces._spans._span import KINDS, STATUSES, Attributes, Emitter, Event, Link, Span

_KINDS = {f"SpanKind.{kind}": kind for kind in KINDS}
_STATUSES = {status: status for status in STATUSES}


def span(printed: dict[str, Any], emitters: dict[Emitter, Emitter]) -> Span:
    resource, status = printed.get("resource") or {}, printed.get("status") or {}
    emitter = Emitter(resource=_attributes(resource), resource_schema_url=text(resource.get("schema_url") or ""))
    start = iso_time(printed["start_time"])
    return Span(
        *_ids(printed),
        parent_id(printed.get("parent_id")),
        start,
        iso_time(printed["end_time"]) if printed.get("end_time") else start,
        tuple(Link(*_ids(link), _attributes(link)) for link in printed.get("links") or ()),
        emitters.setdefault(emitter, emitter),
        text(printed["name"]),
        _attributes(printed),
        _KINDS.get(printed.get("kind", ""), "UNSPECIFIED"),
        tuple(
            Event(text(event["name"]), iso_time(event["timestamp"]), _attributes(event))
            for event in printed.get("events") or ()
        ),
        _STATUSES.get(status.get("status_code", ""), "UNSET"),
        text(status.get("description") or ""),
    )


def _ids(printed: dict[str, Any]) -> tuple[str, str]:
    return hex_id(printed["context"]["trace_id"], 32), hex_id(printed["context"]["span_id"], 16)


def _attributes(printed: dict[str, Any]) -> Attributes:
    return {key: plain_value(value) for key, value in (printed.get("attributes") or {}).items()}
