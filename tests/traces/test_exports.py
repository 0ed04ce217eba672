"""Files from Application Insights, Aspire and other back ends, against the recordings that they were made from."""

import csv
import io
import json
import random
import re
import zipfile

import pytest
from attrs import evolve

from tests.traces.recorded import TRACES, real, recorded
from twinflow.traces import TraceError, diff, explain, extract_facts, read_spans
from twinflow.traces._read._retyping import retyped

FORMATS = TRACES / "formats"
SAMPLES = sorted(path for path in FORMATS.iterdir() if path.name.startswith(("dotnet", "python")))
PORTAL = FORMATS / "python-request-answered.portal-classic.modelled.csv"


def read(content, encoding="utf-8"):
    return read_spans(io.BytesIO(content.encode(encoding) if isinstance(content, str) else content))


def story(spans):
    """What `explain` says, less the times, which some formats round."""
    return [re.sub(r"[\d.]+ m?s\b", "", line) for line in str(explain(spans)).splitlines() if "critical" not in line]


def resaved(change=lambda column, cell: cell, *, rows=list, drop=None, **dialect):
    header, *body = csv.reader(io.StringIO(PORTAL.read_text(encoding="utf-8-sig")))
    kept = [place for place, column in enumerate(header) if column != drop]
    out = io.StringIO()
    writer = csv.writer(out, **dialect)
    writer.writerow([header[place] for place in kept])
    writer.writerows([change(header[place].partition(" ")[0], row[place]) for place in kept] for row in rows(body))
    return out.getvalue()


def times(pattern, replacement):
    return lambda column, cell: re.sub(pattern, replacement, cell) if column == "timestamp" else cell


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: path.name)
def test_a_sample_tells_the_story_of_its_recording(path):
    spans, original = read_spans(path), real(path.name.partition(".")[0])
    assert diff(original, spans).identical
    if any(span.name == "workflow.build" for span in spans):
        # Azure's Python exporter drops the type of an error.
        expected = [line.replace("RuntimeError", "an exception") for line in story(original)]
        expected = [line.replace(", of type int", "") for line in expected]
        told = story(spans)
        if expected != story(original):
            assert told.pop().startswith("The trace cannot say which exception it was:")
            assert expected.pop().startswith("The trace has only the exception's type.")
        assert told == expected


def test_what_the_python_exporter_dropped_is_unknown_and_the_rest_has_its_type():
    spans = read_spans(PORTAL)
    send = next(span for span in spans if span.name == "message.send")
    assert send.kind == "PRODUCER"
    assert "message.type" in send.attributes["twinflow.unknown"]
    assert {span.attributes.get("edge_group.delivered") for span in spans} == {None, True}
    (session,) = extract_facts(spans).sessions
    assert [handling.trigger for handling in session.runs[1].handlings] == ["response", "message"]


@pytest.mark.parametrize("text", ['["b","c"]', "('b', 'c')", "b,c"])
def test_each_exporters_text_for_a_list_is_read(text):
    given = {"twinflow.sources": text, "twinflow.superstep": "3", "executor.id": "3"}
    assert retyped(given) == {"twinflow.sources": ("b", "c"), "twinflow.superstep": 3, "executor.id": "3"}


@pytest.mark.parametrize(
    "content",
    [
        resaved(rows=lambda rows: rows[::-1]),
        resaved(rows=lambda rows: random.Random(1).sample(rows, len(rows))),
        resaved(lambda column, cell: cell.upper() if column == "success" else cell),
        resaved(lambda column, cell: f"{cell},0" if column == "duration" and cell else cell, delimiter=";"),
        "Loans, January\n\n" + resaved().replace("operation_Id", " OPERATION_ID ", 1).replace("\r\n", "\r\n  \r\n", 1),
        "sep=;\r\n" + resaved(delimiter=";"),
        resaved(delimiter="\t").encode("utf-16"),
        "#TYPE System.Management.Automation.PSCustomObject\r\n" + resaved(quoting=csv.QUOTE_ALL),
        resaved(times(r"1/2/2027, 4(.*) PM", r"2.1.2027, 16\1")),
        resaved(times(r"1/2/2027, 4(.*) PM", r"02/01/2027 16\1")),
        resaved(times(r"1/2/2027, (.*) PM", r"2/1/2027, \1 p.m.")),
        resaved(times(r"1/2/2027, 4(.*) PM", r"2027-01-02T16\1Z")),
        resaved(lineterminator="\r"),
    ],
    ids=range(13),
)
def test_a_csv_that_was_sorted_or_saved_again_gives_the_same_spans(content):
    assert read(content) == read_spans(PORTAL)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (resaved(times(r":\d\d\.\d+ PM", "")), "A spreadsheet drops those"),
        (resaved(lambda column, cell: "1.23457E+15" if column == "id" and cell else cell), "turned into a number"),
        (resaved(lambda column, cell: cell[:300] if column == "customDimensions" else cell), "cuts long cells"),
        (resaved(drop="operation_ParentId"), "lacks the columns operation_ParentId"),
        (resaved().replace("Step", "Étape").encode("cp1252"), "not in UTF-8"),
        (resaved()[:3000], "cut"),
    ],
    ids=range(6),
)
def test_a_csv_that_was_damaged_is_refused_with_the_cause(content, cause):
    with pytest.raises(TraceError, match=cause):
        read(content)


def test_json_that_powershell_saved_again():
    path = FORMATS / "dotnet-request-answered.api-classic.modelled.json"
    document = json.loads(path.read_bytes())
    assert read(json.dumps(document, indent=4).replace("\n", "\r\n"), "utf-16") == read_spans(path)
    document["tables"][0].update(columns="@{name=timestamp}", rows="System.Object[]")
    with pytest.raises(TraceError, match="-Depth"):
        read(json.dumps(document))


def test_events_in_a_file_of_their_own_reach_their_spans(tmp_path):
    path = FORMATS / "python-request-answered.diagnostic.modelled.jsonl"
    for table in ("AppTraces", "AppDependencies"):
        (tmp_path / table).mkdir()
        (tmp_path / table / "PT1H.json").write_text("\n".join(x for x in path.read_text().splitlines() if table in x))
    assert read_spans(tmp_path) == read_spans(path)
    alone = read_spans(tmp_path / "AppDependencies")
    assert story(alone) == story(read_spans(path))
    with pytest.raises(TraceError, match="only events"):
        read_spans(tmp_path / "AppTraces")


def test_a_request_with_an_old_id_and_an_exception():
    common = {"time": "2027-01-02T16:04:40Z", "OperationId": "old"}
    rows = [
        {**common, "Type": "AppRequests", "Id": "|old.1.", "Name": "POST /", "Success": False, "DurationMs": 1.5},
        {**common, "Type": "AppExceptions", "ParentId": "|old.1.", "ExceptionType": "Boom", "OuterMessage": "no"},
        {**common, "Type": "AppTraces", "ParentId": "|old.1.", "Message": "a line of the log"},
    ]
    (span,) = read(json.dumps({"records": rows}))
    assert (span.kind, span.status, span.parent_id, span.end_ns - span.start_ns) == ("SERVER", "ERROR", None, 1_500_000)
    assert [dict(event.attributes) for event in span.events] == [{"exception.type": "Boom", "exception.message": "no"}]


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("python-fan-in-never-completes.tempo-v2.modelled.json", {"status": "PARTIAL"}, "only part of the trace"),
        ("dotnet-request-answered.api.modelled.json", {"totalCount": 99, "returnedCount": 16}, "16 of 99 spans"),
        ("dotnet-request-answered.api-classic.modelled.json", {"error": {"code": "PartialError"}}, "partial"),
    ],
)
def test_a_partial_result_is_refused(name, change, cause):
    with pytest.raises(TraceError, match=cause):
        read(json.dumps({**json.loads((FORMATS / name).read_bytes()), **change}))


def test_metrics_and_logs_among_spans_are_skipped():
    assert len(read_spans(FORMATS / "upstream-1.29-three-signals.txt")) == 13
    metrics = json.dumps({"resourceMetrics": [{"dataPoints": [{"startTimeUnixNano": "1"}]}]})
    lines = (TRACES / "python-diamond.otlp.jsonl").read_text()
    assert read(f"{metrics}\n{lines}") == real("python-diamond.otlp.jsonl")


@pytest.mark.parametrize("path", [path for path in SAMPLES if path.suffix != ".jsonl"], ids=lambda path: path.name)
def test_a_sample_that_is_cut_is_refused(path):
    with pytest.raises(TraceError):
        read(path.read_bytes()[: path.stat().st_size * 2 // 3])


def test_a_zip_has_the_limits_of_gzip_for_all_its_entries_together(monkeypatch):
    monkeypatch.setattr("twinflow.traces._read._packing._RATIO_FROM", 3 << 20)
    packed, line = io.BytesIO(), b'{"resourceSpans":[]}'
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for number in range(4):
            archive.writestr(f"traces/{number}.json", line + b" " * (1 << 20))
    with pytest.raises(TraceError, match="over 250 times its size"):
        read(packed.getvalue())


@pytest.mark.parametrize("release", ["dotnet-1.17", "python-1.26"])
@pytest.mark.parametrize(
    "scenario",
    [
        "chain",
        "diamond",
        "nested",
        "request-answered",
        "switch-second",
        "graph-1-1",
        "graph-1-10",
        "graph-1-46",
        "graph-1-61",
        "graph-1-95",
    ],
)
def test_spans_that_all_start_in_one_millisecond_are_ordered_by_links_and_parents(release, scenario):
    spans = recorded(scenario, release)
    for seed in range(5):
        tied = random.Random(seed).sample([evolve(span, start_ns=10**6) for span in spans], len(spans))
        assert diff(spans, tied).identical


def test_a_warning_of_az_ahead_of_its_output_changes_nothing():
    paths = [path for path in SAMPLES if "az-" in path.name or "api" in path.name]
    assert paths
    for path in paths:
        assert read(b"WARNING: The command requires an extension.\r\n" + path.read_bytes()) == read_spans(path)
