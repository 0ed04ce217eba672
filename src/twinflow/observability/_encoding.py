"""Turns a batch into one OTLP request. The SDK's records go through the SDK's encoder, and our quick ones through this.

Protobuf merges two encoded messages of one type if their bytes are joined. So each attribute, which most records
share with many others, is encoded once as a record that holds nothing else, and a record is merged from those parts.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any

from opentelemetry.exporter.otlp.proto.common.metrics_encoder import encode_metrics
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord
from opentelemetry.proto.trace.v1.trace_pb2 import Span, SpanFlags, Status

from twinflow._telemetry.providers import logs_module
from twinflow.observability._otlp import Signal
from twinflow.observability._quick_logs import QuickLog
from twinflow.observability._quick_spans import QuickSpan

encode_logs = logs_module("opentelemetry.exporter.otlp.proto.common.{_}log_encoder").encode_logs

_MOST_PARTS, _LONGEST_KEPT = 20_000, 256
_LOCAL: int = SpanFlags.SPAN_FLAGS_CONTEXT_HAS_IS_REMOTE_MASK
_REMOTE: int = _LOCAL | SpanFlags.SPAN_FLAGS_CONTEXT_IS_REMOTE_MASK
_FIELDS = {str: "string_value", bool: "bool_value", int: "int_value", float: "double_value"}


class _AttributeParts(dict[tuple[str, Any, type], bytes]):
    """By key, value and type, since `True == 1`."""

    def __init__(self, message_type: Any) -> None:
        self._message_type = message_type
        self.begin_batch()

    def begin_batch(self) -> None:
        if len(self) > _MOST_PARTS:
            self.clear()
        # A message's memory grows with each write until it is let go.
        self._record = self._message_type()
        self._pair = self._record.attributes.add()
        self._value = self._pair.value

    def __missing__(self, attribute: tuple[str, Any, type]) -> bytes:
        key, value, kind = attribute
        self._pair.key = key
        if kind is tuple:
            self._value.array_value.Clear()
            self._value.array_value.SetInParent()
            for text in value:
                self._value.array_value.values.add(string_value=_unicode(text))
        else:
            setattr(self._value, _FIELDS[kind], _unicode(value) if kind is str and not value.isascii() else value)
        part: bytes = self._record.SerializeToString()
        if len(part) <= _LONGEST_KEPT and kind is not float:
            self[attribute] = part
        return part

    def of(self, attributes: dict[str, Any]) -> bytes:
        values = attributes.values()
        return b"".join(map(self.__getitem__, zip(attributes, values, map(type, values))))  # noqa: B905


class _Encoder:
    """For one thread."""

    def __init__(self, quick_type: Any, message_type: Any, encode_sdks: Callable[[list[Any]], Any]) -> None:
        self._quick_type = quick_type
        self._encode_sdks = encode_sdks
        self._attributes = _AttributeParts(message_type)

    def __call__(self, batch: Sequence[Any]) -> Any:
        self._attributes.begin_batch()
        sdks, by_source = [], dict[Any, list[Any]]()
        for record in batch:
            if record.__class__ != self._quick_type:
                sdks.append(record)
            elif record.source in by_source:
                by_source[record.source].append(record)
            else:
                by_source[record.source] = [record]
        request = self._encode_sdks(sdks)
        for source, records in by_source.items():
            # The SDK writes the resource and the scope, around a blank record that is then taken out.
            self._add(request, self._encode_sdks([source.blank()]), records)
        return request

    def _add(self, request: Any, frame: Any, records: Iterable[Any]) -> None:
        raise NotImplementedError


class _SpanEncoder(_Encoder):
    def _add(self, request: Any, frame: Any, records: Iterable[QuickSpan]) -> None:
        request.MergeFrom(frame)
        spans = request.resource_spans[-1].scope_spans[0].spans
        del spans[:]
        add, attributes_of = spans.add, self._attributes.of
        trace, trace_id, shared = None, b"", b""
        for record in records:
            if record.trace is not trace:
                trace = record.trace
                trace_id = trace.trace_id.to_bytes(16)
                shared = Span(trace_id=trace_id, trace_state=trace.trace_state.to_header()).SerializeToString()
            span = add()
            span.MergeFromString(shared + _head(record.label, record.role.name) + attributes_of(record.fields))
            span.span_id = record.span_id.to_bytes(8)
            span.start_time_unix_nano = record.began
            span.end_time_unix_nano = record.ended
            if record.parent_id:
                span.parent_span_id = record.parent_id.to_bytes(8)
                if record.is_parent_remote:
                    span.flags = _REMOTE
            for link in record.causes:
                context = link.context
                span.links.add(
                    trace_id=context.trace_id.to_bytes(16),
                    span_id=context.span_id.to_bytes(8),
                    flags=_REMOTE if context.is_remote else _LOCAL,
                )
            for name, at in record.moments:
                span.events.add(name=_unicode(name), time_unix_nano=at)


class _LogEncoder(_Encoder):
    def _add(self, request: Any, frame: Any, records: Iterable[QuickLog]) -> None:
        request.MergeFrom(frame)
        logs = request.resource_logs[-1].scope_logs[0].log_records
        del logs[:]
        for _, at, context, severity, body, attributes, event_name in records:
            log = logs.add(
                time_unix_nano=at,
                observed_time_unix_nano=at,
                severity_number=severity.value,
                severity_text=severity.name,
                event_name=event_name,
            )
            log.body.string_value = body
            log.MergeFromString(self._attributes.of(attributes))
            if context.is_valid:
                log.trace_id, log.span_id = context.trace_id.to_bytes(16), context.span_id.to_bytes(8)
                log.flags = context.trace_flags


def encoder_of(signal: Signal) -> Callable[[Sequence[Any]], Any]:
    if signal == "traces":
        return _SpanEncoder(QuickSpan, Span, encode_spans)
    if signal == "logs":
        return _LogEncoder(QuickLog, LogRecord, encode_logs)
    return lambda batch: encode_metrics(*batch)


@lru_cache(maxsize=4096)
def _head(name: str, kind: str) -> bytes:
    span = Span(name=_unicode(name), kind=Span.SpanKind.Value(f"SPAN_KIND_{kind}"), flags=_LOCAL, status=Status())
    return span.SerializeToString()


def _unicode(text: str) -> str:
    """Protobuf refuses a lone surrogate, such as an undecodable file name holds."""
    return text.encode(errors="replace").decode()
