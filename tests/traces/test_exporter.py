import gc
import io
import subprocess
import sys
import textwrap
from collections import Counter

import pytest
from attrs import evolve
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import SpanContext, TraceFlags

from tests.traces.recorded import named, real, recorded, recordings
from twinflow.traces import Span, TranslatingExporter, check, diff, from_sdk, read_spans, translate
from twinflow.traces._spans._sdk import to_sdk
from twinflow.traces._translate import _exporter

LIKE = ReadableSpan("", SpanContext(1, 1, False, TraceFlags(1)), resource=Resource({"service.name": "orders"}))


def feed(exporter, spans):
    """One by one as they end, as the SDK does."""
    return [exporter.export([to_sdk(span, LIKE)]) for span in sorted(spans, key=lambda span: span.end_ns)]


def live(spans, target, **options):
    sink = InMemorySpanExporter()
    exporter = TranslatingExporter(sink, target, **options)
    feed(exporter, spans)
    before_shutdown = len(sink.get_finished_spans())
    exporter.shutdown()
    return read_spans(io.BytesIO(encode_spans(sink.get_finished_spans()).SerializeToString())), before_shutdown


def assert_each_once(spans, exported):
    counts = Counter(span.span_id for span in exported)
    assert all(counts[span.span_id] == 1 for span in spans)


def test_a_service_on_real_upstream_feeds_dotnet_dashboards(tmp_path):
    program = """
        import asyncio, sys
        from agent_framework import WorkflowBuilder, WorkflowContext, executor
        from opentelemetry import trace
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter
        from twinflow.traces import TranslatingExporter

        provider = TracerProvider()
        provider.add_span_processor(BatchSpanProcessor(TranslatingExporter(ConsoleSpanExporter(), to="dotnet")))
        trace.set_tracer_provider(provider)

        @executor
        async def price(order: int, ctx: WorkflowContext[str]) -> None:
            with trace.get_tracer("shop").start_as_current_span("look up"):
                await ctx.send_message(str(order))

        @executor
        async def ship(order: str, ctx: WorkflowContext) -> None: ...

        asyncio.run(WorkflowBuilder(start_executor=price, name="orders").add_edge(price, ship).build().run(1))
    """
    printed = subprocess.run([sys.executable, "-c", textwrap.dedent(program)], capture_output=True, check=True)
    (tmp_path / "out.txt").write_bytes(printed.stdout)
    spans = read_spans(tmp_path / "out.txt")
    assert check(spans, "dotnet").violations == ()
    assert len(spans) == 9
    assert named(spans, "workflow.session")[0].attributes["workflow.name"] == "orders"
    (send,) = named(spans, "message.send")
    assert (send.attributes["message.source_id"], send.attributes["message.type"]) == ("price", "System.String")
    assert named(spans, "edge_group.process")[1].attributes["message.target_id"] == "ship"


def test_every_named_recording_comes_out_when_its_run_ends():
    for scenario in (name for name in recordings("python-1.26") if not name.startswith(("graph", "loop"))):
        spans = recorded(scenario, "python-1.26")
        exported, before_shutdown = live(spans, "dotnet")
        assert before_shutdown == len(exported), scenario
        assert_each_once(spans, exported)
        assert check(exported, "dotnet").violations == (), scenario
        if not scenario.startswith("request"):  # Live, nothing ties an answer's run to the run that asked.
            assert diff(exported, translate(spans, "dotnet").spans).identical, scenario


@pytest.mark.parametrize(
    ("name", "target", "kept"),
    [("python-nested", "dotnet", "twinflow.nested_run"), ("dotnet-nested", "python", "twinflow.session")],
)
def test_a_span_that_the_target_lacks_is_kept(name, target, kept):
    exported, _ = live(real(name), target)
    assert_each_once(real(name), exported)
    assert len(named(exported, kept)) == 1
    assert check(exported, target).violations == ()


@pytest.mark.parametrize("options", [{"max_spans": 1}, {"max_spans": 40}, {"max_seconds": 0}])
def test_a_long_run_goes_out_in_parts_and_loses_nothing(options):
    spans = recorded("loop-150", "python-1.26")
    sink = InMemorySpanExporter()
    exporter = TranslatingExporter(sink, "dotnet", **options)
    feed(exporter, [span for span in spans if span.name != "invoke_workflow"])
    assert len(sink.get_finished_spans()) >= len(spans) - 42
    feed(exporter, named(spans, "invoke_workflow"))
    exported = from_sdk(sink.get_finished_spans())
    assert_each_once(spans, exported)
    assert {"missing-parent", "dangling-link", "wrong-name"}.isdisjoint(
        f.id for f in check(exported, "dotnet").findings
    )


@pytest.mark.parametrize("options", [{"max_spans": 0}, {"max_seconds": -1}])
def test_bad_bounds(options):
    with pytest.raises(ValueError, match="or more"):
        TranslatingExporter(InMemorySpanExporter(), "dotnet", **options)


class Counting(SpanExporter):
    count, result = 0, SpanExportResult.SUCCESS

    def export(self, spans):
        self.count += len(spans)
        return self.result


def test_memory_is_bounded_when_runs_never_end():
    def alive():
        return sum(type(thing) is Span for thing in gc.get_objects())

    unfinished = [span for span in real("python-chain-named") if not span.name.startswith("invoke_workflow")]
    before, sink = alive(), Counting()
    exporter = TranslatingExporter(sink, "dotnet", max_spans=30)
    for trace in range(1, 80):
        feed(exporter, [evolve(span, trace_id=f"{trace:032x}") for span in unfinished])
    gc.collect()
    assert alive() - before <= 2 * 30 + 1
    assert exporter.force_flush()
    assert sink.count == 79 * len(unfinished)


def test_other_spans_go_straight_through_and_failures_come_back():
    sink = Counting()
    sink.result = SpanExportResult.FAILURE
    assert feed(TranslatingExporter(sink, "dotnet"), [Span("1" * 32, "2" * 16, None, 1, 2, name="GET")]) == [
        sink.result
    ]


def test_a_fault_in_translation_loses_no_span(monkeypatch, caplog):
    monkeypatch.setattr(_exporter, "Translator", None)
    spans = real("python-chain-named")
    exported, _ = live(spans, "dotnet")
    assert sorted(span.name for span in exported) == sorted(span.name for span in spans)
    assert "exported as they are" in caplog.text
