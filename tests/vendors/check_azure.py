import json
import re
import signal
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from tests.observability.receiver import Receiver
from tests.vendors.offline import LOGS_AN_EXCEPTION, ON_TEMPORAL, ORDERS, run_offline

MANUAL = (Path(__file__).parents[2] / "docs/application-insights.md").read_text(encoding="utf-8")
(DOCUMENTED,) = re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)
QUIET = "enable_live_metrics=False, enable_performance_counters=False, disable_offline_storage=True"


def set_up(options="sampling_ratio=1.0, **azure_monitor_options()"):
    source, replaced = re.subn(r"\*\*azure_monitor_options\(\)", f"{QUIET}, {options}", DOCUMENTED)
    assert replaced == 1
    return source


class Ingestion(BaseHTTPRequestHandler):
    def do_POST(self):
        envelopes = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.envelopes += envelopes
        reply = json.dumps({"itemsReceived": len(envelopes), "itemsAccepted": len(envelopes), "errors": []}).encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    def log_message(self, *_):
        pass


@pytest.fixture
def ingest():
    """Runs a program, and gives the rows that it sent, by type."""

    def run(*sources, status=0):
        url = f"http://127.0.0.1:{server.server_port}"
        connection = (
            f"InstrumentationKey=11111111-2222-4333-8444-555555555555;IngestionEndpoint={url};LiveEndpoint={url}"
        )
        done = run_offline(*sources, environment={"APPLICATIONINSIGHTS_CONNECTION_STRING": connection}, status=status)
        assert "telemetry." not in done.stderr
        rows = {}
        for envelope in server.envelopes:
            row = envelope["data"]["baseData"] | envelope["tags"] | {"rate": envelope.get("sampleRate", 100)}
            rows.setdefault(envelope["data"]["baseType"], []).append(row)
        return rows

    with ThreadingHTTPServer(("127.0.0.1", 0), Ingestion) as server:
        server.envelopes = []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield run
        server.shutdown()


def values(rows, name, key):
    return [row["properties"].get(key) for row in rows if name in (row.get("name"), row.get("message"))]


def test_what_a_dotnet_teams_queries_read_arrives(ingest):
    rows = ingest(set_up(), ORDERS)
    spans, messages = rows["RemoteDependencyData"], rows["MessageData"]
    assert values(spans, "message.send", "message.source_id") == ["a", "a"]
    assert values(spans, "executor.process b", "message.type") == ["System.String"] * 2
    assert values(spans, "executor.process b", "error.type") == ["ValueError"] * 2
    assert values(messages, "workflow.error", "error.type") == ["ValueError"] * 2
    assert all(values(spans, "workflow_invoke", "session.id"))
    assert "twinflow.azure." not in json.dumps(rows)
    events = Counter(row["message"].partition(" ")[0] for row in messages)
    assert [events[name] for name in ("run.started", "run.ended")] == [2, 2]
    assert [row["exceptions"][0]["typeName"] for row in rows["ExceptionData"]] == ["ValueError"] * 2
    runs = [metric for row in rows["MetricData"] for metric in row["metrics"] if metric["name"] == "twinflow.runs"]
    assert sum(metric["value"] for metric in runs) == 2


def test_without_our_options_the_exporter_still_drops_them(ingest):
    spans = ingest(set_up("sampling_ratio=1.0"), ORDERS)["RemoteDependencyData"]
    assert values(spans, "message.send", "message.source_id") == [None, None]
    assert values(spans, "executor.process b", "error.type") == [None, None]


def test_azures_logging_handler_gets_no_exceptions_text(ingest):
    sent = json.dumps(ingest(set_up(), LOGS_AN_EXCEPTION))
    assert ("refused" in sent, "ValueError" in sent, "card-4111" in sent) == (True, True, False)


def test_sigterm_loses_nothing(ingest):
    rows = ingest(set_up(), ORDERS, "import signal; signal.raise_signal(signal.SIGTERM)", status=-signal.SIGTERM)
    assert len(values(rows["RemoteDependencyData"], "workflow_invoke", "session.id")) == 2
    assert "twinflow.runs" in json.dumps(rows["MetricData"])


def test_the_default_sampler_keeps_or_drops_a_run_whole_and_weighs_its_spans_alike(ingest):
    many = """
        import asyncio
        from opentelemetry import trace
        from tests.observability.workflows import APIS, chain, finish, forward

        kept = []

        async def note(value, ctx):
            kept.append(trace.get_current_span().is_recording())
            await forward(value, ctx)

        async def main():
            workflow = chain(APIS[0], note, finish)
            while min(kept.count(True), kept.count(False)) < 5:
                await APIS[0].run(workflow, "x")
                await asyncio.sleep(0.005)

        asyncio.run(main())
    """
    traces = {}
    for span in ingest(set_up("**azure_monitor_options()"), many)["RemoteDependencyData"]:
        if span["name"] != "workflow.build":
            traces.setdefault(span["ai.operation.id"], []).append(span["rate"])
    assert len(traces) >= 5
    assert {(len(rates), len(set(rates))) for rates in traces.values()} == {(7, 1)}


def test_our_own_export_beside_azures_is_not_traced_by_its_instrumentation_of_requests(ingest):
    with Receiver("http/protobuf") as receiver:
        both = f"configure_otel_providers(otlp_endpoint={receiver.endpoint!r}, otlp_protocol='http')"
        flush = "from twinflow.observability import flush_otel_providers; assert flush_otel_providers()"
        spans = ingest(set_up(), both, ORDERS, flush)["RemoteDependencyData"]
    assert sorted(span.name for span in receiver.spans) == sorted(span["name"] for span in spans)
    assert "POST" not in " ".join(span["name"] for span in spans)


def test_a_session_on_temporal_is_one_trace(ingest):
    spans = [row for row in ingest(set_up(), ON_TEMPORAL)["RemoteDependencyData"] if row["name"] != "workflow.build"]
    ids = {span["id"] for span in spans}
    assert len({span["ai.operation.id"] for span in spans}) == 1
    assert [span["name"] for span in spans if span.get("ai.operation.parentId") not in ids] == ["workflow.session"]
    assert values(spans, "message.send", "message.source_id") == ["a", "b"]
