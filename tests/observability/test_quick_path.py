"""What the quick path sends is what the SDK would have sent."""

import asyncio
import enum
import itertools
import os
import random
from contextlib import contextmanager
from math import inf
from types import SimpleNamespace
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry import metrics, trace
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.metrics.view import ExplicitBucketHistogramAggregation, View
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from tests.observability.process import listening, unconfigured
from tests.observability.receiver import attributes_of
from tests.observability.sdk_logs import log_export, logs
from tests.observability.workflows import chain, fail, finish, forward
from tests.properties.runs import any_scenario
from twinflow._local import pacing
from twinflow.observability import (
    configure_otel_providers,
    create_metric_views,
    enable_instrumentation,
    flush_otel_providers,
)
from twinflow.observability._destinations import SpanDestination
from twinflow.observability._encoding import encoder_of, log_encoder
from twinflow.observability._given_ids import span_limits
from twinflow.observability._quick_spans import QuickTracerProvider
from twinflow.testing import build_workflow, play
from twinflow.testing._script import decode
from twinflow.testing.strategies import profiles, telemetry_options

RESOURCE = Resource({"service.name": "shop"}, "https://schemas.example/1")
CALLERS = [
    None,
    *(
        trace.SpanContext(2**127 + 5, 7, is_remote, trace.TraceFlags(flags), trace.TraceState(state))
        for is_remote, flags, state in [(True, 1, [("a", "1"), ("b", "2")]), (False, 3, []), (True, 0, [])]
    ),
]
ENVIRONMENTS = [
    {},
    {"OTEL_TRACES_SAMPLER": "traceidratio", "OTEL_TRACES_SAMPLER_ARG": "0.7"},
    {"OTEL_TRACES_SAMPLER": "always_on"},
    {"OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT": "5", "OTEL_SPAN_LINK_COUNT_LIMIT": "1", "OTEL_SPAN_EVENT_COUNT_LIMIT": "1"},
    {"OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT": "60"},
]


class Keeper:
    """In place of an OTLP sender."""

    def __init__(self):
        self.spans = []

    def export(self, batch):
        self.spans += batch

    def shutdown(self):
        pass


@contextmanager
def repeatable():
    """The same ids and times each time, provided that both paths ask for them in the same order."""
    clock = itertools.count(10**18).__next__
    with (
        patch("opentelemetry.sdk.trace.id_generator.random", random.Random(1)),
        patch("twinflow._local.ids.os", SimpleNamespace(urandom=random.Random(2).randbytes)),
        patch("opentelemetry.sdk.trace.time_ns", clock),
        patch("twinflow.observability._quick_spans.time_ns", clock),
        patch.object(pacing, "SLICE_SECONDS", inf),
        patch.object(pacing.THIS_THREAD, "pacer", pacing.Pacer()),
    ):
        yield


def decoded(request):
    """By span id. Attributes are a map, and one holds a measured wait."""
    found = {}
    for group in type(request).FromString(request.SerializeToString()).resource_spans:
        for scope in group.scope_spans:
            for span in scope.spans:
                pairs = [pair for pair in span.attributes if pair.key != "twinflow.request.wait_seconds"]
                attributes = sorted(map(str, pairs))
                span.ClearField("attributes")
                assert span.span_id not in found
                found[span.span_id] = (group.resource, group.schema_url, scope.scope, span, attributes)
    return found


def both_ways(work):
    """The spans of `work(provider)` from the quick path and from the SDK alone, and the quick path's records."""
    quick, destination = QuickTracerProvider(RESOURCE), SpanDestination(keeper := Keeper(), "the test")
    quick.add_otlp(destination, destination.queue)
    plain = TracerProvider(resource=RESOURCE, span_limits=span_limits())
    plain.add_span_processor(SimpleSpanProcessor(exporter := InMemorySpanExporter()))
    for provider in (quick, plain):
        with repeatable():
            work(provider)
        provider.shutdown()
    ours, sdks = encoder_of("traces")(keeper.spans), encode_spans(exporter.get_finished_spans())
    return decoded(type(sdks).FromString(ours)), decoded(sdks), keeper.spans


@pytest.mark.parametrize("environment", ENVIRONMENTS)
@given(any_scenario(options=telemetry_options()), profiles(), st.sampled_from(CALLERS))
def test_our_bytes_decode_to_the_spans_that_the_sdks_encoder_gives(environment, scenario, profile, caller):
    def work(provider):
        with trace.use_span(trace.NonRecordingSpan(caller) if caller else trace.INVALID_SPAN):
            workflow = build_workflow(scenario, scenario["only"], profile=profile, tracer_provider=provider)
            responses = [decode(response) for response in scenario.get("responses") or ()]
            asyncio.run(play(workflow, decode(scenario["input"]), responses))

    with patch.dict(os.environ, environment):
        ours, sdks, records = both_ways(work)
    assert ours == sdks
    if not environment:
        # Or the SDK would have been compared with itself.
        sdk_spans = [span for span in records if isinstance(span, ReadableSpan)]
        assert all(span.instrumentation_scope.name == "user" or not span.status.is_ok for span in sdk_spans)


def change_a_list_afterwards(span):
    span.set_attribute("items", items := ["a"])
    items.append("b")


@pytest.mark.parametrize(
    "use",
    [
        lambda span: span.set_attributes({"n": 1, "yes": True, "x": 1.0, "zero": -0.0, "none": (), "é": "é", "": 1}),
        lambda span: [span.set_attribute("n", value) for value in (True, 1.0, 1)],
        lambda span: span.set_attributes({"n": True, "none": (), "empty": "", "zero": 0}),
        lambda span: span.set_attributes({"huge": 2**70, "bytes": b"x", "numbers": (1, 2), "nothing": None}),
        lambda span: span.set_attributes({f"key{number}": number for number in range(200)}),
        change_a_list_afterwards,
        lambda span: [span.add_event("bare"), span.add_event("full", {"n": 1}), span.add_event("bare", timestamp=5)],
        lambda span: [span.add_event("bare") for _ in range(200)],
        lambda span: [span.add_event(""), span.add_event("long" * 100), span.end(2 * 10**18)],
        lambda span: span.add_link(CALLERS[1], {"why": "batch"}),
        lambda span: span.update_name(f"{span.name}!"),
        lambda span: span.set_status(trace.StatusCode.OK),
        lambda span: span.record_exception(ValueError("no"), {"more": 1}),
        lambda span: span.set_attribute("seen", f"{span.attributes['executor.id']} {span.parent.span_id}"),
        lambda span: [span.end(), span.set_attribute("late", span.name)],
    ],
)
def test_a_handler_can_do_to_its_span_all_that_the_sdk_allows(api, use):
    def work(provider):
        async def behave(value, ctx):
            use(trace.get_current_span())
            with provider.get_tracer("user").start_as_current_span("work"):
                await ctx.send(value)

        with patch.object(trace, "get_tracer_provider", lambda: provider):
            assert not asyncio.run(api.run(chain(api, behave, finish), "x")).error

    enable_instrumentation()
    ours, sdks, _ = both_ways(work)
    assert len(ours) > 7
    assert ours == sdks


async def test_a_log_record_has_its_spans_ids_and_a_time_within_it(api, http_receiver):
    async def log(value, ctx):
        ctx.logger.warning("low", note="x" * 16_000)

    configure_otel_providers(otlp_endpoint=http_receiver.endpoint, otlp_protocol="http")
    await api.run(chain(api, log), "x")
    assert flush_otel_providers()
    [span] = [span for span in http_receiver.spans if span.name.startswith("executor.process")]
    [record] = [record for record in http_receiver.logs if record.body.string_value == "low"]
    assert (record.trace_id, record.span_id, len(attributes_of(record)["note"])) == (
        span.trace_id,
        span.span_id,
        16_000,
    )
    assert (
        span.start_time_unix_nano <= record.time_unix_nano == record.observed_time_unix_nano <= span.end_time_unix_nano
    )


async def test_a_name_that_is_no_plain_text_goes_through_the_sdk(api, http_receiver):
    configure_otel_providers(otlp_endpoint=http_receiver.endpoint, otlp_protocol="http")
    await api.run(chain(api, finish, name=enum.StrEnum("Names", ["orders"]).orders), "x")
    assert flush_otel_providers()
    assert [attributes_of(x)["workflow.name"] for x in http_receiver.spans if x.name == "workflow.run"] == ["orders"]
    assert [attributes_of(log)["workflow"] for log in http_receiver.logs] == ["orders"] * 2


async def test_a_processor_added_in_the_middle_of_a_run_gets_real_spans_and_none_is_lost(api, http_receiver):
    async def add_processor(value, ctx):
        trace.get_tracer_provider().add_span_processor(SimpleSpanProcessor(local))
        await ctx.send(value)

    local = InMemorySpanExporter()
    configure_otel_providers(otlp_endpoint=http_receiver.endpoint, otlp_protocol="http")
    await api.run(chain(api, add_processor, finish), "x")
    assert flush_otel_providers()
    names = [span.name for span in local.get_finished_spans()]
    assert names[-1] == "workflow.run"
    assert "executor.process a" in names
    assert sorted(span.name for span in http_receiver.spans) == sorted(
        [*names, "workflow.build", "edge_group.process InternalEdgeGroup"]
    )


async def test_log_records_are_those_that_the_sdks_encoder_gives(api, http_receiver):
    async def log(value, ctx):
        ctx.logger.warning("low é", left=2, price=0.5, is_new=True, tags=["a"])
        await ctx.send(value)

    def without_what_varies(record):
        attributes = {
            key: value for key, value in attributes_of(record).items() if key not in ("seconds", "session_id")
        }
        sizes = (len(record.trace_id), len(record.span_id), record.time_unix_nano > 0)
        for name in ("attributes", "trace_id", "span_id", "time_unix_nano", "observed_time_unix_nano"):
            record.ClearField(name)
        return record, repr(attributes), sizes

    configure_otel_providers(otlp_endpoint=http_receiver.endpoint, otlp_protocol="http")
    await api.run(chain(api, log, fail), "x")
    assert flush_otel_providers()
    quick = http_receiver.logs
    local = log_export.InMemoryLogRecordExporter()
    logs.get_logger_provider().add_log_record_processor(log_export.SimpleLogRecordProcessor(local))
    await api.run(chain(api, log, fail), "x")
    (group,) = log_encoder()(local.get_finished_logs()).resource_logs
    assert len(quick) == 4
    assert list(map(without_what_varies, quick)) == list(map(without_what_varies, group.scope_logs[0].log_records))
    (sent,) = http_receiver._resource_logs()
    assert (sent.resource, sent.scope_logs[0].scope) == (group.resource, group.scope_logs[0].scope)


@pytest.mark.parametrize("views", [None, create_metric_views()])
async def test_histograms_are_those_that_the_sdk_keeps(api, http_receiver, views):
    reader = InMemoryMetricReader()
    configure_otel_providers(
        otlp_endpoint=http_receiver.endpoint, otlp_protocol="http", exporters=[reader], views=views
    )
    assert metrics.get_meter_provider().histogram_stores
    for _ in range(5):
        await api.run(chain(api, forward, fail, name="orders"), "x")
    assert flush_otel_providers()
    (scope,) = reader.get_metrics_data().resource_metrics[0].scope_metrics
    for name in ("twinflow.executor.duration", "gen_ai.invoke_workflow.duration"):
        (sdks,) = [metric for metric in scope.metrics if metric.name == name]
        assert (http_receiver.metrics[name].unit, http_receiver.metrics[name].description) == ("s", sdks.description)
        assert [
            (attributes_of(x), x.count, x.sum, x.min, x.max, tuple(x.bucket_counts), tuple(x.explicit_bounds))
            for _, x in http_receiver.points(name)
        ] == [(x.attributes, 5, x.sum, x.min, x.max, x.bucket_counts, x.explicit_bounds) for x in sdks.data.data_points]


@pytest.mark.parametrize(("preference", "counts"), [("", [1, 2, 2]), ("Delta", [1, 1]), ("lowmemory", [1, 1])])
async def test_histograms_have_the_temporality_that_is_asked_for(api, http_receiver, preference, counts):
    os.environ["OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE"] = preference
    configure_otel_providers(otlp_endpoint=http_receiver.endpoint, otlp_protocol="http")
    for _ in range(2):
        await api.run(chain(api, finish), "x")
        assert flush_otel_providers()
    assert flush_otel_providers()
    first, second, *_ = points = [point for _, point in http_receiver.points("twinflow.executor.duration")]
    assert [point.count for point in points] == counts
    assert second.start_time_unix_nano == (first.time_unix_nano if preference else first.start_time_unix_nano)


async def test_views_and_the_default_aggregation_hold_for_our_histograms(api):
    async def histogram(environment, views):
        with unconfigured(), listening("http/protobuf") as receiver:
            os.environ.update(receiver.environment, **environment)
            configure_otel_providers(views=views)
            await api.run(chain(api, finish), "x")
        return receiver.metrics["twinflow.executor.duration"]

    view = View(instrument_name="twinflow.executor.duration", aggregation=ExplicitBucketHistogramAggregation([1, 2]))
    assert (await histogram({}, [view])).histogram.data_points[0].explicit_bounds == [1, 2]
    exponential = {"OTEL_EXPORTER_OTLP_METRICS_DEFAULT_HISTOGRAM_AGGREGATION": "base2_exponential_bucket_histogram"}
    assert (await histogram(exponential, None)).exponential_histogram.data_points[0].count == 1


async def test_executors_with_ids_of_their_own_do_not_grow_the_histogram_without_end(api, http_receiver):
    configure_otel_providers(otlp_endpoint=http_receiver.endpoint, otlp_protocol="http")
    with patch("twinflow.observability._quick_metrics._MAX_SERIES", 3):
        await api.run(chain(api, *[forward] * 7, finish), "x")
    assert flush_otel_providers()
    *_, (_, last) = points = http_receiver.points("twinflow.executor.duration")
    assert (len(points), attributes_of(last), last.count) == (4, {"otel.metric.overflow": True}, 5)
