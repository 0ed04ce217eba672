"""The JSON that Jaeger's UI downloads, in which OTLP's other fields have become tags."""

from typing import Any

from twinflow.traces._read._common import MALFORMED, checked_time, hex_id, in_span, plain_value, text
from twinflow.traces._read._retyping import retyped
from twinflow.traces._spans._span import KINDS, Emitter, Event, Link, Span, Status

Json = dict[str, Any]
_KINDS = {kind.lower(): kind for kind in KINDS}


def spans(trace: Json, emitters: dict[Emitter, Emitter]) -> list[Span]:
    resources = {name: _resource(process) for name, process in (trace.get("processes") or {}).items()}
    found = []
    for span in trace["spans"]:
        try:
            found.append(_span(span, resources, emitters))
        except MALFORMED as error:
            raise in_span(span.get("operationName"), error) from None
    return found


def _span(span: Json, resources: dict[str, Json], emitters: dict[Emitter, Emitter]) -> Span:
    tags = _tags(span.get("tags"))
    resource = _resource(span["process"]) if span.get("process") else resources.get(span.get("processID", ""), {})
    emitter = Emitter(_scope_tag(tags, "name"), _scope_tag(tags, "version"), resource)
    trace_id, parent, links = hex_id(span["traceID"], 32), None, []
    for reference in span.get("references") or ():
        link = Link(hex_id(reference["traceID"], 32), hex_id(reference["spanID"], 16))
        if parent is None and reference.get("refType") == "CHILD_OF" and link.trace_id == trace_id:
            parent = link.span_id
        else:
            links.append(link)
    start = int(span["startTime"]) * 1000
    kind = _KINDS.get(tags.pop("span.kind", None), "INTERNAL")
    status, message = _status(tags), text(tags.pop("otel.status_description", ""))
    tags.pop("internal.span.format", None)
    return Span(
        trace_id,
        hex_id(span["spanID"], 16),
        parent,
        checked_time(start),
        checked_time(start + int(span.get("duration") or 0) * 1000),
        tuple(links),
        emitters.setdefault(emitter, emitter),
        text(span["operationName"]),
        retyped(tags),
        kind,
        tuple(_event(log) for log in span.get("logs") or ()),
        status,
        message,
    )


def _scope_tag(tags: Json, part: str) -> str:
    older = tags.pop(f"otel.library.{part}", "")
    return text(tags.pop(f"otel.scope.{part}", older))


def _status(tags: Json) -> Status:
    code, failed = tags.pop("otel.status_code", None), tags.pop("error", False)
    return "ERROR" if code == "ERROR" or failed in (True, "true") else "OK" if code == "OK" else "UNSET"


def _resource(process: Json) -> Json:
    return {"service.name": text(process.get("serviceName", "")), **_tags(process.get("tags"))}


def _event(log: Json) -> Event:
    fields = _tags(log.get("fields"))
    return Event(text(fields.pop("event", "")), checked_time(int(log["timestamp"]) * 1000), fields)


def _tags(listed: Any) -> Json:
    return {text(tag["key"]): _value(tag) for tag in listed or ()}


def _value(tag: Json) -> Any:
    value: Any = tag.get("value")
    return float(value) if tag.get("type") == "float64" else plain_value(value)
