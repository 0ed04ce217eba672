"""Choose and check each signal's OTLP exporter.

The standard variables are looked at only to learn whether to export and over which protocol, and to refuse what could
never work. The exporters read their values themselves.
"""

import importlib
import re
from collections.abc import Mapping
from typing import Any, Literal
from urllib.parse import urlsplit

from attrs import field, frozen

from twinflow.observability._environment import read_text

Signal = Literal["traces", "metrics", "logs"]
SIGNALS: tuple[Signal, ...] = ("traces", "metrics", "logs")

_TRANSPORTS = {"grpc": "grpc", "http/protobuf": "http", "http": "http"}
_EXPORTERS = {
    "traces": ("trace_exporter", "OTLPSpanExporter"),
    "metrics": ("metric_exporter", "OTLPMetricExporter"),
    "logs": ("log_exporter", "OTLPLogExporter"),
}
_COMPRESSIONS = {"none": "NoCompression", "gzip": "Gzip", "deflate": "Deflate"}
_HTTP_PORT = 4318
_METRIC_POINTS_PER_REQUEST = 1000  # Keeps histograms, with their exemplars, below gRPC's message limit.


@frozen
class OtlpArguments:
    """The `otlp_*` arguments of `configure_otel_providers`. None leaves a setting to the environment."""

    endpoint: str | None = None
    protocol: str | None = None
    headers: Mapping[str, str] | None = field(default=None, repr=False)
    timeout: float | None = None
    compression: str | None = None

    def __attrs_post_init__(self) -> None:
        if self.compression is not None and self.compression.lower() not in _COMPRESSIONS:
            raise ValueError(f"otlp_compression is {self.compression!r}. Choose one of: {', '.join(_COMPRESSIONS)}.")
        if self.timeout is not None and not (isinstance(self.timeout, int | float) and self.timeout > 0):
            raise ValueError(f"otlp_timeout is {self.timeout!r}. Give a number of seconds above zero.")
        if not isinstance(self.headers, Mapping | None):
            raise TypeError("otlp_headers must be a dict, such as {'authorization': 'Bearer ...'}.")
        for name, value in (self.headers or {}).items():
            # The transports refuse these only when they export, and then log the value, which is often a secret.
            if not (isinstance(value, str) and value.isascii() and value.isprintable() and value == value.strip()):
                raise ValueError(
                    f"The value of {name!r} in otlp_headers must be printable ASCII text, "
                    "with no line break and no space at either end."
                )


@frozen
class OtlpTarget:
    """Where one signal goes."""

    signal: Signal
    transport: str
    endpoint: str = field(repr=False)
    from_argument: bool
    arguments: OtlpArguments

    @property
    def label(self) -> str:
        return f"{_without_secrets(self.endpoint)} over {'gRPC' if self.transport == 'grpc' else 'HTTP'}"

    def create_exporter(self) -> Any:
        from twinflow.observability._replies import CheckedExporter

        package = f"opentelemetry.exporter.otlp.proto.{self.transport}"
        module_name, class_name = _EXPORTERS[self.signal]
        try:
            module = importlib.import_module(f"{package}.{module_name}")
        except ImportError as error:
            raise ModuleNotFoundError(
                f"Exporting to {self.label} needs an exporter that is not installed. "
                f"Run: pip install opentelemetry-exporter-otlp-proto-{self.transport}, "
                'or in a clone of twinflow: pip install ".[otlp]"',
                name=package,
            ) from error
        given = self.arguments
        endpoint = self.endpoint if self.from_argument else None
        if endpoint and self.transport == "http":
            endpoint = f"{endpoint.rstrip('/')}/v1/{self.signal}"
        exporter = getattr(module, class_name)(
            endpoint=endpoint,
            # gRPC accepts lower-case names only, and HTTP does not mind.
            headers={name.lower(): value for name, value in given.headers.items()} if given.headers else None,
            timeout=given.timeout,
            compression=module.Compression[_COMPRESSIONS[given.compression.lower()]] if given.compression else None,
            **({"max_export_batch_size": _METRIC_POINTS_PER_REQUEST} if self.signal == "metrics" else {}),
        )
        return CheckedExporter(exporter, self.transport)


def find_target(signal: Signal, arguments: OtlpArguments) -> OtlpTarget | None:
    """None if the signal has no endpoint, or is switched off. A signal's own variable wins over a general setting."""
    protocol_source, protocol = _setting(signal, "protocol", arguments.protocol)
    transport = _TRANSPORTS.get(protocol.strip().lower()) if protocol else None
    if protocol and transport is None:
        raise ValueError(f"{protocol_source} is {protocol!r}. Choose 'grpc' or 'http/protobuf'.")
    source, endpoint = _setting(signal, "endpoint", arguments.endpoint)
    if not endpoint or (read_text(f"OTEL_{signal.upper()}_EXPORTER") or "").strip().lower() == "none":
        return None
    try:
        transport = _check_endpoint(endpoint, transport, is_base=signal.upper() not in source)
    except ValueError as problem:
        raise ValueError(f"{source} is {_without_secrets(endpoint)!r}: {problem}.") from None
    return OtlpTarget(signal, transport, endpoint, source == "otlp_endpoint", arguments)


def local_grpc_target(signal: Signal, port: int) -> OtlpTarget:
    return OtlpTarget(signal, "grpc", f"http://localhost:{port}", True, OtlpArguments())


def _setting(signal: Signal, name: str, argument: str | None) -> tuple[str, str | None]:
    """Where a setting came from, and its value."""
    own, general = f"OTEL_EXPORTER_OTLP_{signal}_{name}".upper(), f"OTEL_EXPORTER_OTLP_{name}".upper()
    if value := read_text(own):
        return own, value
    return (f"otlp_{name}", argument) if argument else (general, read_text(general))


def _check_endpoint(endpoint: str, transport: str | None, *, is_base: bool) -> str:
    """The transport for a well-formed endpoint. gRPC is the default, unless the endpoint is plainly an HTTP one."""
    example = "such as http://localhost:4317 for gRPC or http://localhost:4318 for HTTP"
    if re.search(r"""[\s"'<>]""", endpoint):
        raise ValueError(f"it holds a space, a quote or a bracket. Give a bare URL, {example}")
    if endpoint.startswith("unix:") and transport != "http":
        return "grpc"
    has_scheme = "://" in endpoint
    try:
        url = urlsplit(endpoint if has_scheme else f"//{endpoint}")
        port = url.port
    except ValueError:
        raise ValueError(f"its host or port is malformed. Give a URL, {example}") from None
    path = url.path.rstrip("/")
    transport = transport or ("http" if path or port == _HTTP_PORT else "grpc")
    is_grpc_address = transport == "grpc" and (url.scheme in ("grpcs", "tls") or (not has_scheme and port))
    if not url.hostname or not (url.scheme in ("http", "https") or is_grpc_address):
        raise ValueError(f"it is not an http:// or https:// URL. Give one, {example}")
    if transport == "grpc" and path:
        raise ValueError("a gRPC endpoint has no path. Remove the path, or choose the protocol 'http/protobuf'")
    if is_base and path.endswith(tuple(f"/v1/{signal}" for signal in SIGNALS)):
        signal = path.rpartition("/")[2]
        raise ValueError(
            f"each signal's path is added to this URL. Remove '/v1/{signal}', "
            f"or set OTEL_EXPORTER_OTLP_{signal.upper()}_ENDPOINT to export that signal alone"
        )
    return transport


def _without_secrets(endpoint: str) -> str:
    return re.sub(r"[^/]*@|\?.*", "", endpoint)
