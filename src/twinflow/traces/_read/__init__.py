"""Reads trace files in every format that the tools take."""

import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from twinflow.traces._errors import TraceError
from twinflow.traces._read import _documents, _dotnet_console, _portal, _protobuf
from twinflow.traces._read._common import MAX_SPANS, BadInputError
from twinflow.traces._read._layouts import Layouts
from twinflow.traces._read._packing import Budget, is_companion, unpacked
from twinflow.traces._spans._span import Span

__all__ = ["Source", "read_spans"]

Source = str | os.PathLike[str] | BinaryIO

_TRACE_ID = re.compile("trace_?id", re.IGNORECASE)
_BINARY = re.compile(r"[\x00-\x06\x10-\x19]")
# What `docker compose logs` and `kubectl logs --timestamps` put before each line.
_LOG_PREFIX = re.compile(r"^(?:[\w.-]+ +\| ?|\d{4}-\d\d-\d\dT[\d:.]+Z ){1,2}", re.MULTILINE)
_PREFIXED_SPAN = re.compile(r'[|Z] (?:Activity\.TraceId:|    "context": \{)')
# What `az` writes to standard error, which `2>&1` puts ahead of its output.
_AZ_WARNINGS = re.compile(r"(?:WARNING: [^{\n]*\n)+")
_FORMATS = (
    "OTLP, an SDK's console output, or an export of Application Insights, Aspire, Jaeger, MLflow, Tempo or Zipkin"
)


def read_spans(*sources: Source, progress: Callable[[str, int], None] | None = None) -> list[Span]:
    """Read trace files in any known format, packed or not.

    Args:
        *sources: Files, folders of files, or binary streams.
        progress: Called now and then with a source's name and the number of spans so far.

    Raises:
        TraceError: A source is missing, empty, cut short, foreign or past a limit. The message names the place.
    """
    spans: list[Span] = []
    layouts, name = Layouts(), ""
    for source in (file for given in sources for file in _files(given)):
        name = os.fspath(source) if isinstance(source, str | os.PathLike) else str(getattr(source, "name", "input"))
        before, entry = (len(spans), layouts.tables.rows_read), ""
        try:
            for entry, data in unpacked(_load(source)):
                for batch in _parse(data, layouts):
                    spans.extend(batch)
                    if len(spans) > MAX_SPANS:
                        raise BadInputError(f"is past the limit of {MAX_SPANS:,} spans. Export a shorter period.")
                    if progress:
                        progress(name, len(spans))
                entry = ""
        except BadInputError as error:
            raise TraceError(f"{name}: {entry}{error}") from None
        except OSError as error:
            raise TraceError(f"{name}: cannot be read: {error.strerror or error}.") from error
        if (len(spans), layouts.tables.rows_read) == before:
            raise TraceError(f"{name}: holds no spans. Expected {_FORMATS}.")
    if sources and not spans:
        raise TraceError(f"{name}: holds only events and logs. Add the rows of dependencies or AppDependencies.")
    layouts.tables.finish()
    return spans


def _files(source: Source) -> Sequence[Source]:
    if not isinstance(source, str | os.PathLike) or not (folder := Path(source)).is_dir():
        return [source]
    shown = (path for path in folder.rglob("*") if not any(part[0] == "." for part in path.relative_to(folder).parts))
    if not (files := sorted(path for path in shown if path.is_file() and not is_companion(path.name))):
        raise TraceError(f"{folder}: is a folder with no trace files in it.")
    return files


def _load(source: Source) -> bytes:
    if not isinstance(source, str | os.PathLike):
        return Budget().drain(source)
    if (path := Path(source)).is_file():
        Budget().spend(path.stat().st_size)
        return path.read_bytes()
    with path.open("rb") as stream:
        return Budget().drain(stream)


def _parse(data: bytes, layouts: Layouts) -> Iterator[list[Span]]:
    if _protobuf.looks_like(data):
        yield from _protobuf.read(data)
        return
    encoding = json.detect_encoding(data)
    try:
        # A program's own lines may be in any code page. Such bytes are refused only inside a span.
        text = data.decode(encoding, "surrogateescape")
    except UnicodeDecodeError as error:
        raise BadInputError(f"byte {error.start:,}: is cut short, or is not text. Expected {_FORMATS}.") from None
    if not text or text.isspace():
        raise BadInputError("is empty. Check that the exporter was flushed before the program ended.")
    if _BINARY.search(text, 0, 1024) and not _TRACE_ID.search(text):
        redirected = " PowerShell's `>` damages protobuf: save it with -OutFile." * (encoding != "utf-8")
        raise BadInputError(f"is not a trace file. Expected {_FORMATS}.{redirected}")
    if warnings := _AZ_WARNINGS.match(text):
        text = "\n" * warnings[0].count("\n") + text[warnings.end() :]
    if _portal.looks_like(text):
        yield _portal.read(text, layouts.tables)
        return
    if _PREFIXED_SPAN.search(text, 0, 1 << 20):
        text = _LOG_PREFIX.sub("", text)
    yield from _documents.read(text, layouts)
    yield from _dotnet_console.read(text)
