"""The real traces written again in the formats for which there is no real file."""

import json

from google.protobuf import json_format
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from tests.traces.recorded import TRACES


def protobuf_json(name, **options):
    """As protobuf's own mapping writes it: base64 ids and named enums."""
    return json_format.MessageToJson(TracesData.FromString((TRACES / name).read_bytes()), **options)


def jaeger(spans):
    """As Jaeger's UI downloads it."""

    def tags(pairs):
        types = {bool: "bool", int: "int64", float: "float64"}
        return [
            {
                "key": key,
                "type": types.get(type(value), "string"),
                "value": json.dumps(value) if isinstance(value, tuple) else value,
            }
            for key, value in pairs.items()
        ]

    def one(span):
        references = [("CHILD_OF", span.trace_id, span.parent_id)] * bool(span.parent_id)
        references += [("FOLLOWS_FROM", *link.key) for link in span.links]
        extra = {"otel.scope.name": span.emitter.scope, "otel.scope.version": span.emitter.scope_version}
        extra |= {"span.kind": span.kind.lower(), "internal.span.format": "otlp"}
        extra |= {"otel.status_code": "ERROR", "error": True} if span.status == "ERROR" else {}
        return {
            "traceID": span.trace_id.lstrip("0"),
            "spanID": span.span_id,
            "operationName": span.name,
            "references": [{"refType": kind, "traceID": trace, "spanID": own} for kind, trace, own in references],
            "startTime": span.start_ns // 1000,
            "duration": (span.end_ns - span.start_ns) // 1000,
            "tags": tags({**span.attributes, **extra}),
            "logs": [
                {"timestamp": e.time_ns // 1000, "fields": tags({"event": e.name, **e.attributes})} for e in span.events
            ],
            "processID": "p1",
        }

    traces = [
        {
            "traceID": trace_id,
            "spans": [one(span) for span in spans if span.trace_id == trace_id],
            "processes": {"p1": {"serviceName": spans[0].emitter.service, "tags": []}},
        }
        for trace_id in dict.fromkeys(span.trace_id for span in spans)
    ]
    return json.dumps({"data": traces, "total": 0, "errors": None})
