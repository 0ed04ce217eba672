"""Reads trace files in every format that the tools take."""

import gzip
import io
import json
import os
import re
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from twinflow.traces._errors import TraceError
from twinflow.traces._memory import collector_paused
from twinflow.traces._read import _documents, _dotnet_console, _protobuf
from twinflow.traces._read._common import MAX_BYTES, MAX_SPANS, BadInputError
from twinflow.traces._span import Span

__all__ = ["Source", "read_spans"]

Source = str | os.PathLike[str] | BinaryIO

_CHUNK = 4 << 20
_MAX_GZIP_RATIO = 250
_GZIP_RATIO_FROM = 64 << 20
_TRACE_ID = re.compile("trace_?id", re.IGNORECASE)
_BINARY = re.compile(r"[\x00-\x06\x10-\x19]")
# What `docker compose logs` and `kubectl logs --timestamps` put before each line.
_LOG_PREFIX = re.compile(r"^(?:[\w.-]+ +\| ?|\d{4}-\d\d-\d\dT[\d:.]+Z ){1,2}", re.MULTILINE)
_PREFIXED_SPAN = re.compile(r'[|Z] (?:Activity\.TraceId:|    "context": \{)')
_FORMATS = "OTLP protobuf, OTLP JSON or JSON Lines, Jaeger JSON, or the console output of the .NET or Python SDK"


def read_spans(*sources: Source, progress: Callable[[str, int], None] | None = None) -> list[Span]:
    """The spans of these paths or binary streams, each in any known format and gzipped or not.

    `progress` is called now and then with a source's name and the number of spans so far. Raises `TraceError`,
    naming the source and the place, for one that is missing, empty, cut short, foreign or past a limit.
    """
    spans: list[Span] = []
    with collector_paused():
        for source in sources:
            name = os.fspath(source) if isinstance(source, str | os.PathLike) else str(getattr(source, "name", "input"))
            before = len(spans)
            try:
                for batch in _parse(_load(source)):
                    spans.extend(batch)
                    if len(spans) > MAX_SPANS:
                        raise BadInputError(f"is past the limit of {MAX_SPANS:,} spans. Export a shorter period.")
                    if progress:
                        progress(name, len(spans))
            except BadInputError as error:
                raise TraceError(f"{name}: {error}") from None
            except OSError as error:
                raise TraceError(f"{name}: cannot be read: {error.strerror or error}.") from error
            if len(spans) == before:
                raise TraceError(f"{name}: holds no spans. Expected {_FORMATS}.")
    return spans


def _load(source: Source) -> bytes:
    if not isinstance(source, str | os.PathLike):
        data = _drain(source)
    elif (path := Path(source)).is_file():
        _check_size(path.stat().st_size)
        data = path.read_bytes()
    else:
        with path.open("rb") as stream:
            data = _drain(stream)
    if not data.startswith(b"\x1f\x8b"):
        return data
    packed = io.BytesIO(data)
    try:
        return _drain(gzip.GzipFile(fileobj=packed), packed)
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise BadInputError(f"near byte {packed.tell():,}: the gzip data is cut short or damaged ({error}).") from None


def _drain(stream: BinaryIO | gzip.GzipFile, packed: io.BytesIO | None = None) -> bytes:
    content = io.BytesIO()
    while chunk := stream.read(_CHUNK):
        content.write(chunk)
        _check_size(size := content.tell())
        if packed and size > _GZIP_RATIO_FROM and size > packed.tell() * _MAX_GZIP_RATIO:
            raise BadInputError(
                f"unpacks to over {_MAX_GZIP_RATIO} times its size, which is the limit. "
                "If it really is a trace, unpack it first."
            )
    return content.getvalue()


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise BadInputError(f"is past the limit of {MAX_BYTES >> 30} GiB. Export a shorter period.")


def _parse(data: bytes) -> Iterator[list[Span]]:
    if _protobuf.looks_like(data):
        yield from _protobuf.read(data)
        return
    encoding = json.detect_encoding(data)
    try:
        # A program's own lines may be in any code page. Such bytes are refused only inside a span.
        text = data.decode(encoding, "surrogateescape")
    except UnicodeDecodeError as error:
        raise BadInputError(f"byte {error.start:,}: is cut short, or is not text. Expected {_FORMATS}.") from None
    del data
    if not text or text.isspace():
        raise BadInputError("is empty. Check that the exporter was flushed before the program ended.")
    if _BINARY.search(text, 0, 1024) and not _TRACE_ID.search(text):
        redirected = " PowerShell's `>` damages protobuf: save it with -OutFile." * (encoding != "utf-8")
        raise BadInputError(f"is not a trace file. Expected {_FORMATS}.{redirected}")
    if _PREFIXED_SPAN.search(text, 0, 1 << 20):
        text = _LOG_PREFIX.sub("", text)
    yield from _documents.read(text)
    yield from _dotnet_console.read(text)
