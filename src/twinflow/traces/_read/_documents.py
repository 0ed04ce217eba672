"""Finds JSON documents of spans in text: one, one a line, or many among a program's own output."""

import json
import re
from collections.abc import Iterator
from typing import Any

import orjson

from twinflow.traces._read._common import MALFORMED, BadInputError, describe
from twinflow.traces._read._layouts import Layouts
from twinflow.traces._spans._span import Span

_BEGINNING = re.compile(
    r"""\{\s*"(?:
        resource(?:Spans|_spans|Metrics|_metrics|Logs|_logs)"\s*:
        | batches"\s*:\s*\[\s*\{\s*"resource"
        | data"\s*:\s*\[\s*\{\s*"traceID"
        | name"\s*:\s*"[^"\\\n]*+(?:\\.[^"\\\n]*+)*+",\s*"context"\s*:\s*\{\s*"trace_id"
    )""",
    re.VERBOSE,
)
_UNCLOSED = re.compile(r'^\{\s*(?:"[^{}]*+\{?[^{}]*+)?\Z', re.MULTILINE)
# What is left of a span when a log's start is cut off, or a document's first bytes are damaged.
_REMAINS = re.compile(r'"(?:startTimeUnixNano|start_time_unix_nano)"\s*:|"kind"\s*:\s*"SpanKind\.')
_ONE_VALUE = re.compile(r'\s*(?:\{\s*"|\[\s*\{)')
# Exports that are nothing but JSON, unlike a console's output. Their keys may come in any order.
_EXPORT = re.compile(r'"(?:tables|records|OperationId|operation_Id|iKey|totalCount|localEndpoint|durationMs|info)"\s*:')
_PASTED = re.compile(r"(?:```|//).*+\s*(?:\[\s*)?\{")
_NEXT = re.compile(r"\S")
UNDECODABLE = re.compile("[\udc80-\udcff]")


def read(text: str, layouts: Layouts) -> Iterator[list[Span]]:
    for position, document in _documents(text):
        try:
            yield from layouts.spans(document)
        except (*MALFORMED, RecursionError) as error:
            raise BadInputError(f"{line_at(text, position)}: a span cannot be read: {describe(error)}.") from None


def _documents(text: str) -> Iterator[tuple[int, Any]]:
    if _ONE_VALUE.match(text) and "\n{" not in text and (whole := _parse_quickly(text)) is not None:
        yield 0, whole
        return
    if _PASTED.match(text) and not _BEGINNING.search(text):
        raise BadInputError("line 1: is a comment or a code fence. Remove what surrounds the export.")
    decoder, end, line_end = json.JSONDecoder(), 0, -1
    is_export = _ONE_VALUE.match(text) and _EXPORT.search(text, 0, 20_000) and not _BEGINNING.search(text, 0, 20_000)
    while found := (_NEXT if is_export else _BEGINNING).search(text, end):
        start, document = found.start(), None
        _refuse_remains(text, end, start)
        if start > line_end:
            line_end = place if (place := text.find("\n", start)) >= 0 else len(text)
            document, end = _parse_quickly(text[start:line_end]) if line_end - start > 2 else None, line_end
        if document is None:
            document, end = _parse_at(decoder, text, start)
        yield start, document
    _refuse_remains(text, end, len(text))
    if unclosed := _UNCLOSED.search(text, end):
        raise BadInputError(_cut_short(text, unclosed.start()))


def _parse_quickly(text: str) -> Any:
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        return None


def _parse_at(decoder: json.JSONDecoder, text: str, start: int) -> tuple[Any, int]:
    try:
        document, end = decoder.raw_decode(text, start)
    except json.JSONDecodeError as error:
        # From Python 3.13, an error is placed at a trailing comma, and not at the bracket after it.
        is_closed = text.find("}", error.pos) >= 0 or text.startswith("]", error.pos) or "trailing comma" in error.msg
        if error.msg.startswith("Unterminated") or not is_closed:
            raise BadInputError(_cut_short(text, start)) from None
        raise BadInputError(
            f"line {error.lineno:,}, column {error.colno:,}: the JSON is broken ({error.msg.removesuffix(' at')}). "
            "A line may have been cut, wrapped, edited, or mixed with other output."
        ) from None
    except (RecursionError, ValueError):
        raise BadInputError(f"{line_at(text, start)}: the JSON is nested too deep, or has a huge number.") from None
    refuse_undecodable(text, start, end)
    return document, end


def refuse_undecodable(text: str, start: int, end: int) -> None:
    if not text.isascii() and (bad := UNDECODABLE.search(text, start, end)):
        raise BadInputError(f"{line_at(text, bad.start())}: a span is not in UTF-8. Save the file as UTF-8 or UTF-16.")


def _refuse_remains(text: str, start: int, end: int) -> None:
    if remains := _REMAINS.search(text, start, end):
        raise BadInputError(
            f"{line_at(text, remains.start())}: part of a span whose beginning is missing or damaged. "
            "Remove that part, or export the file again."
        )


def _cut_short(text: str, start: int) -> str:
    return (
        f"is cut short: it ends inside the JSON that begins on {line_at(text, start)}. "
        "Export it again, or remove that last part."
    )


def line_at(text: str, position: int) -> str:
    number = text.count("\n", 0, position) + 1
    return f"line {number:,}"
