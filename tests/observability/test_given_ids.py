"""Spans that begin in one process and end in another are made without touching the application's tracer."""

from opentelemetry import trace
from opentelemetry.sdk.trace import SpanLimits, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import Decision, SamplingResult, StaticSampler

from tests.observability.signals import Signals
from twinflow.temporal._backdating import PinningTracer, sdk_tracer_behind


class Weighing(StaticSampler):
    def should_sample(self, context, trace_id, name, kind, attributes, links):
        return SamplingResult(Decision.RECORD_AND_SAMPLE, {**(attributes or {}), "weight": 4})


def test_a_pinned_span_leaves_once_with_its_first_ids_its_scope_and_what_its_sampler_added():
    early = trace.get_tracer("shop", "2")
    signals = Signals(Weighing(Decision.DROP))
    beginning, ending = (PinningTracer(sdk_tracer_behind(early)) for _ in range(2))
    begun = beginning.start_span("run", None, trace.SpanKind.INTERNAL, {"id": 1}, ())
    begun.end()
    ending.pins, ending.exports = beginning.pins, True
    ending.start_span("run", None, trace.SpanKind.INTERNAL, {"id": 1}, ()).end()
    (span,) = signals.spans()
    assert (span.context[:4], span.start_time) == (begun.get_span_context()[:4], beginning.pins["run"][1])
    assert (span.instrumentation_scope.name, span.instrumentation_scope.version) == ("shop", "2")
    assert span.attributes == {"id": 1, "weight": 4}


def test_a_pinned_span_keeps_to_limits_that_were_set_in_code():
    provider, spans = TracerProvider(span_limits=SpanLimits(max_span_attribute_length=3)), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    tracer = PinningTracer(provider.get_tracer("shop"))
    tracer.exports = True
    tracer.start_span("run", None, trace.SpanKind.INTERNAL, {"name": "orders"}, ()).end()
    provider.get_tracer("shop").start_span("next").end()
    pinned, following = spans.get_finished_spans()
    assert pinned.attributes == {"name": "ord"}
    assert following.context.span_id != pinned.context.span_id


def test_there_is_none_behind_a_tracer_of_another_kind():
    assert sdk_tracer_behind(trace.NoOpTracer()) is sdk_tracer_behind(trace.get_tracer("early")) is None
