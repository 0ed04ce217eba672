"""Times the trace tools beside the bare parsers: `python -m benchmarks traces [--spans N...] [--tools]`.

The files repeat the runs of the real traces in compat/traces, each time with new ids. Every measurement is made
in a new process, as a command runs, and leaves out the imports. A figure is processor time, the best of `--repeat`.
"""

import argparse
import gc
import json
import os
import random
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import orjson
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans, TracesData
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult
from opentelemetry.trace import SpanContext

from twinflow import traces
from twinflow.traces._spans._sdk import to_sdk

SAMPLES = Path(__file__).parents[1] / "compat/traces"
LOANS = Path(__file__).parents[1] / "docs/examples/loans"
DOTNET_SCOPE = "Microsoft.Agents.AI.Workflows"
SPANS_PER_REQUEST = 512


def requests(spans: int) -> Iterator[TracesData]:
    """Export requests from a .NET and a Python service. Each builds its workflows once, and runs them many times."""
    ids, written = random.Random(0), 0
    samples = [
        TracesData.FromString((SAMPLES / f"{runtime}-{name}.pb").read_bytes()).resource_spans[0]
        for runtime in ("dotnet", "python")
        for name in ("diamond-sensitive", "request-answered")
    ]
    builds = {id(sample): [s for s in sample.scope_spans[0].spans if s.name == "workflow.build"] for sample in samples}
    while written < spans:
        for sample in samples:
            batch = ResourceSpans(resource=sample.resource, scope_spans=[{"scope": sample.scope_spans[0].scope}])
            listed = batch.scope_spans[0].spans
            listed.extend(builds.pop(id(sample), []))
            while len(listed) < SPANS_PER_REQUEST and written + len(listed) < spans:
                add_run(listed, sample.scope_spans[0].spans, ids, delay=(written + len(listed)) * 10**8)
            written += len(listed)
            yield TracesData(resource_spans=[batch])


def add_run(listed, originals, ids: random.Random, delay: int) -> None:
    fresh = {b"": b""} | {old: ids.randbytes(len(old)) for span in originals for old in (span.trace_id, span.span_id)}
    session_id = ids.randbytes(16).hex()
    for original in originals:
        if original.name != "workflow.build":
            span = listed.add()
            span.CopyFrom(original)
            span.parent_span_id = fresh[span.parent_span_id]
            span.start_time_unix_nano += delay
            span.end_time_unix_nano += delay
            for part in (span, *span.links):
                part.trace_id, part.span_id = fresh[part.trace_id], fresh[part.span_id]
            for pair in span.attributes:
                if pair.key == "session.id":
                    pair.value.string_value = session_id


def parse_protobuf(path: Path) -> object:
    return TracesData.FromString(path.read_bytes())


def visit_protobuf(path: Path) -> object:
    """The parser makes no Python objects until they are asked for. This asks for each span's ids and attributes."""
    return [
        (
            span.name,
            span.span_id,
            span.parent_span_id,
            [(pair.key, pair.value.string_value) for pair in span.attributes],
        )
        for resource in TracesData.FromString(path.read_bytes()).resource_spans
        for scope in resource.scope_spans
        for span in scope.spans
    ]


def check(path: Path) -> None:
    report = traces.check(traces.read_spans(path))
    assert report.clean, report


JOBS = {
    "parse protobuf": parse_protobuf,
    "parse and visit protobuf": visit_protobuf,
    "json.loads": lambda path: [json.loads(line) for line in path.read_bytes().splitlines()],
    "orjson.loads": lambda path: [orjson.loads(line) for line in path.read_bytes().splitlines()],
    "check": check,
    "explain": lambda path: traces.explain(traces.read_spans(path)),
    "diff": lambda path: traces.diff(traces.read_spans(path), traces.read_spans(path)),
    "translate": lambda path: traces.write_otlp_json_lines(
        traces.translate(traces.read_spans(path), "python").spans, path.with_suffix(".out")
    ),
}


class Discarding(SpanExporter):
    """Like a real exporter, it keeps no span. The garbage collector would otherwise scan them again and again."""

    def export(self, spans):
        return SpanExportResult.SUCCESS


class Accepting(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response_only(200)
        self.end_headers()


def live_costs(path: Path) -> tuple[float, float, float]:
    """Microseconds a span: for the SDK's OTLP/HTTP export, for its encoding alone, and for `TranslatingExporter`."""
    like = ReadableSpan("", SpanContext(1, 1, False), resource=Resource.get_empty())
    spans = [span for span in traces.read_spans(path) if span.emitter.scope == "agent_framework"][:20_000]
    readables = [to_sdk(span, like) for span in sorted(spans, key=lambda span: span.end_ns)]
    batches = [readables[start : start + SPANS_PER_REQUEST] for start in range(0, len(readables), SPANS_PER_REQUEST)]

    def cost(export) -> float:
        start = time.thread_time()
        for batch in batches:
            export(batch)
        return (time.thread_time() - start) / len(readables) * 1e6

    encoding = min(cost(lambda batch: encode_spans(batch).SerializeToString()) for _ in range(3))
    with HTTPServer(("127.0.0.1", 0), Accepting) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        exporter = OTLPSpanExporter(f"http://127.0.0.1:{server.server_port}/v1/traces")
        assert exporter.export(batches[0]) is SpanExportResult.SUCCESS
        exporting = min(cost(exporter.export) for _ in range(3))
        server.shutdown()
    return exporting, encoding, min(cost(traces.TranslatingExporter(Discarding(), "dotnet").export) for _ in range(3))


def replay_seconds(sessions: int, folder: Path) -> float:
    """The whole command, on the loans service's traces, repeated with new ids."""
    build, *recorded = (TracesData.FromString(path.read_bytes()) for path in sorted((LOANS / "traces").iterdir()))
    ids, path = random.Random(0), folder / "loans.pb"
    with path.open("wb") as file:
        file.write(build.SerializeToString())
        for number in range(sessions):
            sample = recorded[number % len(recorded)].resource_spans[0]
            batch = ResourceSpans(resource=sample.resource, scope_spans=[{"scope": {"name": DOTNET_SCOPE}}])
            originals = [span for scope in sample.scope_spans for span in scope.spans]
            add_run(batch.scope_spans[0].spans, originals, ids, delay=number * 10**10)
            file.write(TracesData(resource_spans=[batch]).SerializeToString())
    before = os.times()
    subprocess.run([sys.executable, "-m", "twinflow", "replay", path, "--on", "loans:build"], cwd=LOANS, check=True)
    return sum(os.times()[2:4]) - sum(before[2:4])


def run_job(job: str, path: Path) -> None:
    gc.disable()  # It would slow the bare JSON parsers several times over, and flatter `check`.
    start = time.process_time()
    result = JOBS[job](path)  # Kept, so that freeing it is not timed.
    seconds = time.process_time() - start
    status = Path("/proc/self/status")
    peak = status.read_text().partition("VmHWM:")[2].split()[0] if status.exists() else "nan"
    print(seconds, float(peak) / 1024)
    del result


def measure(job: str, path: Path, repeat: int) -> tuple[float, float]:
    command = [sys.executable, "-m", __spec__.name, "--job", job, str(path)]
    runs = [subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.split() for _ in range(repeat)]
    return min((float(seconds), float(peak)) for seconds, peak in runs)


def benchmark(spans: int, folder: Path, repeat: int, tools: bool) -> None:
    protobuf, lines = folder / "spans.pb", folder / "spans.jsonl"
    with protobuf.open("wb") as file:
        file.writelines(request.SerializeToString() for request in requests(spans))
    traces.write_otlp_json_lines(traces.read_spans(protobuf), lines)
    # The bare JSON parsers keep every object, and past this they need more memory than a laptop has.
    json_parsers = ["json.loads", "orjson.loads"] if spans <= 200_000 else []
    plans = {protobuf: ["parse protobuf", "parse and visit protobuf"], lines: json_parsers}
    for path, parsers in plans.items():
        print(f"\n{spans:,} spans, {path.suffix[1:]}, {path.stat().st_size / 1e6:,.0f} MB")
        jobs = ["check", *parsers, *(["explain", "diff", "translate"] if tools and path is protobuf else [])]
        results = {job: measure(job, path, repeat) for job in jobs}
        for job, (seconds, peak) in results.items():
            ratio = f"  check takes {results['check'][0] / seconds:.1f}x this" if job in parsers else ""
            print(f"  {job:<26}{seconds:7.2f} s{peak:7,.0f} MB{ratio}")
    if tools:
        print(
            "\nA span takes the SDK {:.0f} us to export ({:.0f} to encode), and {:.0f} us to translate live.".format(
                *live_costs(protobuf)
            )
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks traces", description=__doc__)
    parser.add_argument("--spans", type=int, nargs="+", default=[100_000])
    parser.add_argument("--repeat", type=int, default=3)
    parser.add_argument("--tools", action="store_true", help="also time explain, diff, translate and replay")
    parser.add_argument("--job", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.job:
        run_job(arguments.job[0], Path(arguments.job[1]))
    else:
        with tempfile.TemporaryDirectory() as scratch:
            if arguments.tools:
                print(f"Replay of 1,000 sessions: {replay_seconds(1000, Path(scratch)):.1f} s")
            for count in arguments.spans:
                benchmark(count, Path(scratch), arguments.repeat, arguments.tools)
