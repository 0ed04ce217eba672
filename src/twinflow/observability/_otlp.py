"""Where and how each signal goes over OTLP, from the arguments and OpenTelemetry's standard variables."""

import functools
import logging
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Literal
from urllib.parse import unquote, urlsplit

from attrs import field, frozen

from twinflow.observability._environment import read_text, read_word

Signal = Literal["traces", "metrics", "logs"]
SIGNALS: tuple[Signal, ...] = ("traces", "metrics", "logs")

_logger = logging.getLogger("twinflow.export")

_TRANSPORTS = {"grpc": "grpc", "http/protobuf": "http", "http": "http"}
_COMPRESSIONS = ("none", "gzip", "deflate")
_GRPC_PORT, _HTTP_PORT = 4317, 4318
_SHORTEST_MILLISECONDS = 100
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


@frozen
class OtlpArguments:
    """The `otlp_*` arguments of `configure_otel_providers`. None leaves a setting to the environment."""

    endpoint: str | None = None
    protocol: str | None = None
    headers: Mapping[str, str] | None = field(default=None, repr=False)
    timeout: float | None = None
    compression: str | None = None

    def __attrs_post_init__(self) -> None:
        _check_compression("otlp_compression", self.compression)
        if self.timeout is not None and not (isinstance(self.timeout, int | float) and self.timeout > 0):
            raise ValueError(f"otlp_timeout is {self.timeout!r}. Give a number of seconds above zero.")
        if not isinstance(self.headers, Mapping | None):
            raise TypeError("otlp_headers must be a dict, such as {'authorization': 'Bearer ...'}.")
        _check_headers("otlp_headers", self.headers or {})


@frozen
class OtlpTarget:
    """Where one signal goes. An HTTP `endpoint` includes the signal's path, and `timeout` is in seconds."""

    signal: Signal
    transport: str
    endpoint: str = field(repr=False)
    label: str
    headers: Mapping[str, str] = field(factory=dict, repr=False)
    timeout: float | None = None
    compression: str = "none"
    insecure: bool = False
    certificate: str | None = None
    client_key: str | None = None
    client_certificate: str | None = None


def exporter_names(signal: Signal) -> list[str] | None:
    """What `OTEL_TRACES_EXPORTER` or its like lists, or None if it is not set."""
    names = [name.strip() for name in read_word(f"OTEL_{signal.upper()}_EXPORTER").split(",") if name.strip()]
    return None if not names else [] if "none" in names else list(dict.fromkeys(names))


def find_target(signal: Signal, arguments: OtlpArguments) -> OtlpTarget | None:
    """None if the signal does not go over OTLP. Its own endpoint or protocol wins over a general setting."""
    names = exporter_names(signal)
    if names is not None and "otlp" not in names:
        return None
    protocol_source, protocol = _setting(signal, "protocol", arguments.protocol)
    transport = _TRANSPORTS.get(protocol.strip().lower()) if protocol else None
    if protocol and transport is None:
        raise ValueError(f"{protocol_source} is {protocol!r}. Choose 'grpc' or 'http/protobuf'.")
    source, endpoint = _setting(signal, "endpoint", arguments.endpoint)
    if not endpoint and names is None:
        return None
    endpoint = endpoint or f"http://localhost:{_HTTP_PORT if transport == 'http' else _GRPC_PORT}"
    is_base = signal.upper() not in source
    try:
        transport = _check_endpoint(endpoint, transport, is_base=is_base)
    except ValueError as problem:
        raise ValueError(f"{source} is {_without_secrets(endpoint)!r}: {problem}.") from None
    label = f"{_without_secrets(endpoint)} over {'gRPC' if transport == 'grpc' else 'HTTP'}"
    if transport == "http" and is_base:
        url = urlsplit(endpoint)
        endpoint = url._replace(path=f"{url.path.rstrip('/')}/v1/{signal}").geturl()
    return OtlpTarget(
        signal,
        transport,
        endpoint,
        label,
        # gRPC accepts lower-case names only, and HTTP does not mind.
        {name.lower(): value for name, value in {**_headers(signal), **(arguments.headers or {})}.items()},
        arguments.timeout or _timeout(*_setting(signal, "timeout")),
        _check_compression("otlp_compression", arguments.compression)
        if arguments.compression
        else _check_compression(*_setting(signal, "compression")),
        (_setting(signal, "insecure")[1] or "").lower() == "true",
        *(_file(*_setting(signal, name)) for name in ("certificate", "client_key", "client_certificate")),
    )


def local_grpc_target(signal: Signal, port: int) -> OtlpTarget:
    endpoint = f"http://localhost:{port}"
    return OtlpTarget(signal, "grpc", endpoint, f"{endpoint} over gRPC")


def _setting(signal: Signal, name: str, argument: str | None = None) -> tuple[str, str | None]:
    """Where a setting came from, and its value."""
    own, general = f"OTEL_EXPORTER_OTLP_{signal}_{name}".upper(), f"OTEL_EXPORTER_OTLP_{name}".upper()
    if value := read_text(own):
        return own, value
    return (f"otlp_{name}", argument) if argument else (general, read_text(general))


def _check_compression(source: str, text: str | None) -> str:
    name = (text or "none").strip().lower()
    if name not in _COMPRESSIONS:
        raise ValueError(f"{source} is {text!r}. Choose one of: {', '.join(_COMPRESSIONS)}.")
    return name


def _headers(signal: Signal) -> dict[str, str]:
    source, text = _setting(signal, "headers")
    pairs = [pair.partition("=") for pair in (text or "").split(",") if pair.strip()]
    if not all(equals for _, equals, _ in pairs):
        raise ValueError(f"{source} must be a list such as name=value,other=value. Write a comma in a value as %2C.")
    headers = {unquote(name).strip(): unquote(value).strip() for name, _, value in pairs}
    _check_headers(source, headers)
    return headers


def _check_headers(source: str, headers: Mapping[str, str]) -> None:
    # The transports refuse these only when they export, and then quote the value, which is often a secret.
    for name, value in headers.items():
        if not _HEADER_NAME.fullmatch(name):
            raise ValueError(f"A name in {source} is empty, or holds a space, a colon or a quote. Give the bare name.")
        if not (isinstance(value, str) and value.isascii() and value.isprintable() and value == value.strip()):
            raise ValueError(
                f"The value of {name!r} in {source} must be printable ASCII text, "
                "with no line break and no space at either end."
            )


def _timeout(source: str, text: str | None) -> float | None:
    """The specification says milliseconds. Python's exporters read seconds, so that is what a small number means."""
    if text is None:
        return None
    if not re.fullmatch(r"\d+(\.\d*)?", text, re.ASCII):
        raise ValueError(f"{source} is {text!r}. Set it to a number of milliseconds, such as 10000, or unset it.")
    number = float(text)
    if 0 < number < _SHORTEST_MILLISECONDS:
        _warn_of_seconds(source, number)
        return number
    return number / 1000 or math.inf


@functools.cache
def _warn_of_seconds(source: str, seconds: float) -> None:
    _logger.warning(
        "%s is in milliseconds, but %g is too few for a request, so it is taken as seconds. Set it to %g.",
        source,
        seconds,
        seconds * 1000,
    )


def _file(source: str, path: str | None) -> str | None:
    if path is not None and not Path(path).exists():
        raise ValueError(f"{source} is {path!r}, but there is no such file.")
    return path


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
    if transport == "grpc" and "@" in url.netloc:
        raise ValueError("a gRPC endpoint takes no user name or password. Send them in an 'authorization' header")
    if is_base and path.endswith(tuple(f"/v1/{signal}" for signal in SIGNALS)):
        signal = path.rpartition("/")[2]
        raise ValueError(
            f"each signal's path is added to this URL. Remove '/v1/{signal}', "
            f"or set OTEL_EXPORTER_OTLP_{signal.upper()}_ENDPOINT to export that signal alone"
        )
    return transport


def _without_secrets(endpoint: str) -> str:
    return re.sub(r"[^/]*@|\?.*", "", endpoint)
