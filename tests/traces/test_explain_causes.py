"""Why a run failed, from Application Insights.

`azure/` has what Azure's Python exporter 1.0.0b59 posted, without `azure_monitor_options`, for a run in which 'charge'
logs a TimeoutError and then raises ValueError("the card has expired").
"""

import csv
import io
import json
import re
from pathlib import Path

import pytest
from attrs import evolve

from tests.traces.recorded import named, real
from twinflow.traces import Event, explain, read_spans, stats
from twinflow.traces._read._azure import _COLUMNS, row_of_envelope

MANUAL = (Path(__file__).parents[2] / "docs/trace-formats.md").read_text(encoding="utf-8")
CLASSIC, WORKSPACE = re.findall(r"union (.*?)\n.*?\| project (.*?)```", MANUAL, re.DOTALL)
TABLES = {
    "RemoteDependencyData": ("dependencies", "dependency", "AppDependencies"),
    "MessageData": ("traces", "trace", "AppTraces"),
    "ExceptionData": ("exceptions", "exception", "AppExceptions"),
}


def exported(name, query, keep=lambda table: True):
    """The CSV that the manual's query gives: only its tables, and only its columns."""
    tables, columns = (re.findall(r"\w+", part) for part in query)
    out = io.StringIO()
    writer = csv.DictWriter(out, columns, extrasaction="ignore")
    writer.writeheader()
    for line in Path(__file__).with_name("azure").joinpath(f"{name}.envelopes.jsonl").read_bytes().splitlines():
        row = row_of_envelope(json.loads(line))
        classic, item_type, workspace = TABLES[row["table"]]
        if {classic, workspace} & set(tables) and keep(classic):
            row |= {"properties": json.dumps(row["properties"] or {}), "parent": row["parent"] or row["trace"]}
            cells = {column: value for ours, value in row.items() for column in _COLUMNS[ours]}
            writer.writerow(cells | {"itemType": item_type, "Type": workspace, "type": row["type"] or row["exception"]})
    return io.BytesIO(out.getvalue().encode())


def told(spans):
    return str(explain(spans)).splitlines()


@pytest.mark.parametrize("query", [CLASSIC, WORKSPACE], ids=["classic", "workspace"])
def test_the_manuals_query_exports_the_cause(query):
    assert told(read_spans(exported("failed", query)))[:3] == [
        "Workflow 'orders' failed: 'charge' raised ValueError.",
        "It was handling a message from 'take'.",
        "'charge' recorded TimeoutError.",
    ]
    spans = read_spans(exported("failed-sensitive", query))
    assert told(spans)[:2] == [
        "Workflow 'orders' failed: 'charge' raised ValueError (the card has expired).",
        """It was handling a message from 'take': {"id": "A-1"}""",
    ]
    assert "It raised ValueError (the card has expired)." in str(explain(spans, why="charge"))
    assert "the card has expired" in str(stats(spans))


def test_without_the_exceptions_it_gives_their_query_whose_result_can_be_a_second_file():
    spans = read_spans(exported("failed", CLASSIC, lambda table: table != "exceptions"))
    trace_id = named(spans, "workflow.run")[0].trace_id
    assert told(spans)[0] == "Workflow 'orders' failed: 'charge' raised an exception."
    assert f'Export `exceptions | where operation_Id == "{trace_id}"`' in told(spans)[-1]
    projected = ("exceptions", "timestamp, operation_Id, operation_ParentId, type, outerMessage")
    both = read_spans(exported("failed", projected), exported("failed", CLASSIC, lambda table: table != "exceptions"))
    assert "'charge' raised ValueError" in told(both)[0]
    assert "cannot say which exception" not in str(explain(both))


def test_errors_inside_the_executor_and_around_the_run_are_told():
    spans = real("python-raise-later")
    (run,), (failed,) = named(spans, "invoke_workflow"), named(spans, "executor.process b")
    row = {"time": "2027-01-02T16:04:40Z", "OperationId": run.trace_id, "Success": False, "DurationMs": 1}
    rows = [
        {
            **row,
            "Type": "AppDependencies",
            "Id": "1" * 16,
            "ParentId": failed.span_id,
            "Name": "POST /pay",
            "ResultCode": "503",
        },
        {**row, "Type": "AppRequests", "Id": "2" * 16, "Name": "POST /orders", "ResultCode": "500"},
        {**row, "Type": "AppExceptions", "ParentId": "2" * 16, "ExceptionType": "RuntimeError", "OuterMessage": "boom"},
    ]
    spans = [evolve(span, parent_id="2" * 16) if span is run else span for span in spans]
    lines = told([*spans, *read_spans(io.BytesIO(json.dumps({"records": rows}).encode()))])
    assert lines[1:4] == [
        "It was handling a message from 'a', of type int.",
        "Inside 'b', 'POST /pay' failed with status 503.",
        "Around the run, 'POST /orders' failed with RuntimeError (boom).",
    ]


def test_what_a_real_dotnet_executor_logged_is_told_though_nothing_is_marked():
    logged = Event("exception", 0, {"exception.type": "System.TimeoutException", "exception.message": "No reply."})
    spans = [evolve(s, events=(logged,)) if s.name == "executor.process b" else s for s in real("dotnet-raise-later")]
    assert "'b' recorded System.TimeoutException (No reply.)." in told(spans)
