"""Why a run failed, from Application Insights.

`azure/` has what Azure's Python exporter 1.0.0b59 posted, without `azure_monitor_options`, for a run in which 'charge'
logs a TimeoutError and then raises ValueError("the card has expired").

Its `upstream-*` files are that exporter's envelopes for agent-framework-core 1.29.0, run inside a request's span, with
the libraries' source lines taken out of the tracebacks. There 'charge' raises that ValueError, which reaches the
request (`raised`), or which it logs first and the request swallows (`logged`), or at whose event the caller leaves the
stream (`left`). In `later` the run completes, and then the request raises.
"""

import csv
import io
import json
import re
from pathlib import Path

import pytest
from attrs import evolve
from click.testing import CliRunner

from tests.traces.recorded import TRACES, changed, named, real
from twinflow.cli import main
from twinflow.traces import Event, explain, read_spans, stats
from twinflow.traces._read._azure import _COLUMNS, row_of_envelope

MANUAL = (Path(__file__).parents[2] / "docs/trace-formats.md").read_text(encoding="utf-8")
CLASSIC, WORKSPACE = re.findall(r"union (.*?)\n.*?\| project (.*?)```", MANUAL, re.DOTALL)
TABLES = {
    "RemoteDependencyData": ("dependencies", "dependency", "AppDependencies"),
    "RequestData": ("requests", "request", "AppRequests"),
    "MessageData": ("traces", "trace", "AppTraces"),
    "ExceptionData": ("exceptions", "exception", "AppExceptions"),
}


def as_stored(posted):
    return {"type": posted["typeName"], "message": posted["message"], "rawStack": posted["stack"]}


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
            row["details"] = row["details"] and json.dumps(list(map(as_stored, row["details"])))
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


def upstream(name):
    return read_spans(Path(__file__).with_name("azure") / f"upstream-{name}.envelopes.jsonl")


def with_row(spans, name, **columns):
    (span,) = named(spans, name)
    row = {"Type": "AppExceptions", "time": "2027-01-02T16:04:40Z", "OperationId": span.trace_id, **columns}
    own = {**row, "Type": "AppDependencies", "Id": span.span_id, "Name": "any", "Success": True}
    (read,) = read_spans(io.BytesIO(json.dumps({"records": [own, {**row, "ParentId": span.span_id}]}).encode()))
    return changed(spans, name, events=read.events)


@pytest.mark.parametrize("query", [CLASSIC, WORKSPACE, None], ids=["classic", "workspace", "envelopes"])
def test_the_message_of_a_logged_exception_is_its_own_and_not_the_logs(query):
    spans = read_spans(exported("upstream-logged", query)) if query else upstream("logged")
    assert told(spans)[0] == "Workflow 'orders' failed: 'charge' raised ValueError (the card has expired)."
    assert explain(spans, search="Could not charge A-1").accounts
    assert "details" not in str(explain(spans))


def test_an_export_without_details_says_that_it_has_only_the_logs_line():
    lines = told(read_spans(exported("upstream-logged", (CLASSIC[0], CLASSIC[1].replace("details,", "")))))
    assert lines[0].endswith("ValueError (Could not charge A-1).")
    assert "The exception's own is in the column `details`" in lines[-1]


FRAME = 'Traceback (most recent call last):\n  File "shop.py", line 3, in charge\n    pay()\n'


@pytest.mark.parametrize(
    ("stack", "expected"),
    [
        (f"{FRAME}shop.Declined: no: funds\n  at all\n", "Declined (no: funds\n  at all)"),
        (f"{FRAME}shop.Declined: first\n\nDuring handling:\n\n{FRAME}shop.Declined: second\n", "Declined (second)"),
        (f"{FRAME}shop.Declined\n", "Declined"),
        ("shop.Declined: never raised\n", "Declined (never raised)"),
        (f"{FRAME}KeyError: 1\n\nDuring handling:\n\n{FRAME[:50]}", "Declined (logged)"),
    ],
    ids=["lines", "chained", "empty", "no frames", "cut"],
)
def test_the_message_is_read_from_the_end_of_a_traceback(stack, expected):
    details = [{"type": "Declined", "message": "logged", "rawStack": stack}]
    spans = with_row(real("dotnet-raise-later"), "executor.process b", Details=details, Properties={"logger_name": "x"})
    assert f"'b' recorded {expected}.\n" in str(explain(spans))


WRAPPER = {"type": "System.Reflection.TargetInvocationException", "message": "Error invoking handler."}
OUTER, INNER = {"type": "Shop.PayError", "message": "Not paid."}, {"type": "Shop.Declined", "message": "Expired."}


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"Details": json.dumps([WRAPPER, INNER])}, "Shop.Declined (Expired.)"),
        ({"Details": [WRAPPER, OUTER, INNER]}, "Shop.PayError (Not paid. ---> Shop.Declined: Expired.)"),
        ({"ExceptionType": "Shop.Declined", "Details": [INNER]}, "Shop.Declined (Expired.)"),
        (
            {"ExceptionType": "Shop.Declined", "OuterMessage": "Expired.", "Details": '[{"ty'},
            "Shop.Declined (Expired.)",
        ),
        (
            {"ExceptionType": WRAPPER["type"], "InnermostType": "Shop.Declined", "InnermostMessage": "Expired."},
            "Shop.Declined (Expired.)",
        ),
    ],
)
def test_the_exceptions_inside_a_dotnet_one_are_told(columns, expected):
    assert f"'b' recorded {expected}." in told(with_row(real("dotnet-raise-later"), "executor.process b", **columns))


def test_an_exception_that_reached_the_request_is_not_then_said_to_be_missing():
    lines = told(upstream("raised"))
    assert lines[2] == "Around the run, 'POST /orders' failed with ValueError (the card has expired)."
    assert (
        lines[-1] == "The run's own spans do not name the exception. It is likely to be the ValueError around the run."
    )
    assert "cannot say" not in " ".join(lines)


def test_a_run_whose_caller_left_at_the_failure_has_failed():
    assert told(upstream("left"))[0] == "Workflow 'orders' failed: 'charge' raised an exception."
    assert stats(upstream("left")).totals.outcomes == {"failed": 1}


def test_a_request_that_failed_after_its_run_is_told_apart_from_it():
    assert told(upstream("later"))[:2] == [
        "Workflow 'orders' completed.",
        "The run itself did not fail, but around it 'POST /orders' failed with KeyError ('total').",
    ]


def test_an_exception_logged_under_a_run_does_not_make_it_cancelled():
    spans = with_row(upstream("later"), "invoke_workflow orders", ExceptionType="KeyError")
    assert told(spans)[0] == "Workflow 'orders' completed."


def test_an_executor_with_no_error_of_its_own_gets_no_empty_sentence():
    spans = changed(real("python-raise-later"), "executor.process b", {"error.type": None})
    assert told(spans)[2].startswith("2 executors ran")
    (failed,) = named(spans, "executor.process b")
    twin = evolve(
        failed, span_id="1" * 16, end_ns=failed.end_ns + 1, attributes={**failed.attributes, "executor.id": "c"}
    )
    assert told([*spans, twin])[2] == "'c' raised an exception too."


def test_with_only_the_type_it_says_how_to_get_the_message():
    assert "ENABLE_SENSITIVE_DATA=true" in told(read_spans(exported("failed", CLASSIC)))[-1]
    assert "ENABLE_SENSITIVE_DATA=true" in told(real("python-raise-later"))[-1]
    spans = read_spans(exported("failed-sensitive", CLASSIC, lambda table: table == "dependencies"))
    spans = changed(spans, "executor.process charge", {"error.type": "ValueError"})
    assert re.search(r"only the exception's type: .* export `exceptions \| where operation_Id", told(spans)[-1])
    assert "only the exception's type" not in str(explain(read_spans(exported("failed-sensitive", CLASSIC))))


@pytest.mark.parametrize("command", ["explain", "stats"])
def test_asking_for_dotnets_failures_says_where_they_hide(command):
    result = CliRunner().invoke(main, [command, str(TRACES / "dotnet-raise-later.pb"), "--outcome", "failed"])
    assert result.output.splitlines() == [
        "No session matches. The trace has 1 session: 1 halted.",
        "Real .NET marks no failure, so 1 session that the trace shows as halted may have failed. "
        "Leave out --outcome to see all.",
    ]


def test_beside_known_failures_the_dotnet_traces_with_errors_are_named():
    hidden = with_row(real("dotnet-raise-later"), "executor.process b", Details=[INNER])
    trace_id = named(hidden, "executor.process b")[0].trace_id
    spans = [*hidden, *upstream("raised")]
    assert str(explain(spans, outcome="failed")).endswith(f"in 1 trace: {trace_id}. Try --search {trace_id}.")
    assert stats(spans, outcome="failed").notes == explain(spans, outcome="failed").notes
    assert stats(spans).notes == explain(spans).notes == ()
