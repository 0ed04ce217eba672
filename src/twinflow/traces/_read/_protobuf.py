"""OTLP protobuf: export requests end to end, or each behind its length as the Collector's file exporter puts it."""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError
from opentelemetry.proto.common.v1 import common_pb2
from opentelemetry.proto.resource.v1 import resource_pb2
from opentelemetry.proto.trace.v1 import trace_pb2

from twinflow.traces._read._common import BATCH, BadInputError, Decoded, check_depth
from twinflow.traces._spans._span import KINDS, NO_ATTRIBUTES, STATUSES, Attributes, Emitter, Event, Link, Span, Status

_RESOURCE_SPANS = 0x0A
# That tag is also a line feed. What tells a request from text is the tags and lengths that follow.
_REQUEST = re.compile(rb"\n[\x80-\xff]{0,4}[\x00-\x7f][\n\x12].{0,300}?[\x00-\x08\x10-\x1a]", re.DOTALL)
_NOTHING_DROPPED = (0, 0, 0)
_NO_PARENT = (b"", bytes(8))


def looks_like(data: bytes) -> bool:
    return bool(_REQUEST.match(data) or (data[:1] < b"\x08" and _REQUEST.match(data, 4)))


def read(data: bytes) -> Iterator[list[Span]]:
    reader = _Reader()
    view = memoryview(data)
    for start, end in _requests(data):
        try:
            for resource_spans in _shallow_request().FromString(view[start:end]).resource_spans:
                yield from reader.batches(resource_spans)
        except DecodeError:
            raise BadInputError(f"bytes {start:,} to {end:,}: damaged, or protobuf but not OTLP traces.") from None
        except ValueError as error:
            raise BadInputError(f"bytes {start:,} to {end:,}: {error}.") from None


def _requests(data: bytes) -> Iterator[tuple[int, int]]:
    """Where each piece that can be parsed alone begins and ends, so that an error can name its place."""
    is_framed, start = data[0] != _RESOURCE_SPANS, 0
    while start < len(data):
        if is_framed:
            start, length = start + 4, int.from_bytes(data[start : start + 4])
        elif header := re.compile(rb"\n([\x80-\xff]{0,4}[\x00-\x7f])").match(data, start):
            length = len(header[0]) + sum((byte & 0x7F) << 7 * place for place, byte in enumerate(header[1]))
        elif len(data) - start <= 2 and data[start:].isspace():  # A line end, which some tools add to any file.
            return
        else:
            raise BadInputError(f"byte {start:,}: OTLP protobuf ends here, and something else follows.")
        if start + length > len(data):
            raise BadInputError(
                f"is cut short: the OTLP protobuf message at byte {start:,} runs to byte {start + length:,}, "
                f"but the data ends at {len(data):,}. Copy or export it again."
            )
        yield start, start + length
        start += length


@cache
def _shallow_request() -> Any:
    """OTLP's own schema, but with a span's attributes and status left as bytes, which can be looked up."""
    pool = descriptor_pool.DescriptorPool()
    for module in (common_pb2, resource_pb2, trace_pb2):
        file = descriptor_pb2.FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)
        for message in file.message_type:
            for field in message.field if message.name == "Span" else ():
                if field.name in ("attributes", "status"):
                    field.type = field.TYPE_BYTES
                    field.ClearField("type_name")
        pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(trace_pb2.TracesData.DESCRIPTOR.full_name))


class _Reader:
    def __init__(self) -> None:
        pairs = Decoded[bytes, tuple[str, Any]](lambda raw: _pair(common_pb2.KeyValue.FromString(raw), 0))
        self._attributes = Decoded[tuple[bytes, ...], Attributes](lambda raw: dict(map(pairs.__getitem__, raw)))
        self._statuses = Decoded(_status)
        self._trace_ids = Decoded[bytes, str](lambda raw: _hex(raw, 16))
        self._names = Decoded[str, str](str)
        self._emitters: dict[Emitter, Emitter] = {}

    def batches(self, resource_spans: Any) -> Iterator[list[Span]]:
        resource = _attributes(resource_spans.resource.attributes)
        for scope_spans in resource_spans.scope_spans:
            scope = scope_spans.scope
            emitter = Emitter(
                scope.name,
                scope.version,
                resource,
                _attributes(scope.attributes),
                scope_spans.schema_url,
                resource_spans.schema_url,
            )
            emitter = self._emitters.setdefault(emitter, emitter)
            for start in range(0, len(scope_spans.spans), BATCH):
                yield self._spans(scope_spans.spans[start : start + BATCH], emitter)

    def _spans(self, messages: list[Any], emitter: Emitter) -> list[Span]:
        attributes, statuses, trace_ids, names = self._attributes, self._statuses, self._trace_ids, self._names
        spans = []
        for message in messages:
            status, status_message = statuses[message.status]
            parent, links, events, kind = message.parent_span_id, message.links, message.events, message.kind
            dropped = message.dropped_attributes_count, message.dropped_events_count, message.dropped_links_count
            spans.append(
                Span(
                    trace_ids[message.trace_id],
                    _hex(message.span_id, 8),
                    None if parent in _NO_PARENT else _hex(parent, 8),
                    message.start_time_unix_nano,
                    message.end_time_unix_nano,
                    tuple([self._link(link) for link in links[:]]) if links else (),
                    emitter,
                    names[message.name],
                    attributes[tuple(message.attributes[:])],
                    KINDS[kind] if 0 <= kind < len(KINDS) else "UNSPECIFIED",
                    tuple([_event(event) for event in events[:]]) if events else (),
                    status,
                    status_message,
                    message.flags,
                    message.trace_state,
                    _NOTHING_DROPPED if dropped == _NOTHING_DROPPED else dropped,
                )
            )
        return spans

    def _link(self, link: Any) -> Link:
        trace_id, pairs = self._trace_ids[link.trace_id], link.attributes
        attributes = _attributes(pairs) if pairs else NO_ATTRIBUTES
        return Link(trace_id, _hex(link.span_id, 8), attributes, link.flags, link.trace_state)


def _hex(raw: bytes, size: int) -> str:
    if len(raw) != size:
        raise ValueError(f"an id has {len(raw)} bytes in place of {size}, so this is damaged or is not OTLP traces")
    return raw.hex()


def _event(event: Any) -> Event:
    pairs = event.attributes
    return Event(event.name, event.time_unix_nano, _attributes(pairs) if pairs else NO_ATTRIBUTES)


def _status(raw: bytes) -> tuple[Status, str]:
    status = trace_pb2.Status.FromString(raw)
    return STATUSES[status.code] if 0 <= status.code < len(STATUSES) else "UNSET", status.message


def _attributes(pairs: Iterable[Any], depth: int = 0) -> Attributes:
    return dict(_pair(pair, depth) for pair in pairs)


def _pair(pair: Any, depth: int) -> tuple[str, Any]:
    return pair.key, _value(pair.value, depth)


def _value(value: Any, depth: int) -> Any:
    check_depth(depth)
    match which := value.WhichOneof("value"):
        case None:
            return None
        case "array_value":
            return tuple(_value(item, depth + 1) for item in value.array_value.values)
        case "kvlist_value":
            return _attributes(value.kvlist_value.values, depth + 1)
        case _:
            return getattr(value, which)
