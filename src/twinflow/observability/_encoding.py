"""Records and requests as OTLP. The SDK's records go through the SDK's encoder, and our quick ones through this.

Protobuf merges two encoded messages of one type if their bytes are joined. So each attribute, which most records
share with many others, is encoded once as a record that holds nothing else, and a record is joined from such parts.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, Protocol

from opentelemetry.exporter.otlp.proto.common.metrics_encoder import encode_metrics
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord
from opentelemetry.proto.trace.v1.trace_pb2 import Span, SpanFlags, Status
from opentelemetry.trace import Link, SpanContext

from twinflow._telemetry.providers import logs_module
from twinflow.observability._otlp import Signal

encode_logs = logs_module("opentelemetry.exporter.otlp.proto.common.{_}log_encoder").encode_logs

LEVELS = {
    "traces": ("resource_spans", "scope_spans", "spans"),
    "logs": ("resource_logs", "scope_logs", "log_records"),
    "metrics": ("resource_metrics", "scope_metrics", "metrics", "data_points"),
}
"""The fields that lead from a request to its records."""

_MOST_PARTS, _LONGEST_KEPT, _MOST_WRITTEN = 20_000, 256, 50_000
_LOCAL: int = SpanFlags.SPAN_FLAGS_CONTEXT_HAS_IS_REMOTE_MASK
_REMOTE: int = _LOCAL | SpanFlags.SPAN_FLAGS_CONTEXT_IS_REMOTE_MASK
_TRACE_ID_HEAD = Span(trace_id=bytes(16)).SerializeToString()[:-16]
_FIELDS = {str: "string_value", bool: "bool_value", int: "int_value", float: "double_value"}


class Source(Protocol):
    """A tracer or logger. A quick record is a tuple that begins with its source."""

    def blank(self) -> Any:
        """An empty SDK record with this source's resource and scope."""


QuickSpanRecord = tuple[Source, bytes, int, int, int, int, Sequence[Link], Sequence[tuple[str, int]]]
"""What `span_parts` gave, its id, its parent's or 0, its start, its end, its links and its events."""
QuickLogRecord = tuple[Source, bytes, int, SpanContext]
"""The bytes that `log_parts` gave, its time, and the span that was current."""


class _AttributeParts(dict[tuple[str, Any, type], bytes]):
    """By key, value and type, since `True == 1`. A value that is not plain raises."""

    def __init__(self, message_type: Any) -> None:
        self._message_type = message_type
        self._spare: list[tuple[Any, Any, Any, int]] = []
        """Records with one attribute, which cost more to make than to fill. A thread takes one out while it writes."""
        self._text_head = lru_cache(maxsize=4096)(self._head_of_text)

    def __missing__(self, attribute: tuple[str, Any, type]) -> bytes:
        key, value, kind = attribute
        if kind is str:
            text = value.encode()
            part: bytes = self._text_head(key, len(text)) + text
        else:
            part = self._encode(key, value, kind)
        if len(part) <= _LONGEST_KEPT and kind is not float:
            if len(self) >= _MOST_PARTS:
                self.clear()
            self[attribute] = part
        return part

    def _head_of_text(self, key: str, size: int) -> bytes:
        """Ids and payloads are new each time. But a text is written last, after bytes that tell only its size."""
        part = self._encode(key, "x" * size, str)
        if not part.endswith(b"x" * size):
            raise ValueError("This protobuf library writes fields in another order.")
        return part[: len(part) - size]

    def _encode(self, key: str, value: Any, kind: type) -> bytes:
        try:
            record, pair, holder, written = self._spare.pop()
        except IndexError:
            record = self._message_type()
            pair = record.attributes.add()
            holder, written = pair.value, 0
        pair.key = key
        if kind is tuple:
            holder.ClearField("array_value")
            holder.array_value.SetInParent()
            add = holder.array_value.values.add
            for text in value:
                add().string_value = text
        else:
            setattr(holder, _FIELDS[kind], value)
        part: bytes = record.SerializeToString()
        # A message holds on to all that was ever written to it.
        if (written := written + len(part)) < _MOST_WRITTEN:
            self._spare.append((record, pair, holder, written))
        return part


_span_part = _AttributeParts(Span)
_log_part = _AttributeParts(LogRecord)


def trace_part(context: SpanContext) -> bytes:
    """What the spans below this one share with it."""
    part = _TRACE_ID_HEAD + context.trace_id.to_bytes(16)
    return part + Span(trace_state=context.trace_state.to_header()).SerializeToString() if context.trace_state else part


@lru_cache(maxsize=4096)
def _span_head(name: str, is_producer: bool, is_parent_remote: bool) -> bytes:
    kind = Span.SPAN_KIND_PRODUCER if is_producer else Span.SPAN_KIND_INTERNAL
    return Span(
        name=name, kind=kind, flags=_REMOTE if is_parent_remote else _LOCAL, status=Status()
    ).SerializeToString()


def span_parts(trace: bytes, name: str, is_producer: bool, is_parent_remote: bool, attributes: dict[str, Any]) -> bytes:
    """A span without its ids, times, links and events, which are quicker to encode a batch at a time."""
    parts = [trace, _span_head(name, is_producer, is_parent_remote)]
    for key, value in attributes.items():
        parts.append(_span_part[key, value, type(value)])
    return b"".join(parts)


@lru_cache(maxsize=256)
def _log_head(severity: Any, body: str, event_name: str | None) -> bytes:
    head = LogRecord(severity_number=severity.value, severity_text=severity.name, event_name=event_name or "")
    head.body.string_value = body
    return head.SerializeToString()


def log_parts(severity: Any, body: str, event_name: str | None, attributes: dict[str, Any]) -> bytes:
    parts = [_log_part[key, value, type(value)] for key, value in attributes.items()]
    return b"".join([_log_head(severity, body, event_name), *parts])


def _add_spans(spans: Any, records: list[QuickSpanRecord]) -> None:
    add = spans.add
    for _, parts, span_id, parent_id, began, ended, links, events in records:
        span = add()
        span.MergeFromString(parts)
        span.span_id = span_id.to_bytes(8)
        span.start_time_unix_nano = began
        span.end_time_unix_nano = ended
        if parent_id:
            span.parent_span_id = parent_id.to_bytes(8)
        for link in links:
            context, encoded = link.context, span.links.add()
            encoded.trace_id = context.trace_id.to_bytes(16)
            encoded.span_id = context.span_id.to_bytes(8)
            encoded.flags = _REMOTE if context.is_remote else _LOCAL
        for name, at in events:
            event = span.events.add()
            event.name, event.time_unix_nano = name, at


def _add_logs(logs: Any, records: list[QuickLogRecord]) -> None:
    for _, parts, at, context in records:
        log = logs.add()
        log.MergeFromString(parts)
        log.time_unix_nano = log.observed_time_unix_nano = at
        if context.is_valid:
            log.trace_id, log.span_id = context.trace_id.to_bytes(16), context.span_id.to_bytes(8)
            log.flags = context.trace_flags


def encoder_of(signal: Signal) -> Callable[[Sequence[Any]], Any]:
    """What turns a batch into one request."""
    return (lambda batch: encode_metrics(*batch)) if signal == "metrics" else partial(_request, signal)


def _request(signal: Signal, batch: Sequence[Any]) -> Any:
    encode_sdk_records: Any = encode_spans if signal == "traces" else encode_logs
    add_quick = _add_spans if signal == "traces" else _add_logs
    resources, scopes, records = LEVELS[signal]
    sdk_records: list[Any] = []
    by_source = defaultdict[Source, list[Any]](list)
    for record in batch:
        (by_source[record[0]] if type(record) is tuple else sdk_records).append(record)
    request = encode_sdk_records(sdk_records)
    for source, quick in by_source.items():
        # The SDK writes the resource and the scope, around a blank record that is then taken out.
        request.MergeFrom(encode_sdk_records([source.blank()]))
        encoded = getattr(getattr(getattr(request, resources)[-1], scopes)[0], records)
        del encoded[:]
        add_quick(encoded, quick)
    return request
