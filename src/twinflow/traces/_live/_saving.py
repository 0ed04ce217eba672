"""Appends each request to a file, whole or not at all."""

import base64
import io
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from google.protobuf import json_format
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from twinflow.traces._errors import TraceError
from twinflow.traces._spans._span import Span
from twinflow.traces._spans._write import write_otlp_json_lines

_ID = re.compile(rb'("(?:traceId|spanId|parentSpanId)":")([0-9a-f]+)')
_SURROGATE = re.compile("[\ud800-\udfff]")


class SavedFile:
    """OTLP JSON Lines if its name says so. Otherwise protobuf, which most requests already are, so it costs nothing."""

    def __init__(self, file: BinaryIO) -> None:
        """`file` must be unbuffered, so that a request is in it once it has been answered."""
        self._file = file
        self.name = str(file.name)
        self._as_json = self.name.lower().endswith((".json", ".jsonl", ".ndjson"))

    def append(self, body: bytes, spans: list[Span]) -> None:
        """Raises `OSError`, with the file as it was."""
        rest = memoryview(_json_lines(spans) if self._as_json else _protobuf(body, spans))
        length = self._file.tell()
        try:
            while rest:
                rest = rest[self._file.write(rest) :]
        except OSError:
            self._file.truncate(length)  # Half a request would make the whole file unreadable.
            raise


@contextmanager
def new_file(name: str | os.PathLike[str] | None) -> Iterator[SavedFile | None]:
    """It is removed again if nothing came, so that the same command can be tried once more."""
    if name is None:
        yield None
        return
    path = Path(name)
    try:
        file = path.open("xb", buffering=0)
    except FileExistsError:
        raise TraceError(f"{name} exists. Save to a new file, so that this one is kept.") from None
    except OSError as error:
        raise TraceError(f"{name}: cannot be written: {error.strerror}.") from None
    try:
        yield SavedFile(file)
    finally:
        is_empty = file.seek(0, 2) == 0
        file.close()
        if is_empty:
            path.unlink(missing_ok=True)


def _json_lines(spans: list[Span]) -> bytes:
    write_otlp_json_lines(spans, lines := io.BytesIO())
    return lines.getvalue()


def _protobuf(body: bytes, spans: list[Span]) -> bytes:
    with suppress(DecodeError):
        if ExportTraceServiceRequest.FromString(body).resource_spans:
            return body
    # OTLP's JSON is protobuf's own, but for ids in hex. Protobuf cannot hold half a surrogate pair.
    lines = _ID.sub(lambda id: id[1] + base64.b64encode(bytes.fromhex(id[2].decode())), _json_lines(spans)).splitlines()
    texts = (_SURROGATE.sub("?", json.dumps(json.loads(line), ensure_ascii=False)) for line in lines)
    return b"".join(json_format.Parse(text, ExportTraceServiceRequest()).SerializeToString() for text in texts)
