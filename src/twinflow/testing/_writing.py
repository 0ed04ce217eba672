"""Errors and spans, as a recording has them."""

from collections.abc import Mapping
from typing import Any

from twinflow._telemetry.type_names import bare_name_of, clr_name_of
from twinflow.testing._capture import SpanCapture
from twinflow.testing._format import Api, Json


def describe_error(error: Exception | None, api: Api) -> Json | None:
    name_of = clr_name_of if api == "dotnet" else bare_name_of
    return None if error is None else {"type": name_of(type(error)), "message": str(error)}


def describe_spans(capture: SpanCapture) -> list[Json]:
    spans, unended = capture.started, {span.key for span in capture.unended}
    numbers = {span.key: number for number, span in enumerate(spans, 1)}
    traces = {trace_id: number for number, trace_id in enumerate(dict.fromkeys(span.trace_id for span in spans), 1)}
    return [
        {
            "id": numbers[span.key],
            "trace": traces[span.trace_id],
            "parent": None if span.parent_key is None else numbers.get(span.parent_key, 0),
            "name": span.name,
            "kind": span.kind,
            "scope": span.emitter.scope,
            "attributes": _plain(span.attributes),
            "status": span.status,
            "status_message": span.status_message or None,
            "events": [{"name": event.name, "attributes": _plain(event.attributes)} for event in span.events],
            "links": [numbers.get(link.key, 0) for link in span.links],
            "ended": span.key not in unended,
        }
        for span in spans
    ]


def _plain(attributes: Mapping[str, Any]) -> Json:
    plain = {key: list(value) if isinstance(value, tuple) else value for key, value in attributes.items()}
    return plain | {"exception.stacktrace": "<stacktrace>"} if "exception.stacktrace" in plain else plain
