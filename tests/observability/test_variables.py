"""The standard variables mean what OpenTelemetry's specification says."""

import datetime
import ipaddress
import math
import os

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from opentelemetry import trace

from tests.observability.process import listening
from tests.observability.receiver import Receiver
from tests.observability.test_configure import ONE_OF_EACH, emit_each_signal, received
from tests.observability.workflows import chain, finish
from twinflow.observability import _sender, configure_otel_providers, flush_otel_providers
from twinflow.observability._otlp import OtlpArguments, find_target


@pytest.mark.parametrize(
    ("names", "is_printed", "is_sent"),
    [("console", True, False), ("Console, OTLP", True, True), ("none", False, False), ("", False, True)],
)
def test_a_signals_exporters_are_those_that_its_variable_lists(http_receiver, capsys, names, is_printed, is_sent):
    os.environ.update(http_receiver.environment, OTEL_TRACES_EXPORTER=names)
    configure_otel_providers()
    emit_each_signal()
    printed = capsys.readouterr().out
    assert ("a span" in printed, "a record" in printed) == (is_printed, False)
    assert received(http_receiver) == (["a span"] * is_sent, ["a.counter"], ["a record"])


def test_an_exporter_of_another_package_is_found_by_name_and_an_unknown_one_is_reported(http_receiver, caplog):
    os.environ.update(http_receiver.environment, OTEL_TRACES_EXPORTER="otlp_proto_http", OTEL_LOGS_EXPORTER="paper")
    configure_otel_providers()
    emit_each_signal()
    assert received(http_receiver) == (["a span"], ["a.counter"], [])
    assert "OTEL_LOGS_EXPORTER names 'paper', which is ignored" in caplog.text


@pytest.mark.parametrize(
    ("protocol", "endpoint"), [("grpc", "http://localhost:4317"), ("http/protobuf", "http://localhost:4318/v1/traces")]
)
def test_asking_for_otlp_with_no_endpoint_means_the_default_one(protocol, endpoint):
    os.environ.update(OTEL_TRACES_EXPORTER="otlp", OTEL_EXPORTER_OTLP_PROTOCOL=protocol)
    assert find_target("traces", OtlpArguments()).endpoint == endpoint
    assert find_target("logs", OtlpArguments()) is None


@pytest.mark.parametrize("compression", ["none", "GZIP", "deflate"])
def test_compression(receiver, compression):
    os.environ.update(receiver.environment, OTEL_EXPORTER_OTLP_COMPRESSION=compression)
    configure_otel_providers()
    emit_each_signal()
    assert received(receiver) == ONE_OF_EACH
    if receiver.protocol != "grpc":
        assert {headers.get("content-encoding", "none") for headers in receiver.headers} == {compression.lower()}


async def test_a_disabled_sdk_sends_nothing_and_checks_nothing(api, receiver, capsys):
    os.environ.update(receiver.environment, OTEL_SDK_DISABLED="TRUE", OTEL_EXPORTER_OTLP_COMPRESSION="zip")
    configure_otel_providers(enable_console_exporters=True)
    assert (await api.run(chain(api, finish), "x")).outputs == ["x"]
    assert flush_otel_providers()
    assert (receiver.attempts, capsys.readouterr().out) == (0, "")


@pytest.mark.parametrize(
    ("text", "seconds", "warns"), [("10000", 10, False), ("250", 0.25, False), ("0", math.inf, False), ("30", 30, True)]
)
def test_the_timeout_is_in_milliseconds_unless_it_is_too_short_for_that(http_receiver, caplog, text, seconds, warns):
    os.environ.update(http_receiver.environment, OTEL_EXPORTER_OTLP_TIMEOUT=text, OTEL_EXPORTER_OTLP_LOGS_TIMEOUT="500")
    assert [find_target(signal, OtlpArguments()).timeout for signal in ("traces", "logs")] == [seconds, 0.5]
    assert find_target("logs", OtlpArguments(timeout=2)).timeout == 2
    assert ("Set it to 30000" in caplog.text) is warns


def test_a_request_ends_at_the_timeout(receiver, monkeypatch, caplog):
    monkeypatch.setattr(_sender, "RETRY_SECONDS", 0)
    receiver.mood = "hanging"
    os.environ.update(receiver.environment, OTEL_EXPORTER_OTLP_TIMEOUT="150")
    configure_otel_providers()
    trace.get_tracer("test").start_span("a span").end()
    assert not flush_otel_providers()
    assert "no answer in 0.15 s" in caplog.text


def test_a_signals_headers_replace_the_general_ones(receiver):
    os.environ.update(
        receiver.environment,
        OTEL_EXPORTER_OTLP_HEADERS="x-key=general",
        OTEL_EXPORTER_OTLP_LOGS_HEADERS=" X-Own = a=b ,",
    )
    configure_otel_providers()
    emit_each_signal()
    seen = sorted((headers.get("x-key", ""), headers.get("x-own", "")) for headers in receiver.headers)
    assert seen == [("", "a=b"), ("general", ""), ("general", "")]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("OTEL_EXPORTER_OTLP_HEADERS", "Authorization: Bearer hunter2"),
        ("OTEL_EXPORTER_OTLP_HEADERS", "Authorization: Basic hunter2=="),
        ("OTEL_EXPORTER_OTLP_TIMEOUT", "10s"),
        ("OTEL_EXPORTER_OTLP_METRICS_COMPRESSION", "zip"),
        ("OTEL_EXPORTER_OTLP_CERTIFICATE", "no-such.pem"),
        ("OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE", "both"),
        ("OTEL_METRIC_EXPORT_INTERVAL", "1m"),
        ("OTEL_PYTHON_EXPORTER_OTLP_HTTP_CREDENTIAL_PROVIDER", "nobody"),
    ],
)
def test_a_malformed_value_is_named_before_anything_is_installed(http_receiver, name, value):
    os.environ.update(http_receiver.environment, **{name: value})
    with pytest.raises(ValueError, match=name) as error:
        configure_otel_providers()
    assert "hunter2" not in str(error.value)
    assert isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)


@pytest.fixture
def certificate(tmp_path):
    """The files of a self-signed certificate for loopback, and of its key."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, hour = x509.Name.from_rfc4514_string("CN=test"), datetime.timedelta(hours=1)
    signed = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - hour, now + hour)
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False)
        .sign(key, hashes.SHA256())
    )
    pem, files = serialization.Encoding.PEM, (tmp_path / "certificate.pem", tmp_path / "key.pem")
    files[0].write_bytes(signed.public_bytes(pem))
    files[1].write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
    return files


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
@pytest.mark.parametrize("is_trusted", [True, False])
def test_tls_with_a_client_certificate(protocol, is_trusted, certificate, monkeypatch):
    monkeypatch.setattr(_sender, "RETRY_SECONDS", 0)
    with listening(protocol, tls=certificate) as receiver:
        os.environ.update(
            receiver.environment,
            OTEL_EXPORTER_OTLP_CERTIFICATE=str(certificate[0]) if is_trusted else "",
            OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE=str(certificate[0]),
            OTEL_EXPORTER_OTLP_CLIENT_KEY=str(certificate[1]),
        )
        configure_otel_providers()
        trace.get_tracer("test").start_span("a span").end()
        assert flush_otel_providers() is is_trusted
    assert len(receiver.spans) == is_trusted


def test_a_grpc_address_with_no_scheme_is_plain_text_if_it_is_called_insecure():
    with listening("grpc") as receiver:
        os.environ.update(OTEL_EXPORTER_OTLP_ENDPOINT=f"localhost:{receiver.port}", OTEL_EXPORTER_OTLP_INSECURE="True")
        configure_otel_providers()
        emit_each_signal()
    assert received(receiver) == ONE_OF_EACH


@pytest.mark.parametrize("is_exempt", [False, True])
def test_the_proxy_variables_hold(is_exempt):
    with Receiver("http/protobuf") as proxy, listening("http/protobuf") as receiver:
        exempt = "127.0.0.0/8" if is_exempt else ""
        os.environ.update(receiver.environment, http_proxy=proxy.endpoint, no_proxy=exempt, NO_PROXY=exempt)
        configure_otel_providers()
        emit_each_signal()
    assert received(receiver if is_exempt else proxy) == ONE_OF_EACH
    assert (proxy if is_exempt else receiver).attempts == 0


def test_a_value_may_end_as_a_line_of_a_file_does(receiver):
    os.environ.update({name: f" {value}\r\n" for name, value in receiver.environment.items()})
    configure_otel_providers()
    trace.get_tracer("test").start_span("step").end()
    assert flush_otel_providers()
    assert len(receiver.spans) == 1


def test_a_login_in_netrc_does_not_replace_the_authorization_header(http_receiver, tmp_path):
    (tmp_path / "netrc").write_text("default login me password for-another-host")
    os.environ.update(http_receiver.environment, NETRC=str(tmp_path / "netrc"))
    configure_otel_providers(otlp_headers={"Authorization": "Bearer key"})
    trace.get_tracer("test").start_span("step").end()
    assert flush_otel_providers()
    assert [each["authorization"] for each in http_receiver.headers] == ["Bearer key"]
