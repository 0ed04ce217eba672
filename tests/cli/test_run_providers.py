"""`twinflow run` beside a script's own telemetry set-up, and with an endpoint."""

import pytest

from tests.cli.running import run_script
from tests.observability.receiver import Receiver
from twinflow.traces import read_spans


@pytest.fixture
def receiver():
    with Receiver("http/protobuf") as receiver:
        yield receiver


def saved_ids(folder):
    return sorted(span.span_id for span in read_spans(folder / "trace.jsonl"))


def received_ids(receiver):
    return sorted(span.span_id.hex() for span in receiver.spans)


def test_a_scripts_own_providers_get_their_spans_and_so_do_we(tmp_path, receiver):
    source = """
        from opentelemetry import trace
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import SimpleSpanProcessor
        from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

        def provider_into(exporter):
            provider = TracerProvider()
            provider.add_span_processor(SimpleSpanProcessor(exporter))
            return provider

        tracer, built_early = trace.get_tracer("own"), build()
        tracer.start_span("early").end()
        assert isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)
        trace.set_tracer_provider(provider_into(everything := InMemorySpanExporter()))
        with tracer.start_as_current_span("main"):
            asyncio.run(built_early.run(1))
        builder = WorkflowBuilder(start_executor=second)
        builder.with_open_telemetry(tracer=provider_into(private := InMemorySpanExporter())).build()
        print(len(everything.get_finished_spans()), len(private.get_finished_spans()))
        trace.get_tracer_provider().shutdown()
    """
    done = run_script(tmp_path, source, environment=receiver.environment)
    assert (done.returncode, done.stdout) == (0, "7 1\n")
    assert len(saved_ids(tmp_path)) == 2 + 7 + 1
    assert "Overriding" not in done.stderr
    assert "exporting its spans was left to it" in done.stderr


def test_a_function_decorated_before_the_scripts_provider_is_traced_before_and_after(tmp_path):
    source = """
        from opentelemetry import trace
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider

        @trace.get_tracer("own").start_as_current_span("decorated")
        async def service():
            return trace.get_current_span().resource.attributes["service.name"]

        print(asyncio.run(service()))
        trace.set_tracer_provider(TracerProvider(resource=Resource({"service.name": "own"})))
        print(asyncio.run(service()))
    """
    assert run_script(tmp_path, source).stdout.split() == ["twinflow", "own"]
    assert len(saved_ids(tmp_path)) == 2


def test_all_three_signals_go_to_the_endpoint(tmp_path, receiver):
    done = run_script(tmp_path, "work()", environment=receiver.environment)
    assert done.returncode == 0
    assert received_ids(receiver) == saved_ids(tmp_path)
    assert any(name.startswith("twinflow.") for name in receiver.metrics)
    assert receiver.logs


def test_a_script_that_configures_export_keeps_its_name_and_sends_each_span_once(tmp_path, receiver):
    source = """
        from twinflow.observability import configure_otel_providers

        built_early = build()
        configure_otel_providers(service_name="orders")
        asyncio.run(built_early.run(1))
    """
    done = run_script(tmp_path, source, "--profile", "python-classic", environment=receiver.environment)
    assert done.stderr.startswith("\n1  workflow.build"), "something was warned of"
    assert received_ids(receiver) == saved_ids(tmp_path)
    assert "executor.process" in {span.name for span in receiver.spans}
    services = [resource["service.name"] for resource in receiver.resources]
    assert services.count("twinflow") == 1, "only the early build has the default name"
    assert services.count("orders") >= 3


def test_a_receiver_that_refuses_costs_neither_the_trace_nor_the_exit_code(tmp_path):
    with Receiver("http/protobuf", "refusing") as receiver:
        done = run_script(tmp_path, "work()", environment=receiver.environment)
    assert done.returncode == 0
    assert "telemetry.lost" in done.stderr
    assert len(saved_ids(tmp_path)) == 7
