import os
import sys

import pytest
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from tests.observability.process import listening, run_python
from tests.observability.sdk_logs import log_export, logs
from twinflow.observability import (
    OBSERVABILITY_SETTINGS,
    SpanTap,
    configure_otel_providers,
    create_metric_views,
    create_resource,
    flush_otel_providers,
)


def emit_each_signal():
    trace.get_tracer("test").start_span("a span").end()
    metrics.get_meter("test").create_counter("a.counter").add(1)
    logs.get_logger("test").emit(body="a record")
    assert flush_otel_providers()


def received(receiver):
    return [span.name for span in receiver.spans], list(receiver.metrics), [x.body.string_value for x in receiver.logs]


ONE_OF_EACH = (["a span"], ["a.counter"], ["a record"])


def test_arguments_send_all_three_signals(receiver):
    configure_otel_providers(
        service_name="shop",
        service_version="2.1",
        resource_attributes={"team": "payments"},
        otlp_endpoint=receiver.endpoint + "/",
        otlp_protocol=receiver.protocol,
        otlp_headers={"X-Team": "payments"},
        otlp_timeout=5,
        otlp_compression="gzip",
    )
    emit_each_signal()
    assert received(receiver) == ONE_OF_EACH
    assert {(x["service.name"], x["service.version"], x["team"]) for x in receiver.resources} == {
        ("shop", "2.1", "payments")
    }
    assert [headers["x-team"] for headers in receiver.headers] == ["payments"] * 3
    assert OBSERVABILITY_SETTINGS.ENABLED


def test_the_standard_variables_are_enough(receiver):
    os.environ.update(receiver.environment, OTEL_EXPORTER_OTLP_HEADERS="x-key=a%20b", OTEL_SERVICE_NAME="shop")
    configure_otel_providers()
    emit_each_signal()
    assert received(receiver) == ONE_OF_EACH
    assert {headers["x-key"] for headers in receiver.headers} == {"a b"}
    assert {resource["service.name"] for resource in receiver.resources} == {"shop"}


def test_each_signal_can_go_its_own_way(http_receiver):
    with listening("grpc") as general:
        os.environ["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"] = http_receiver.endpoint + "/v1/traces"
        os.environ["OTEL_LOGS_EXPORTER"] = "none"
        configure_otel_providers(otlp_endpoint=general.endpoint)
        emit_each_signal()
    assert received(http_receiver) == (["a span"], [], [])
    assert received(general) == ([], ["a.counter"], [])


def test_the_editors_port_gets_grpc():
    with listening("grpc") as editor:
        configure_otel_providers(vs_code_extension_port=editor.port)
        emit_each_signal()
    assert received(editor) == ONE_OF_EACH


def test_console(capsys):
    os.environ["ENABLE_CONSOLE_EXPORTERS"] = "Yes"
    configure_otel_providers()
    configure_otel_providers(enable_console_exporters=True)
    emit_each_signal()
    printed = capsys.readouterr().out
    assert [printed.count(f'"{name}"') for name in ("a span", "a.counter", "a record")] == [1, 1, 1]


def test_no_destination_installs_no_provider():
    configure_otel_providers()
    assert isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)
    assert OBSERVABILITY_SETTINGS.ENABLED


def test_a_second_call_adds_only_what_is_new(http_receiver, caplog):
    os.environ.update(http_receiver.environment)
    first, second, records, reader = (
        InMemorySpanExporter(),
        InMemorySpanExporter(),
        log_export.InMemoryLogRecordExporter(),
        InMemoryMetricReader(),
    )
    configure_otel_providers(service_name="shop", exporters=[first])
    configure_otel_providers(service_name="shop", exporters=[first, second, records, reader])
    emit_each_signal()
    assert received(http_receiver) == ONE_OF_EACH
    assert len(first.get_finished_spans()) == len(second.get_finished_spans()) == len(records.get_finished_logs()) == 1
    assert reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics[0].name == "a.counter"
    assert not caplog.records


def test_a_second_call_can_say_how_to_reach_the_same_endpoint(http_receiver):
    os.environ.update(http_receiver.environment)
    configure_otel_providers()
    configure_otel_providers(otlp_headers={"authorization": "Bearer 1"})
    emit_each_signal()
    assert [headers["authorization"] for headers in http_receiver.headers] == ["Bearer 1"] * 3


def test_a_service_name_that_comes_too_late_is_not_dropped_in_silence(caplog):
    configure_otel_providers(exporters=[InMemorySpanExporter()])
    configure_otel_providers(service_name="shop")
    assert "cannot apply the service's name and attributes to traces" in caplog.text


def test_the_providers_own_flush_reaches_every_destination(http_receiver):
    configure_otel_providers(otlp_endpoint=http_receiver.endpoint, otlp_protocol="http")
    trace.get_tracer("test").start_span("a span").end()
    metrics.get_meter("test").create_counter("a.counter").add(1)
    logs.get_logger("test").emit(body="a record")
    for provider in (trace.get_tracer_provider(), metrics.get_meter_provider(), logs.get_logger_provider()):
        assert provider.force_flush()
    assert received(http_receiver) == ONE_OF_EACH


class TestTheApplicationsProvider:
    @pytest.fixture
    def spans(self):
        provider, exporter = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
        provider.add_span_processor(SimpleSpanProcessor(exporter))
        trace.set_tracer_provider(provider)
        return exporter

    def test_is_kept_and_gains_what_the_call_names(self, spans, http_receiver):
        provider, added = trace.get_tracer_provider(), InMemorySpanExporter()
        configure_otel_providers(exporters=[added], otlp_endpoint=http_receiver.endpoint, otlp_protocol="http")
        emit_each_signal()
        assert trace.get_tracer_provider() is provider
        assert len(spans.get_finished_spans()) == len(added.get_finished_spans()) == 1
        assert received(http_receiver) == ONE_OF_EACH

    def test_is_left_to_export_to_the_environments_endpoint(self, spans, http_receiver, caplog):
        os.environ.update(http_receiver.environment)
        configure_otel_providers()
        emit_each_signal()
        assert received(http_receiver) == ([], ["a.counter"], ["a record"])
        assert "has its own provider of traces" in caplog.text

    def test_that_takes_no_exporters_is_an_error(self):
        trace.set_tracer_provider(trace.NoOpTracerProvider())
        with pytest.raises(RuntimeError, match="has installed a NoOpTracerProvider"):
            configure_otel_providers(exporters=[InMemorySpanExporter()])


# `{url}` and `{address}` stand for the test's own receiver.
@pytest.mark.parametrize(
    ("environment", "arguments", "message"),
    [
        ({"OTEL_EXPORTER_OTLP_PROTOCOL": "http/json"}, {}, "OTEL_EXPORTER_OTLP_PROTOCOL is 'http/json'. Choose"),
        ({"OTEL_EXPORTER_OTLP_LOGS_PROTOCOL": "udp"}, {}, "OTEL_EXPORTER_OTLP_LOGS_PROTOCOL is 'udp'"),
        ({}, {"otlp_protocol": "thrift"}, "otlp_protocol is 'thrift'"),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": '"{url}"'}, {}, "OTEL_EXPORTER_OTLP_ENDPOINT is .* a quote"),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": "{url} # local"}, {}, "a space"),
        ({}, {"otlp_endpoint": "http://me:key@{address}"}, "is 'http://127.*a gRPC endpoint takes no user name"),
        ({"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": "htp://{address}"}, {}, "TRACES_ENDPOINT is .* not an http://"),
        ({}, {"otlp_endpoint": "{address}", "otlp_protocol": "http"}, "not an http://"),
        ({}, {"otlp_endpoint": "http:/{address}"}, "not an http://"),
        ({}, {"otlp_endpoint": "{url}x"}, "host or port is malformed"),
        ({}, {"otlp_endpoint": "{url}/otlp", "otlp_protocol": "grpc"}, "a gRPC endpoint has no path"),
        ({}, {"otlp_endpoint": "{url}/v1/traces"}, "Remove '/v1/traces', or set OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"),
        ({}, {"otlp_endpoint": "{url}", "otlp_compression": "zip"}, "otlp_compression is 'zip'"),
        ({}, {"otlp_endpoint": "{url}", "otlp_timeout": 0}, "otlp_timeout is 0"),
        ({"ENABLE_CONSOLE_EXPORTERS": "ture"}, {}, "ENABLE_CONSOLE_EXPORTERS"),
        ({"ENABLE_SENSITIVE_DATA": "maybe"}, {}, "ENABLE_SENSITIVE_DATA"),
        ({"ENABLE_INSTRUMENTATION": "2"}, {}, "ENABLE_INSTRUMENTATION"),
        ({"VS_CODE_EXTENSION_PORT": "99999"}, {}, "VS_CODE_EXTENSION_PORT is '99999'"),
        ({"OTEL_BSP_MAX_QUEUE_SIZE": "lots"}, {}, "OTEL_BSP_MAX_QUEUE_SIZE is 'lots'"),
        ({}, {"profile": "java"}, "Unknown telemetry profile 'java'"),
    ],
)
def test_bad_input_is_refused_before_anything_is_installed(environment, arguments, message, http_receiver):
    def fill(settings):
        places = {"url": http_receiver.endpoint, "address": f"127.0.0.1:{http_receiver.port}"}
        return {name: value.format(**places) if isinstance(value, str) else value for name, value in settings.items()}

    os.environ.update(fill(environment))
    with pytest.raises(ValueError, match=message):
        configure_otel_providers(exporters=[InMemorySpanExporter()], **fill(arguments))
    assert isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)


def test_errors_do_not_repeat_secrets(http_receiver):
    for arguments in (
        {"otlp_endpoint": f"htp://me:hunter2@127.0.0.1:{http_receiver.port}?key=hunter2"},
        {"otlp_endpoint": http_receiver.endpoint, "otlp_headers": {"authorization": "hunter2\n"}},
    ):
        with pytest.raises(ValueError, match="otlp_") as error:
            configure_otel_providers(**arguments)
        assert "hunter2" not in str(error.value)


def test_an_exporter_class_is_not_an_exporter():
    with pytest.raises(TypeError, match="the class InMemorySpanExporter"):
        configure_otel_providers(exporters=[InMemorySpanExporter])


def test_a_missing_exporter_says_what_to_install(receiver, monkeypatch):
    transport = receiver.protocol.partition("/")[0]
    monkeypatch.setitem(sys.modules, "grpc" if transport == "grpc" else "requests", None)
    with pytest.raises(
        ModuleNotFoundError, match=rf"pip install opentelemetry-exporter-otlp-proto-{transport}.*\[otlp]"
    ):
        configure_otel_providers(otlp_endpoint=receiver.endpoint, otlp_protocol=receiver.protocol)


def test_import_neither_loads_the_sdk_nor_reads_settings():
    source = """
        import sys, twinflow.observability
        print([name for name in sys.modules if name.startswith(("opentelemetry.sdk", "opentelemetry.exporter"))])
    """
    bad = {"ENABLE_INSTRUMENTATION": "maybe", "ENABLE_CONSOLE_EXPORTERS": "maybe", "OTEL_EXPORTER_OTLP_PROTOCOL": "x"}
    assert run_python(source, bad).stdout.strip() == "[]"


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_env_file(tmp_path, encoding, newline):
    path = tmp_path / ".env"
    path.write_text("OTEL_SERVICE_NAME=café\nOTEL_SERVICE_VERSION=3\n", encoding=encoding, newline=newline)
    attributes = create_resource(env_file_path=path).attributes
    assert (attributes["service.name"], attributes["service.version"]) == ("café", "3")


def test_an_env_file_that_cannot_be_read_is_an_error(tmp_path):
    path = tmp_path / ".env"
    with pytest.raises(FileNotFoundError):
        configure_otel_providers(env_file_path=path)
    path.write_text("OTEL_SERVICE_NAME=shop", encoding="utf-16")
    with pytest.raises(ValueError, match=r"\.env is not UTF-8 text"):
        configure_otel_providers(env_file_path=path)


def test_resource_defaults_and_precedence():
    assert create_resource().attributes["service.name"] == "twinflow"
    os.environ["OTEL_RESOURCE_ATTRIBUTES"] = "service.name=shop,team=a,zone=1"
    attributes = create_resource(attributes={"team": "b"}, tier="gold").attributes
    assert [attributes[key] for key in ("service.name", "team", "zone", "tier")] == ["shop", "b", "1", "gold"]


def test_metric_views_keep_only_workflow_and_agent_metrics():
    reader = InMemoryMetricReader()
    configure_otel_providers(exporters=[reader], views=create_metric_views())
    for name in ("twinflow.runs", "gen_ai.tokens", "http.requests"):
        metrics.get_meter("test").create_counter(name).add(1)
    (scope,) = reader.get_metrics_data().resource_metrics[0].scope_metrics
    assert [metric.name for metric in scope.metrics] == ["twinflow.runs", "gen_ai.tokens"]


def test_a_tap_sees_spans_before_and_after_the_application_installs_a_provider(monkeypatch):
    # A tap patches these for good, so they are set here to be put back.
    monkeypatch.setattr(TracerProvider, "__init__", TracerProvider.__init__)
    monkeypatch.setattr(trace.ProxyTracerProvider, "get_tracer", trace.ProxyTracerProvider.get_tracer)
    os.environ["OTEL_TRACES_EXPORTER"] = "console"
    seen = []
    tap = SpanTap(lambda span: seen.append((span.name, tap.left_export_to_application)))
    tracer = trace.get_tracer("shop")
    tracer.start_span("before").end()
    trace.set_tracer_provider(TracerProvider(shutdown_on_exit=False))
    tracer.start_span("after").end()
    assert seen == [("before", False), ("after", True)]


def test_message_events_are_switched_for_agents(monkeypatch):
    from agent_framework.observability import OBSERVABILITY_SETTINGS as AGENTS

    monkeypatch.setattr(AGENTS, "enable_message_events", True)
    configure_otel_providers(enable_message_events=False, force=True)
    assert AGENTS.enable_message_events is False


def test_a_getter_that_was_patched_at_first_use_is_not_kept():
    run_python("""
        from unittest.mock import patch
        from opentelemetry import trace
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
        from twinflow.observability import configure_otel_providers, flush_otel_providers

        with patch.object(trace, "get_tracer_provider", return_value=TracerProvider()):
            flush_otel_providers()
        configure_otel_providers(exporters=[exporter := InMemorySpanExporter()])
        trace.get_tracer("shop").start_span("order").end()
        flush_otel_providers()
        assert [span.name for span in exporter.get_finished_spans()] == ["order"]
    """)
