"""Records and requests as OTLP. The SDK's records go through the SDK's encoder, and our quick ones through this.

Protobuf merges two encoded messages of one type if their bytes are joined. So each attribute, which most records
share with many others, is encoded once as a record that holds nothing else, and a record is joined from such parts.
Ids and times have a fixed size, so they are packed behind the bytes that the library writes ahead of them.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, partial
from importlib.metadata import version
from struct import Struct
from typing import Any, Protocol

from opentelemetry.exporter.otlp.proto.common.metrics_encoder import encode_metrics
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord, ScopeLogs
from opentelemetry.proto.trace.v1.trace_pb2 import ScopeSpans, Span, SpanFlags, Status
from opentelemetry.trace import SpanContext

from twinflow._telemetry.providers import logs_module
from twinflow.observability._otlp import Signal

REQUESTS: dict[Signal, Any] = {
    "traces": ExportTraceServiceRequest,
    "logs": ExportLogsServiceRequest,
    "metrics": ExportMetricsServiceRequest,
}
LEVELS = {
    "traces": ("resource_spans", "scope_spans", "spans"),
    "logs": ("resource_logs", "scope_logs", "log_records"),
    "metrics": ("resource_metrics", "scope_metrics", "metrics", "data_points"),
}
"""The fields that lead from a request to its records."""

_ENCODERS = "opentelemetry-exporter-otlp-proto-common"
_MOST_PARTS, _LONGEST_KEPT, _MOST_WRITTEN = 20_000, 256, 50_000
_LOCAL: int = SpanFlags.SPAN_FLAGS_CONTEXT_HAS_IS_REMOTE_MASK
_REMOTE: int = _LOCAL | SpanFlags.SPAN_FLAGS_CONTEXT_IS_REMOTE_MASK
_SPANS = ScopeSpans.SPANS_FIELD_NUMBER
_FIELDS = {str: "string_value", bool: "bool_value", int: "int_value", float: "double_value"}


class Source(Protocol):
    """A tracer or logger. A quick record is a tuple of its source and its bytes."""

    def blank(self) -> Any:
        """An empty SDK record with this source's resource and scope."""


def _head(size: int, message: Any) -> bytes:
    """What comes before the value of the message's only field, which has `size` bytes."""
    head: bytes = message.SerializeToString()[:-size]
    return head


_TRACE_ID = _head(16, Span(trace_id=bytes(16)))
_SPAN_ID, _PARENT_ID = _head(8, Span(span_id=bytes(8))), _head(8, Span(parent_span_id=bytes(8)))
_START, _END = _head(8, Span(start_time_unix_nano=1)), _head(8, Span(end_time_unix_nano=1))
_LOG_TIME, _LOG_SEEN = _head(8, LogRecord(time_unix_nano=1)), _head(8, LogRecord(observed_time_unix_nano=1))
_LOG_TRACE_ID, _LOG_SPAN_ID = _head(16, LogRecord(trace_id=bytes(16))), _head(8, LogRecord(span_id=bytes(8)))
_pack_id, _pack_ids = Struct(">2sQ").pack, Struct(">2sQ2sQ").pack
_pack_times = Struct("<cQcQ").pack


@lru_cache(maxsize=4096)
def _nested(number: int, size: int) -> bytes:
    """What comes before a message of `size` bytes in the field `number` of another: a tag, and the size as a varint."""
    head = [number << 3 | 2]
    while size > 0x7F:
        head.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*head, size])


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
    part = _TRACE_ID + context.trace_id.to_bytes(16)
    return part + Span(trace_state=context.trace_state.to_header()).SerializeToString() if context.trace_state else part


@lru_cache(maxsize=4096)
def _span_head(name: str, is_producer: bool, is_parent_remote: bool) -> bytes:
    kind = Span.SPAN_KIND_PRODUCER if is_producer else Span.SPAN_KIND_INTERNAL
    return Span(
        name=name, kind=kind, flags=_REMOTE if is_parent_remote else _LOCAL, status=Status()
    ).SerializeToString()


def _link_head(flags: int) -> bytes:
    part = Span.Link(flags=flags).SerializeToString()
    return _nested(Span.LINKS_FIELD_NUMBER, len(part + _TRACE_ID + _SPAN_ID) + 24) + part + _TRACE_ID


_LINK_HEADS = _link_head(_LOCAL), _link_head(_REMOTE)


def link_part(trace_id: int, span_id: int, is_remote: bool) -> bytes:
    """A link's ids have the same field numbers as a span's."""
    return _LINK_HEADS[is_remote] + trace_id.to_bytes(16) + _pack_id(_SPAN_ID, span_id)


@lru_cache(maxsize=256)
def _event_head(name: str) -> bytes:
    part = Span.Event(name=name).SerializeToString() + _head(8, Span.Event(time_unix_nano=1))
    return _nested(Span.EVENTS_FIELD_NUMBER, len(part) + 8) + part


def event_part(name: str, at: int) -> bytes:
    return _event_head(name) + int.to_bytes(at, 8, "little")


def encode_span(
    trace: bytes,
    span_id: int,
    parent_id: int,
    is_parent_remote: bool,
    name: str,
    is_producer: bool,
    began: int,
    ended: int,
    attributes: dict[str, Any],
    more: Iterable[bytes],
) -> bytes:
    """A span as an item of its scope's list. `parent_id` is 0 for a root, and `more` has its links and events."""
    ids = _pack_ids(_SPAN_ID, span_id, _PARENT_ID, parent_id) if parent_id else _pack_id(_SPAN_ID, span_id)
    parts = [trace, ids, _span_head(name, is_producer, is_parent_remote), _pack_times(_START, began, _END, ended)]
    for key, value in attributes.items():
        parts.append(_span_part[key, value, type(value)])
    parts += more
    span = b"".join(parts)
    return _nested(_SPANS, len(span)) + span


@lru_cache(maxsize=256)
def _log_head(severity: Any, body: str, event_name: str | None, flags: int) -> bytes:
    head = LogRecord(severity_number=severity.value, severity_text=severity.name, event_name=event_name or "")
    head.body.string_value, head.flags = body, flags
    return head.SerializeToString()


def encode_log(
    severity: Any, body: str, event_name: str | None, at: int, span: SpanContext, attributes: dict[str, Any]
) -> bytes:
    """A log record as an item of its scope's list. `span` is the one that was current."""
    parts = [_pack_times(_LOG_TIME, at, _LOG_SEEN, at)]
    for key, value in attributes.items():
        parts.append(_log_part[key, value, type(value)])
    if is_traced := span.is_valid:
        parts += _LOG_TRACE_ID, span.trace_id.to_bytes(16), _pack_id(_LOG_SPAN_ID, span.span_id)
    record = _log_head(severity, body, event_name, span.trace_flags if is_traced else 0) + b"".join(parts)
    return _nested(ScopeLogs.LOG_RECORDS_FIELD_NUMBER, len(record)) + record


def encoder_of(signal: Signal) -> Callable[[Sequence[Any]], bytes]:
    """What turns a batch into the body of one request."""
    if signal == "metrics":
        return lambda batch: encode_metrics(*batch).SerializeToString()
    return partial(_request, encode_spans if signal == "traces" else log_encoder(), LEVELS[signal])


def log_encoder() -> Callable[[Any], Any]:
    """Imported only when needed: its package does not ask for the SDK of its own release, and fails beside another."""
    try:
        return logs_module("opentelemetry.exporter.otlp.proto.common.{_}log_encoder").encode_logs  # type: ignore[no-any-return]
    except ImportError as error:
        raise ImportError(
            f"Logs cannot go over OTLP, since {_ENCODERS} {version(_ENCODERS)} does not fit opentelemetry-sdk "
            f"{version('opentelemetry-sdk')}. Install twinflow with its [otlp] extra, which keeps them in step."
        ) from error


def _request(encode_sdk_records: Callable[[Any], Any], levels: Sequence[str], batch: Sequence[Any]) -> bytes:
    sdk_records: list[Any] = []
    by_source = defaultdict[Source, list[bytes]](list)
    for record in batch:
        if type(record) is tuple:
            by_source[record[0]].append(record[1])
        else:
            sdk_records.append(record)
    # The SDK writes each source's resource and scope, around a blank record.
    groups = [_filled(encode_sdk_records([source.blank()]), levels, quick) for source, quick in by_source.items()]
    return b"".join([encode_sdk_records(sdk_records).SerializeToString(), *groups])


def _filled(message: Any, levels: Sequence[str], records: list[bytes]) -> bytes:
    """The message, with these records in place of the one that `levels` leads to."""
    level, *below = levels
    if below:
        inner = _filled(getattr(message, level)[0], below, records)
        records = [_nested(message.DESCRIPTOR.fields_by_name[level].number, len(inner)), inner]
    message.ClearField(level)
    return b"".join([message.SerializeToString(), *records])
