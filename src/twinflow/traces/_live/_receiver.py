"""Takes one OTLP export request, whichever way it came: reads it, saves it and files its spans."""

import io
from collections.abc import Callable

import orjson
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from twinflow.traces._errors import TraceError
from twinflow.traces._live._saving import SavedFile
from twinflow.traces._live._window import MAX_BYTES, Window
from twinflow.traces._read import read_spans
from twinflow.traces._spans._span import Span
from twinflow.traces._words import counted

MAX_REQUEST = 32 << 20
_MOST_WARNINGS = 20


class Receiver:
    """`warn` is told once of each thing that goes wrong. The page shows the same, as `notices`."""

    def __init__(self, keep: int, warn: Callable[[str], None]) -> None:
        self.window = Window(keep)
        self.saved = 0
        self.file: SavedFile | None = None
        self._warn = warn
        self._warnings: dict[str, None] = {}

    def receive(self, body: bytes, *, is_json: bool) -> None:
        """Raises `TraceError` for a request that is not OTLP, of which nothing is then kept."""
        try:
            spans = _spans(body, is_json)
        except TraceError as error:
            self.warn(f"Refused a request: {error}")
            raise
        had_dropped = self.window.dropped
        self.window.add(spans, len(body))
        self._save(body, spans)
        if self.window.dropped and not had_dropped:
            self._warn(f"Dropping the oldest traces from now on. {self._limits()}")

    def warn(self, text: str) -> None:
        if text not in self._warnings and len(self._warnings) < _MOST_WARNINGS:
            self._warnings[text] = None
            self._warn(text)

    @property
    def notices(self) -> list[str]:
        dropped = f"Dropped the oldest {counted(self.window.dropped, 'span')}. {self._limits()}"
        return [dropped] * bool(self.window.dropped) + list(self._warnings)[-3:]

    def _limits(self) -> str:
        saved = " The saved file has them all." if self.file else ""
        return f"The page keeps {counted(self.window.keep, 'span')} (--keep), in up to {MAX_BYTES >> 20} MiB.{saved}"

    def _save(self, body: bytes, spans: list[Span]) -> None:
        if self.file is None or not spans:
            return
        try:
            self.file.append(body, spans)
            self.saved += len(spans)
        except OSError as error:
            self.warn(f"Stopped saving after {counted(self.saved, 'span')}: {self.file.name}: {error.strerror}.")
            self.file = None


def _spans(body: bytes, is_json: bool) -> list[Span]:
    stream = io.BytesIO(body)
    stream.name = "its body"
    try:
        return read_spans(stream)
    except TraceError:
        if _is_empty_request(body, is_json):
            return []
        raise


def _is_empty_request(body: bytes, is_json: bool) -> bool:
    """A file with no spans is an error, but OTLP lets a request have none."""
    try:
        if is_json:
            resources = orjson.loads(body).get("resourceSpans", ())
            return not any(scope.get("spans") for resource in resources for scope in resource.get("scopeSpans", ()))
        request = ExportTraceServiceRequest.FromString(body)
    except (ValueError, AttributeError, TypeError, DecodeError):
        return False
    has_spans = any(scope.spans for resource in request.resource_spans for scope in resource.scope_spans)
    return not has_spans and bool(request.resource_spans or not body)
