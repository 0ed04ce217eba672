"""Rows of Application Insights' tables, classic or workspace, however they were exported."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from hashlib import blake2b
from typing import Any

import orjson

from twinflow.profiles import PROFILES
from twinflow.traces._facts._detect import PROFILE_KEYS
from twinflow.traces._facts._vocabulary import operation_named, with_unknown
from twinflow.traces._read._azure_exceptions import with_exception
from twinflow.traces._read._common import MALFORMED, Decoded, checked_time, describe, iso_time, time_span
from twinflow.traces._read._retyping import retyped
from twinflow.traces._spans._span import Attributes, Emitter, Event, Kind, Link, Span, SpanKey

Row = dict[str, Any]
"""By our names for the columns."""

_COLUMNS = {
    "trace": ("operation_Id", "OperationId"),
    "id": ("id", "Id"),
    "parent": ("operation_ParentId", "ParentId"),
    "name": ("name", "Name"),
    "message": ("message", "Message"),
    "time": ("timestamp", "TimeGenerated", "time"),
    "milliseconds": ("duration", "DurationMs"),
    "success": ("success", "Success"),
    "result": ("resultCode", "ResultCode"),
    "table": ("itemType", "Type"),
    "type": ("type", "DependencyType"),
    "exception": ("ExceptionType",),
    "exception_message": ("outerMessage", "OuterMessage"),
    "innermost": ("innermostType", "InnermostType"),
    "innermost_message": ("innermostMessage", "InnermostMessage"),
    "details": ("details", "Details"),
    "properties": ("customDimensions", "Properties"),
    "service": ("cloud_RoleName", "AppRoleName"),
    "session": ("session_Id", "SessionId"),
    "sdk": ("sdkVersion", "SDKVersion"),
}
_OUR_NAMES = {column: ours for ours, columns in _COLUMNS.items() for column in columns}
_OUR_NAMES_IN_ANY_CASE = {column.lower(): ours for column, ours in _OUR_NAMES.items()}
_NEEDED = ("time", "trace", "id", "parent", "name", "milliseconds", "success", "properties")
_OF_EXCEPTIONS = {"exception_message", "details"}
_TABLES = {
    **dict.fromkeys(("dependency", "AppDependencies", "RemoteDependencyData"), "dependencies"),
    **dict.fromkeys(("request", "AppRequests", "RequestData"), "requests"),
    **dict.fromkeys(("trace", "AppTraces", "MessageData"), "traces"),
    **dict.fromkeys(("exception", "AppExceptions", "ExceptionData"), "exceptions"),
}
# Logs share the table with span events, and only the text tells them apart.
_EVENT_NAMES = frozenset(
    name
    for profile in PROFILES.values()
    for shape in profile.spans.values()
    if (events := shape.events)
    for name in (events.started, events.completed, events.error, events.validated, events.recovered)
)
_NULLS = (None, "", "None", "null")
_CUT_AT = 8192
_HEX = re.compile("[0-9a-f]+")
_NUMBER = re.compile(r"\d(?:[.,]\d+)?E[+-]\d+|\d{12,15}|#NUM!")
_LINK = re.compile(r'\{\s*"(operation_Id|id)":\s*"([^"]*)",\s*"(?:operation_Id|id)":\s*"([^"]*)"\s*\}')
_SEE_KQL = "Export with the query in the manual (docs/trace-formats.md)"


class Tables:
    """Reads rows. Events are rows of other tables, and perhaps other files, so `finish` puts them on their spans."""

    def __init__(self) -> None:
        self._spans: list[Span] = []
        self._events: dict[SpanKey, dict[tuple[int, str, str], Event]] = defaultdict(dict)
        self.rows_read = 0
        self._emitters = Decoded[str, Emitter](lambda service: Emitter(resource={"service.name": service}))
        self._trace_ids = Decoded[str, str](lambda written: _id(written, 32))

    def read(self, rows: Iterable[Row], read_time: Callable[[str], int] = iso_time) -> list[Span]:
        spans = []
        for number, row in enumerate(rows, 1):
            row = {key: value for key, value in row.items() if value not in _NULLS}
            try:
                self.rows_read += 1
                table = _TABLES.get(row["table"]) if "table" in row else _table_of(row)
                if table in ("dependencies", "requests"):
                    spans.append(self._span(row, read_time(row["time"]), is_request=table == "requests"))
                elif table and "trace" in row and "parent" in row:
                    self._event(row, read_time(row["time"]), is_exception=table == "exceptions")
            except KeyError as error:
                columns = " or ".join(_COLUMNS.get(error.args[0], error.args))
                raise ValueError(f"row {number:,} has no {columns}. {_SEE_KQL}") from None
            except MALFORMED as error:
                raise ValueError(f"in row {number:,}, {describe(error)}") from None
        # Rows come in any order, and that must not show in the result.
        spans.sort(key=lambda span: (span.start_ns, span.span_id))
        self._spans += spans
        return spans

    def finish(self) -> None:
        for span in self._spans:
            events = sorted(self._events.get(span.key, {}).items(), key=lambda item: _event_order(*item[0][:2]))
            span.events = tuple(event for _, event in events)
            if any("exception.message" in event.attributes for event in span.events):
                span.status_message = ""  # It was only the result code.
            if all(event.name == "exception" for event in span.events) and operation_named(span.name) in (
                "build",
                "session",
                "run",
            ):
                span.attributes = with_unknown(span.attributes, "events")

    def _span(self, row: Row, start: int, *, is_request: bool) -> Span:
        properties, name = _properties(row), str(row["name"])
        links = tuple(self._links(properties.get("_MS.links", "")))
        has_failed = str(row["success"]).lower() == "false"
        if str(row["success"]).lower() not in ("true", "false"):
            raise ValueError(f"success is {row['success']!r:.40}, not true or false. A spreadsheet may have changed it")
        parent = row.get("parent", row["trace"])
        return Span(
            self._trace_ids[str(row["trace"])],
            _id(str(row["id"]), 16),
            None if parent == row["trace"] else _id(str(parent), 16),
            start,
            checked_time(start + _nanoseconds(str(row.get("milliseconds", 0)))),
            links,
            self._emitters[str(row.get("service", ""))],
            name,
            _restored(_attributes(properties), row, name, has_failed),
            "SERVER" if is_request else _kind(str(row.get("type", "")), name),
            status="ERROR" if has_failed else "UNSET",
            status_message=f"status {row['result']}"
            if has_failed and not operation_named(name) and str(row.get("result", 0)) != "0"
            else "",
        )

    def _links(self, text: str) -> Iterator[Link]:
        """Not read as JSON, since a long list is cut."""
        for first, one, other in _LINK.findall(text):
            trace, span = (other, one) if first == "id" else (one, other)
            yield Link(self._trace_ids[trace], _id(span, 16))

    def _event(self, row: Row, time: int, *, is_exception: bool) -> None:
        if not is_exception and row.get("message") not in _EVENT_NAMES - {None}:
            return
        name, attributes = "exception" if is_exception else row["message"], _attributes(_properties(row))
        if is_exception:
            attributes = with_exception(attributes, row)
        key = self._trace_ids[str(row["trace"])], _id(str(row["parent"]), 16)
        self._events[key][time, name, str(attributes)] = Event(name, time, attributes)


def _table_of(row: Row) -> str:
    """For a query that left out the column which names it."""
    return "dependencies" if "id" in row else "exceptions" if row.keys() & _OF_EXCEPTIONS else "traces"


def _event_order(time: int, name: str) -> tuple[int, bool, bool]:
    return time, not name.endswith(".started"), name.endswith(".completed")


def is_row(document: Mapping[str, Any]) -> bool:
    return "operation_Id" in document or "OperationId" in document or str(document.get("Type")).startswith("App")


def row_of(record: Mapping[str, Any]) -> Row:
    return {_OUR_NAMES[column]: value for column, value in record.items() if column in _OUR_NAMES}


def rows_of(columns: list[str], listed: Iterable[Any]) -> Iterator[Row]:
    """Raises `ValueError` if the query left out a column that spans cannot do without."""
    names = (_OUR_NAMES.get(column) or _OUR_NAMES_IN_ANY_CASE.get(column.lower()) for column in columns)
    places = [(place, name) for place, name in enumerate(names) if name]
    present = {name for _, name in places}
    needed = ("time", "trace", "parent") if present & {"message", *_OF_EXCEPTIONS} and "id" not in present else _NEEDED
    if lacking := ["/".join(_COLUMNS[name][:2]) for name in needed if name not in present]:
        raise ValueError(f"the table lacks the columns {', '.join(lacking)}. {_SEE_KQL}")
    for number, values in enumerate(listed, 1):
        if isinstance(values, dict):  # Windows PowerShell writes a list in this way.
            values = values["value"]
        if isinstance(values, str):
            raise ValueError("its rows have been turned into text. With ConvertTo-Json, pass -Depth 100")
        if len(values) != len(columns):
            raise ValueError(f"row {number:,} has {len(values)} values for {len(columns)} columns, so it was cut")
        # A union of both kinds of table has each column twice, with one of them empty.
        yield {name: values[place] for place, name in places if values[place] not in _NULLS}


def row_of_envelope(envelope: Mapping[str, Any]) -> Row:
    """What an exporter posts, and keeps on disk while it cannot."""
    tags, data = envelope.get("tags") or {}, envelope["data"]["baseData"]
    exception: Mapping[str, Any] = next(iter(data.get("exceptions") or ()), {})
    names = {"trace": "operation.id", "parent": "operation.parentId", "service": "cloud.role", "session": "session.id"}
    return {
        **{ours: tags.get(f"ai.{tag}") for ours, tag in {**names, "sdk": "internal.sdkVersion"}.items()},
        **{key: data.get(key) for key in ("id", "name", "message", "success", "type", "properties")},
        "time": envelope["time"],
        "result": data.get("resultCode") or data.get("responseCode"),
        "table": envelope["data"]["baseType"],
        "milliseconds": time_span(data["duration"]) / 1e6 if "duration" in data else None,
        "exception": exception.get("typeName"),
        "exception_message": exception.get("message"),
        "details": data.get("exceptions"),
    }


def _nanoseconds(milliseconds: str) -> int:
    try:
        return round(float(milliseconds.replace(",", ".")) * 1e6)
    except (ValueError, OverflowError):
        raise ValueError(f"the duration {milliseconds[:40]!r} is not a number of milliseconds") from None


def _id(written: str, digits: int) -> str:
    """Older SDKs' ids are not hex, so those are hashed."""
    if len(written) == digits and _HEX.fullmatch(written):
        return written
    if _NUMBER.fullmatch(written):
        raise ValueError(
            f"the id {written} has been turned into a number, as a spreadsheet does. Use the file as it was downloaded"
        )
    return blake2b(written.encode(errors="replace"), digest_size=digits // 2).hexdigest()


def _properties(row: Row) -> dict[str, str]:
    properties = row.get("properties", {})
    if isinstance(properties, str):
        try:
            properties = orjson.loads(properties)
        except orjson.JSONDecodeError:
            cause = (
                "With ConvertTo-Json, pass -Depth 100"
                if properties.startswith("@{")
                else "A spreadsheet cuts long cells"
            )
            raise ValueError(f"customDimensions or Properties is not JSON. {cause}") from None
    return {key: value if isinstance(value, str) else json.dumps(value) for key, value in properties.items()}


def _attributes(properties: dict[str, str]) -> Attributes:
    return retyped({key: value for key, value in properties.items() if not key.startswith("_MS.")})


def _restored(attributes: Attributes, row: Row, name: str, has_failed: bool) -> Attributes:
    """Puts back what the exporter moved, and lists what it or Azure lost."""
    if (operation := operation_named(name)) is None:
        return attributes
    kept, lost = dict(attributes), []
    if "session" in row and name in ("workflow.session", "workflow_invoke"):
        kept.setdefault("session.id", str(row["session"]))
    if len(kept.get("workflow.definition", "")) == _CUT_AT:
        lost.append("workflow.definition")
        del kept["workflow.definition"]
    # Python's exporter drops these. Without its version to go by, their absence is the sign.
    if not str(row.get("sdk")).startswith("dotnet") and not any(key.startswith("message.") for key in kept):
        lost += sorted(key for key in PROFILE_KEYS[operation] if key.startswith("message."))
        lost += ["error.type"] * (has_failed and "error.type" not in kept)
    return with_unknown(kept, *lost)


def _kind(written: str, name: str) -> Kind:
    if written.startswith("Queue Message") or name == "message.send":
        return "PRODUCER"
    return "INTERNAL" if written.startswith("InProc") or not written or operation_named(name) else "CLIENT"
