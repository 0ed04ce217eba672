"""`twinflow view --listen`, as a process of its own, fed by real exporters and watched in real Chromium."""

import errno
import gzip
import io
import json
import os
import signal
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import grpc
import pytest
import requests
from attrs import astuple
from click.testing import CliRunner

from tests.cli.running import PRELUDE, python, twinflow
from tests.traces import scenes
from tests.traces.browser import PATIENCE, drawn, nodes, table
from tests.traces.browser import browser as browser
from tests.traces.recorded import FILES, TRACES, real
from tests.twins import Flow, output
from twinflow.cli import main
from twinflow.testing import play
from twinflow.traces import read_spans, stats, write_otlp_json_lines
from twinflow.traces._live._catalogue import Catalogue
from twinflow.traces._live._receiver import Receiver
from twinflow.traces._live._saving import SavedFile
from twinflow.traces._live._window import Window

expect = pytest.importorskip("playwright.sync_api").expect

PROTOBUF, JSON = {"Content-Type": "application/x-protobuf"}, {"Content-Type": "application/json"}
EXPORT = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"
FAILED_RUN = (TRACES / "python-raise-later.pb").read_bytes()
HTTP = requests.Session()
HTTP.trust_env = False


@contextmanager
def listening(*options):
    command = [sys.executable, "-m", "twinflow", "view", "--listen", "--port=0", "--grpc-port=0", *map(str, options)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        try:
            _, http, rpc = (process.stdout.readline().split()[-1] for _ in range(3))
            yield SimpleNamespace(process=process, http=http, grpc=rpc)
        finally:
            process.kill()


@pytest.fixture(scope="module")
def listener():
    with listening() as running:
        yield running


def post(listener, body, headers=PROTOBUF, path="/v1/traces"):
    return HTTP.post(listener.http + path, data=body, headers=headers, timeout=120)


def as_json(spans):
    """One request."""
    write_otlp_json_lines(spans, lines := io.BytesIO())
    resources = [part for line in lines.getvalue().splitlines() for part in json.loads(line)["resourceSpans"]]
    return json.dumps({"resourceSpans": resources})


def export(listener, body, **options):
    with grpc.insecure_channel(listener.grpc.removeprefix("http://"), [("grpc.enable_http_proxy", 0)]) as channel:
        return channel.unary_unary(EXPORT)(body, timeout=120, **options)


def overview(listener):
    return HTTP.get(f"{listener.http}/overview", timeout=120).json()


def test_the_page_shows_runs_as_they_come_and_all_is_saved(browser, tmp_path):
    with listening("--save", saved := tmp_path / "saved.pb") as listener, browser.new_page() as page:
        errors = []
        page.set_default_timeout(PATIENCE)
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(listener.http)
        expect(page.locator("#empty")).to_contain_text(listener.grpc)

        talk = sorted(scenes.agents("handoff-answered"), key=lambda span: span.end_ns)
        first_run = next(n for n, span in enumerate(talk) if span.name == "invoke_workflow support")
        post(listener, as_json(talk[:first_run]), JSON).raise_for_status()
        page.locator("#sessions a", has_text="unfinished").click()
        expect(page.locator("#conversation")).to_contain_text("Shall I refund")
        post(listener, as_json(talk[first_run : first_run + 1]), JSON)
        expect(page.locator("#outcome")).to_have_text("waiting")
        post(listener, as_json(talk[first_run + 1 :]), JSON)
        expect(page.locator("#conversation")).to_contain_text("three days")
        assert "billing: spoke 2 times" in nodes(page)

        export(listener, (TRACES / "dotnet-nested.pb").read_bytes(), compression=grpc.Compression.Gzip)
        post(listener, gzip.compress(FAILED_RUN), PROTOBUF | {"Content-Encoding": "gzip"})
        page.locator("#back").click()
        expect(page.locator("#sessions a")).to_have_count(3)
        assert sorted(row[0] for row in table(page, "sessions")) == ["failed", "halted", "waiting"]
        page.fill("#search", "SECOND charge")
        expect(page.locator("#sessions mark")).to_have_text(["second charge"])
        held = []
        page.route("**/search?*", lambda route: held.append(route))
        with page.expect_request("**/search?*"):
            post(listener, (TRACES / "python-chain-named.pb").read_bytes())
        page.locator("#sessions a").click()  # It does not wait for the search that the new spans began.
        expect(page.locator("#outcome")).to_be_visible()
        while not held:  # Playwright calls a route's handler only while it is being called itself.
            drawn(page)
        held[0].continue_()
        page.unroute_all()

        listener.process.send_signal(signal.SIGINT if os.name == "posix" else signal.SIGTERM)
        sent = [*talk, *real("dotnet-nested"), *real("python-raise-later"), *real("python-chain-named")]
        assert f"Received {len(sent)} spans, and saved {len(sent)}" in listener.process.stdout.read()
        assert listener.process.wait() == 0
        assert read_spans(saved) == sent
        expect(page.locator("#live")).to_have_text("Listener stopped")
        assert errors == []


@pytest.mark.parametrize("protocol", ["grpc", "http/protobuf"])
def test_a_twinflow_service_exports_all_its_signals_to_it(listener, tmp_path, protocol):
    before = overview(listener)["totals"]["sessions"]
    script = PRELUDE + "from twinflow.observability import configure_otel_providers as on\non()\nwork()\nwork()"
    endpoint = listener.grpc if protocol == "grpc" else listener.http
    settings = {"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint, "OTEL_EXPORTER_OTLP_PROTOCOL": protocol}
    assert python("-c", script, cwd=tmp_path, environment=settings).stderr == ""
    assert overview(listener)["totals"]["sessions"] == before + 2


def test_another_sites_page_can_neither_read_nor_post(listener, browser):
    class Blank(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()

    before = overview(listener)["spans"]
    with HTTPServer(("127.0.0.1", 0), Blank) as site, browser.new_page() as page:
        threading.Thread(target=site.serve_forever, args=[0.01], daemon=True).start()
        page.goto(f"http://127.0.0.1:{site.server_port}/")
        attempts = """([url, body]) => Promise.allSettled([
          fetch(`${url}/overview`).then((response) => response.text()),
          fetch(`${url}/v1/traces`, { method: "POST", body, headers: { "Content-Type": "application/json" } }),
          fetch(`${url}/v1/traces`, { method: "POST", body, mode: "no-cors" }),
        ]).then((results) => results.map((result) => result.status))"""
        assert page.evaluate(attempts, [listener.http, as_json(real("python-nested"))])[:2] == ["rejected"] * 2
        site.shutdown()
    assert post(listener, FAILED_RUN, PROTOBUF | {"Origin": "null"}).status_code == 403
    assert HTTP.get(f"{listener.http}/overview", headers={"Host": "rebound.test"}).status_code == 403
    assert overview(listener)["spans"] == before
    assert listener.http.startswith("http://127.0.0.1:")


def test_bad_requests_are_refused_with_their_cause(listener):
    before, too_large = overview(listener)["spans"], bytes(33 << 20)
    assert [post(listener, b"").status_code, post(listener, "{}", JSON).status_code] == [200, 200]
    assert "cut short" in post(listener, FAILED_RUN[:-9]).text
    assert post(listener, b"<html>", JSON).status_code == 400
    assert post(listener, FAILED_RUN, {"Content-Type": "text/plain"}).status_code == 415
    assert "/v1/traces" in post(listener, FAILED_RUN, path="/").text
    assert "32 MiB" in post(listener, too_large).text
    assert post(listener, gzip.compress(too_large, 1), PROTOBUF | {"Content-Encoding": "gzip"}).status_code == 413
    for body, code in ((too_large, "RESOURCE_EXHAUSTED"), (b"nonsense", "INVALID_ARGUMENT")):
        with pytest.raises(grpc.RpcError, match=code):
            export(listener, body)
    assert overview(listener)["spans"] == before
    assert overview(listener)["notices"][-1].startswith("Refused a request")


def test_grpc_sent_to_the_http_port_is_pointed_to_the_other(listener):
    with pytest.raises(grpc.RpcError):
        export(SimpleNamespace(grpc=listener.http), FAILED_RUN)
    assert overview(listener)["notices"][-1].endswith(f"send it to {listener.grpc}.")


def test_it_keeps_the_latest_whole_sessions_with_their_graph_and_says_what_it_drops(tmp_path):
    with listening("--keep", 100, "--save", saved := tmp_path / "saved.jsonl") as listener:
        post(listener, as_json(sorted(scenes.orders(), key=lambda span: span.start_ns)), JSON)
        data = overview(listener)
        assert data["totals"]["outcomes"] == {"completed": 8}
        assert data["notices"][0].startswith(f"Dropped the oldest {len(scenes.orders()) - 96:,} spans")
        assert data["diagrams"][0]["defined"]
        listener.process.terminate()
        assert "Dropping the oldest traces" in listener.process.stdout.read()
    assert (saved.read_text()[0], len(read_spans(saved))) == ("{", len(scenes.orders()))


def test_a_full_disk_leaves_a_whole_file_and_is_said(tmp_path):
    class Small(io.FileIO):
        def write(self, data):
            if (room := len(FAILED_RUN) + 50 - self.tell()) <= 0:
                raise OSError(errno.ENOSPC, "No space left on device")
            return super().write(data[:room])

    receiver = Receiver(1000, (warnings := []).append)
    with Small(path := tmp_path / "saved.pb", "xb") as file:
        receiver.file = SavedFile(file)
        for body in (FAILED_RUN, (TRACES / "python-nested.pb").read_bytes()):
            receiver.receive(body, is_json=False)
    assert read_spans(path) == real("python-raise-later")
    assert warnings == [f"Stopped saving after {receiver.saved} spans: {path}: No space left on device."]
    assert receiver.window.received > receiver.saved


@pytest.mark.parametrize("batch", [1, 7])
def test_reading_as_spans_come_gives_what_reading_them_all_gives(batch):
    files = [*(real(path.name) for path in FILES if path.suffix == ".pb"), scenes.agents("handoff-answered")]
    for spans in (*files, scenes.nested_stall("dotnet"), scenes.nested_wait()):
        spans, catalogue = sorted(spans, key=lambda span: span.end_ns), Catalogue(window := Window(1000))
        for start in range(0, len(spans), batch):
            window.add(spans[start : start + batch], 0)
            catalogue.refresh()
        assert catalogue.overview()["sessions"] == [astuple(session) for session in stats(spans).sessions]


@scenes.scene
async def answered(api):
    await play(Flow(api).ask("ask").chain("a", "ask", "b").build(), 1, ["yes"])


@scenes.scene
async def nested_twice(api):
    inner = Flow(api, "x").step("y", output).chain("x", "y").build()
    middle = Flow(api, "m").nest("inner", inner).step("n", output).chain("m", "inner", "n").build()
    await Flow(api).nest("middle", middle).fan_out("a", ["middle", "c"]).chain("middle", "b").run()


def notes_as_spans_come(spans):
    catalogue = Catalogue(window := Window(1000))
    for span in sorted(spans, key=lambda span: span.end_ns):
        window.add([span], 0)
        catalogue.refresh()
        yield [session[-1] for session in catalogue.overview()["sessions"]]


@pytest.mark.parametrize("runtime", ["dotnet", "python"])
def test_a_sub_workflow_or_a_resumed_run_is_never_a_session_of_its_own(runtime):
    ours = [scene(runtime, profile) for scene in (answered, nested_twice) for profile in ("dotnet", "python")]
    for spans in (real(f"{runtime}-nested"), real(f"{runtime}-request-answered"), *ours):
        assert max(map(len, notes_as_spans_come(spans))) == 1
    assert ["got as far as middle, c, middle/inner, middle/inner/y"] in notes_as_spans_come(nested_twice(runtime))


def test_an_answer_is_not_put_in_the_wrong_one_of_two_waiting_sessions():
    @scenes.scene
    async def first_of_two_answered(api):
        workflow = Flow(api).ask("ask").chain("a", "ask", "b").build()
        first, second = workflow.session(), workflow.session()
        [request] = (await first.run(1)).get_request_info_events()
        await second.run(2)
        await first.run(responses={request.request_id: "yes"})

    steps = list(notes_as_spans_come(first_of_two_answered()))
    resumed = steps[steps.index(["ask awaits an answer"] * 2) :]
    assert {notes[1] for notes in resumed} == {"ask awaits an answer"}
    assert ["got as far as b", "ask awaits an answer"] in resumed


def test_a_search_that_is_repeated_or_typed_on_finds_what_a_fresh_one_does():
    catalogue = Catalogue(window := Window(1000))
    talk = sorted(scenes.agents("handoff-answered"), key=lambda span: span.end_ns)
    for spans, wanted, count in [
        (talk[:9], "three days", 0),
        (talk[9:], "three days", 1),
        ([], "three days?", 0),
        ([], "three days??", 0),
        ([], "three", 1),
    ]:
        window.add(spans, 0)
        catalogue.refresh()
        assert len(catalogue.search(wanted)) == count


@pytest.mark.parametrize(("taken", "free"), [("--port", "--grpc-port"), ("--grpc-port", "--port")])
def test_a_port_in_use(tmp_path, taken, free):
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        result = twinflow("view", "--listen", taken, port, free, 0, "--save", "trace.jsonl", cwd=tmp_path)
    assert result.returncode == 2
    assert f"Port {port} of 127.0.0.1 is in use" in result.stderr
    assert f"with {taken}." in result.stderr
    assert list(tmp_path.iterdir()) == []


def test_bad_usage(tmp_path):
    (kept := tmp_path / "kept.jsonl").write_text("precious")
    for options, cause in [
        (["--listen", str(kept)], "takes no FILE"),
        ([str(kept), "-o", "page.html", "--save", "x"], "--save goes with --listen"),
        ([str(kept)], "-o OUT.html"),
    ]:
        result = CliRunner().invoke(main, ["view", *options])
        assert (result.exit_code, cause in result.stderr) == (2, True)
    refused = twinflow("view", "--listen", "--port=0", "--grpc-port=0", "--save", kept, cwd=tmp_path)
    assert (refused.returncode, "exists" in refused.stderr) == (2, True)
    assert kept.read_text() == "precious"
