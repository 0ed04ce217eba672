"""Tells by its keys which layout a JSON document has, and hands it to that layout's reader."""

import logging
from collections.abc import Callable, Iterator
from typing import Any

from twinflow.traces._read import _azure, _jaeger, _otlp_json, _python_console, _span_lists
from twinflow.traces._read._common import MALFORMED, in_span
from twinflow.traces._spans._span import Emitter, Span

_LOG = logging.getLogger("twinflow.traces")
_WRAPPERS = ("result", "trace", "data", "records", "traces", "value")
"""Of Jaeger's query API, Tempo, Aspire and MLflow, Event Hubs, MLflow's search, and Windows PowerShell."""


class Layouts:
    """One for all the files that are read together. Metrics, logs and all else that is no span are passed over."""

    def __init__(self) -> None:
        self.tables = _azure.Tables()
        self._emitters: dict[Emitter, Emitter] = {}
        self._otlp = _otlp_json.Reader(self._emitters)

    def spans(self, document: Any) -> Iterator[list[Span]]:
        if isinstance(document, list):
            if document and all(isinstance(part, dict) and _azure.is_row(part) for part in document):
                yield self.tables.read(map(_azure.row_of, document))
            else:
                for part in document:
                    yield from self.spans(part)
        elif isinstance(document, dict):
            yield from self._of_object(document)

    def _of_object(self, document: dict[str, Any]) -> Iterator[list[Span]]:
        keys, emitters = document.keys(), self._emitters
        if keys & {"resourceSpans", "resource_spans", "batches"}:
            yield from self._otlp.batches(document)
        elif keys >= {"context", "start_time"}:
            yield [_python_console.span(document, emitters)]
        elif keys >= {"traceID", "spans"}:
            yield _jaeger.spans(document, emitters)
        elif "tables" in keys:
            yield from self._of_query(document)
        elif _azure.is_row(document):
            yield self.tables.read([_azure.row_of(document)])
        elif keys >= {"iKey", "time", "data"}:
            yield self.tables.read([_azure.row_of_envelope(document)])
        elif keys >= {"traceId", "spanId", "timestamp", "name"}:
            yield [_named(_span_lists.from_aspire, document, emitters)]
        elif keys >= {"traceId", "id", "timestamp"}:
            yield [_named(_span_lists.from_zipkin, document, emitters)]
        elif isinstance(listed := document.get("spans"), list):
            yield [_named(_span_lists.from_mlflow, span) for span in listed if "start_time_unix_nano" in span]
        else:
            batches = [batch for key in _WRAPPERS for batch in self.spans(document.get(key))]
            _check_whole(document, sum(map(len, batches)))
            yield from batches

    def _of_query(self, document: dict[str, Any]) -> Iterator[list[Span]]:
        if error := document.get("error"):
            raise ValueError(f"the query's result is partial ({str(error)[:200]}). Query a shorter period")
        for table in document["tables"]:
            if any(isinstance(part, str) for part in ([table] if isinstance(table, str) else [table["columns"]])):
                raise ValueError("its tables have been turned into text. With ConvertTo-Json, pass -Depth 100")
            if table["rows"]:
                columns = [column["name"] for column in table["columns"]]
                yield self.tables.read(list(_azure.rows_of(columns, table["rows"])))


def _named(read: Callable[..., Span], span: dict[str, Any], *more: Any) -> Span:
    try:
        return read(span, *more)
    except MALFORMED as error:
        raise in_span(span.get("name"), error) from None


def _check_whole(document: dict[str, Any], spans: int) -> None:
    """A trace with spans missing would tell a false story, so it is refused. Whole traces that are missing do not."""
    if document.get("status") in ("PARTIAL", 1) and "trace" in document:
        raise ValueError("Tempo gave only part of the trace. Raise its max_bytes_per_trace")
    total, returned = document.get("totalCount"), document.get("returnedCount")
    if isinstance(total, int) and isinstance(returned, int) and returned < total:
        if returned == spans:
            raise ValueError(f"Aspire gave only {returned:,} of {total:,} spans. Ask again with ?limit={total}")
        _LOG.warning("Aspire gave only %d of %d traces. For all, ask again with ?limit=%d.", returned, total, total)
